"""Helps to write a domain of one's own: `setshift init` and `setshift check`."""
