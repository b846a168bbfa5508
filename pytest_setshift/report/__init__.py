"""Puts the report together, and renders it for terminals, pages, pull requests and tables."""
