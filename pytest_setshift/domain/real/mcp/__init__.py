"""The tools of the servers in an mcp.json."""
