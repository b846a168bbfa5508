import json

import httpx
import work

TOOLS = [
    {
        "type": "function",
        "function": {"name": n, "description": work.DESCRIPTION, "parameters": work.SCHEMA},
    }
    for n in work.TOOLS
]


def play(url, conversations):
    client = httpx.Client(base_url=url)
    for _ in range(conversations):
        messages = [{"role": "system", "content": work.SYSTEM}]
        for _ in range(work.TURNS):
            messages.append({"role": "user", "content": work.PROMPT})
            while messages[-1]["role"] != "assistant":
                body = {"model": "bench", "messages": messages, "tools": TOOLS}
                reply = client.post("/chat/completions", json=body).json()
                messages.append(reply["choices"][0]["message"])
                for call in messages[-1].get("tool_calls", []):
                    json.loads(call["function"]["arguments"])
                    result = json.dumps({"ok": True, **work.SLOTS})
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


if __name__ == "__main__":
    work.measure(play)
