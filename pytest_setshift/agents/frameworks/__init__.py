"""Adapters that play an agent from a framework. Each module needs its own extra.

An adapter runs the agent for one turn and carries its history. Where the turn's tools are the
agent's own, it leaves them in place: see `domain/real/in_place.py`. Otherwise it gives the agent
the turn's tools instead of its own. `relay.py` holds what all adapters share.
"""
