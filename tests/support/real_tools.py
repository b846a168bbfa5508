"""Ways to call real tools, and the entries of the tests' MCP servers in an mcp.json."""

import json
import sys
from pathlib import Path

HERE = Path(__file__).parent
SERVER = {"command": sys.executable, "args": ["-S", str(HERE / "faulty_server.py")]}
SHOP_SERVER = str(HERE / "shop_server.py")


def shop(*args, **keys):
    """The entry of shop_server.py in an mcp.json."""
    return {"command": sys.executable, "args": ["-S", SHOP_SERVER, *args], **keys}


def write_config(path, beside=None, **servers):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"mcpServers": servers, **(beside or {})}))
    return path


def call(tool, **arguments):
    answer = tool.start(arguments).result(60)
    return answer.outcome, answer.value, answer.text


def eight_at_once(tool):
    running = [tool.start({}) for _ in range(8)]
    return [each.result(60).outcome for each in running]
