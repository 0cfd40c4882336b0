"""Robust errors of any model. `scores` is their pass over the rows, and each kind of error sums those its own way."""
