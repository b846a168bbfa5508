"""Tool changes in whole conversations, scored by what the agent did.

A replicate plays one scenario with no change, which is the control. Each change then strikes one of
the tools that the control called, in a branch from the turn in which that tool was first called.
"""
