"""Adapters that play an agent from a framework. Each module needs its own extra."""
