"""Scrambled tools: obfuscated functions with drift, failures and time windows."""
