"""Compiled code, with numba. It knows nothing of SQL or formulas."""
