"""Compiled numerical kernels. Nothing here knows SQL or formulas."""
