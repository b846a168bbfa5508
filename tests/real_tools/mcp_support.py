import json
import sys
from pathlib import Path

SHOP_SERVER = str(Path(__file__).with_name("shop_server.py"))


def shop(*args, **keys):
    """The entry of shop_server.py in an mcp.json."""
    return {"command": sys.executable, "args": ["-S", SHOP_SERVER, *args], **keys}


def write_config(path, beside=None, **servers):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"mcpServers": servers, **(beside or {})}))
    return path
