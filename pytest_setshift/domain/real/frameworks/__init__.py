"""Reads the tools of each agent framework. Each module has a `reader(part, context)`."""
