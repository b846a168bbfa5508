"""A setting, an agent and replicates in; scored results out."""
