"""Robust covariances. `scores` makes the pass over the rows, and each kind of error is an `Estimator` in a file."""
