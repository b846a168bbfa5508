"""Reads and runs a user's real tools: plain functions, a framework's, or those of MCP servers."""

from pytest_setshift.domain.real.sources import open_source, sources_in_use
from pytest_setshift.domain.real.tool import RealTool, ToolAnswer, ToolSource

__all__ = ["RealTool", "ToolAnswer", "ToolSource", "open_source", "sources_in_use"]
