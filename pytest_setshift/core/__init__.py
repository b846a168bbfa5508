"""What agents, environments and the runner share."""
