"""Test whether an LLM agent adapts when its tools silently change."""
