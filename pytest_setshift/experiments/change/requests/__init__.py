"""Tool changes on single requests, for a domain that has `requests` and no `scenarios`.

A warm-up forms a habit, and then one tool changes. No right writes are known here.
"""
