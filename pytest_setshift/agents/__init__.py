"""The agents that ship with the package, and the ways to connect your own."""
