"""The tools of the servers in an mcp.json. The `mcp` package is imported only to start them."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from pytest_setshift.domain.real.mcp.config import read_config
from pytest_setshift.domain.real.tool import Reader, RealTool


def mcp_reader(path: Path, sandbox: Callable[[], Any] | None) -> Reader:
    """Reads the file now, and starts its servers when their tools are first needed."""
    servers = read_config(path, has_sandbox=sandbox is not None)

    async def read(stack: AsyncExitStack) -> Sequence[RealTool]:
        from pytest_setshift.domain.real.mcp.client import connect_all

        return await connect_all(servers, sandbox, stack)

    return read
