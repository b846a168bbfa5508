"""Estimates, their intervals, and the regression test."""
