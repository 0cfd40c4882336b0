"""Predictions as plain SQL, which runs without this package."""
