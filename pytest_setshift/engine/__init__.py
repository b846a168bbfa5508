"""Plays a study without pytest: a spec, an agent and replicates in; a typed outcome out."""
