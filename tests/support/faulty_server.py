"""An MCP server on stdio, without the SDK, so that it starts fast and can misbehave.

It lists one tool per page. With --linger, it goes on after the end of its input.
"""

import json
import os
import subprocess
import sys
import threading
import time

meeting = threading.Barrier(8)
writing = threading.Lock()


def meet():
    meeting.wait(30)
    return "all eight are here"


def pids():
    child = subprocess.Popen(["sleep", "600"])
    return [os.getpid(), child.pid]


TOOLS = {
    "about": lambda: {"cwd": os.getcwd(), "args": sys.argv[1:]},  # noqa: PTH109
    "variable": lambda name: os.environ[name],
    "meet": meet,
    "pids": pids,
    "die": lambda: os._exit(1),
}


def result(method, params):
    if method == "initialize":
        info = {"name": "test", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        page = int(params.get("cursor", 0))
        tool = {
            "name": list(TOOLS)[page],
            "description": "Does.",
            "inputSchema": {"type": "object"},
        }
        more = {"nextCursor": str(page + 1)} if page + 1 < len(TOOLS) else {}
        return {"tools": [tool], **more}
    try:
        value, failed = TOOLS[params["name"]](**params["arguments"]), False
    except KeyError as error:
        value, failed = f"no {error}", True
    text = value if isinstance(value, str) else json.dumps(value, indent=1)
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def answer(request):
    try:
        reply = {"result": result(request["method"], request.get("params") or {})}
    except TypeError:
        reply = {"error": {"code": -32602, "message": "bad arguments"}}
    except KeyError:
        reply = {"error": {"code": -32601, "message": "no such method"}}
    with writing:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            threading.Thread(target=answer, args=[request], daemon=True).start()
    if "--linger" in sys.argv:
        time.sleep(600)
