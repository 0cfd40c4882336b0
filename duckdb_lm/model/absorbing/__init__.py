"""Absorbed factors, the fixed effects after the |.

One factor is one more key of the state's cells, so it needs no further pass, and merges (`one`). Several take two
more passes (`passes`): the first gathers what is needed to solve for each column's effects, and the second puts the
rows, less those effects, into a triangle. Only the dummies are ever squared, and their products are counts.
"""
