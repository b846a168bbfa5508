"""A program of its own. Play it with `--setshift-agent='cmd:python my_program.py'`."""

import asyncio
import json
import os
import sys
import urllib.request
from pathlib import Path

import mcp


def ask(messages, tools):
    body = {"model": os.environ["SETSHIFT_MODEL"], "messages": messages, "tools": tools}
    request = urllib.request.Request(
        os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions",
        json.dumps(body).encode(),
        {
            "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
            "Content-Type": "application/json",
        },
    )
    with urllib.request.urlopen(request) as response:
        answer = json.load(response)
    usage = answer["usage"]
    details = usage.get("prompt_tokens_details") or {}
    used = {
        "input_tokens": usage["prompt_tokens"],
        "output_tokens": usage["completion_tokens"],
        "cached_tokens": details.get("cached_tokens"),
        "cache_write_tokens": details.get("cache_write_tokens"),
    }
    with Path(os.environ["SETSHIFT_USAGE_FILE"]).open("a") as log:
        print(json.dumps(used), file=log)
    return answer["choices"][0]["message"]


def spec(tool):
    return {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}


async def main(server):
    saved = Path(os.environ["SETSHIFT_WORKDIR"], "history.json")
    system = Path(os.environ["SETSHIFT_SYSTEM_FILE"]).read_text(encoding="utf-8")
    messages = (
        json.loads(saved.read_text()) if saved.exists() else [{"role": "system", "content": system}]
    )
    messages.append({"role": "user", "content": sys.stdin.read()})
    async with mcp.Client(server) as client:
        tools = [
            {"type": "function", "function": spec(t)} for t in (await client.list_tools()).tools
        ]
        while (message := ask(messages, tools)).get("tool_calls"):
            messages.append(message)
            for call in message["tool_calls"]:
                function = call["function"]
                result = await client.call_tool(function["name"], json.loads(function["arguments"]))
                text = result.content[0].text
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
    saved.write_text(json.dumps([*messages, message]))
    print(message["content"])


if __name__ == "__main__":
    asyncio.run(main(os.environ["SETSHIFT_MCP_URL"]))
