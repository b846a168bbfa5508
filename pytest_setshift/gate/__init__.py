"""The baseline gate: is this run worse than an earlier one?"""
