"""The mergeable state of a fit, and its expansion into model columns."""
