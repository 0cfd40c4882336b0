"""Absorbed factors, the fixed effects after the |.

Each column loses its regression on all the levels, and the model is then least squares on what is left. That takes
two more passes (`passes`), but one factor alone is centred in the state itself, and so merges (`one`). Only the dummies
are ever squared, and their products are counts. Nothing outside this folder knows which way it was: see `absorption`.
"""
