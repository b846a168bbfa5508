"""The turn's tools over the Model Context Protocol. Needs the `mcp` extra."""
