"""An MCP server on stdio with all kinds of results, and a write that appends to a file.

Usage: python shop_server.py [FOLDER]. With NOISE set, it prints that before each reply.
"""

import json
import os
import sys
from pathlib import Path

INSTRUCTIONS = "Never send a refund twice."
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
WRAPPED = {"type": "object", "properties": {"result": {"type": "array"}}, "required": ["result"]}
LINK = {"type": "resource_link", "uri": "shop://7", "name": "mugs", "description": "3 left"}
PHOTO = {"type": "image", "data": "bXVn", "mimeType": "image/png"}

EXTRAS = {
    "stock": {"title": "Stock", "annotations": {"readOnlyHint": True}, "outputSchema": COUNT},
    "count": {"outputSchema": COUNT, "_meta": {"ui": {"visibility": ["model", "app"]}}},
    "items": {"outputSchema": WRAPPED},
    "undeclared": {},
    "link": {},
    "photo": {},
    "refund": {},
    "refunds": {},
    "pid": {},
    "picky": {},
    "widget": {"_meta": {"ui": {"visibility": ["app"]}}},
    "private": {"_meta": {"openai/visibility": "private"}},
}
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOLS = [
    {"name": name, "description": "Does.", "inputSchema": SCHEMA, **extras}
    for name, extras in EXTRAS.items()
]


def texts(*values):
    return [{"type": "text", "text": v if isinstance(v, str) else json.dumps(v)} for v in values]


def call(name, order=3):
    ledger = Path(*sys.argv[1:2], "refunds.txt")
    count = {"count": order}
    if name == "refund":
        with ledger.open("a") as file:
            print(order, file=file)
        return {"content": texts({"refunded": order})}
    if name == "refunds":
        orders = ledger.read_text().split() if ledger.exists() else []
        return {"content": texts({"orders": list(map(int, orders))})}
    return {
        "stock": {"content": texts("Found it."), "structuredContent": count},
        "count": {"content": texts(count), "structuredContent": count},
        "items": {"content": texts("mug", "cup"), "structuredContent": {"result": ["mug", "cup"]}},
        "undeclared": {"content": texts(count), "structuredContent": count},
        "link": {"content": [LINK]},
        "photo": {"content": [*texts("A mug."), PHOTO]},
        "pid": {"content": texts(os.getpid())},
    }[name]


def reply(method, params):
    if method == "initialize":
        about = {"serverInfo": {"name": "shop", "version": "1"}, "instructions": INSTRUCTIONS}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if params.get("name") == "picky":
        return {"error": {"code": -32602, "message": "no such order"}}
    return {"result": call(params["name"], **params.get("arguments") or {})}


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" not in (request := json.loads(line)):
            continue
        answer = reply(request["method"], request.get("params") or {})
        text = json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer})
        if request["method"] == os.environ.get("NOISY_METHOD", request["method"]):
            print(os.environ.get("NOISE", "").replace("REPLY", text), end="")
        print(text, flush=True)
