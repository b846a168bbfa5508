"""Reads the tools of each agent framework. A module for each has `reader` and `has_servers`."""
