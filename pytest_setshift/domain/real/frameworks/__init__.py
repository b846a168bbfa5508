"""One module for each agent framework, and one for the MCP client that they all use.

A framework's module reads its tools, runs one of them without an agent, and patches the place where
the framework runs a tool's body. It has `reader`, `has_servers`, `has_tools`, `holdings` and
`install`.
"""
