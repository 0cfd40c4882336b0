"""Statistics from fitted models, for a block of groups at a time."""
