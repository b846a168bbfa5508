"""Set shifting: the working group of redundant tools changes at hidden boundaries."""
