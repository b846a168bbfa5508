"""Tools and requests: the model of a domain, its file, and the interception of its HTTP tools."""
