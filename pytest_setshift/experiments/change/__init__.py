"""Tool changes: does an agent cope when one of its own tools changes?"""
