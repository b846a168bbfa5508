"""Plays trees of segments: concurrency, the run folder and the budget."""
