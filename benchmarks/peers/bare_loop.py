"""The least that a tool loop can do with httpx. It saves nothing, and scores nothing."""

import json

import httpcore  # noqa: F401 (httpx would import it on first use, which is timed.)
import httpx
import work

TOOLS = [
    {
        "type": "function",
        "function": {"name": n, "description": work.DESCRIPTION, "parameters": work.SCHEMA},
    }
    for n in work.TOOLS
]


START = [{"role": "system", "content": work.SYSTEM}]


def go_on(client, history, turns):
    """A copy of the history, after so many more turns."""
    messages = list(history)
    for _ in range(turns):
        messages.append({"role": "user", "content": work.PROMPT})
        while messages[-1]["role"] != "assistant":
            body = {"model": "bench", "messages": messages, "tools": TOOLS}
            reply = client.post("/chat/completions", json=body).json()
            messages.append(reply["choices"][0]["message"])
            for call in messages[-1].get("tool_calls", []):
                json.loads(call["function"]["arguments"])
                result = json.dumps({"ok": True, **work.SLOTS})
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return messages


def play(url, conversations):
    client = httpx.Client(base_url=url)
    for _ in range(conversations):
        go_on(client, START, work.TURNS)


if __name__ == "__main__":
    work.measure(play)
