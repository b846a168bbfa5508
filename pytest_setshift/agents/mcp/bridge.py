"""Offers a conversation's tools on stdin and stdout, to MCP clients that cannot speak HTTP."""

import argparse
import asyncio
import os
import sys
from collections.abc import Sequence

from pytest_setshift.core.errors import missing_extra
from pytest_setshift.core.text import one_line


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="setshift mcp-bridge", description=__doc__)
    parser.add_argument(
        "url", nargs="?", default=os.environ.get("SETSHIFT_MCP_URL"), help="or $SETSHIFT_MCP_URL"
    )
    url = parser.parse_args(argv).url
    if not url:
        parser.error("give the URL, or pass SETSHIFT_MCP_URL on to this process.")
    try:
        from pytest_setshift.agents.mcp.forwarding import forward
    except ImportError:
        print(missing_extra("The MCP bridge", "mcp"), file=sys.stderr)
        return 2
    try:
        asyncio.run(forward(url))
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        print(
            f"{parser.prog}: no tools are served at {one_line(url)} ({one_line(str(cause))}). "
            "An address lasts only as long as its conversation.",
            file=sys.stderr,
        )
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
