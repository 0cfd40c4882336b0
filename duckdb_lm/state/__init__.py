"""The mergeable state of a fit: what is fitted, its keys and levels, and all that is kept of the rows."""
