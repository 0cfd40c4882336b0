"""R formulas, from text to terms. Nothing here knows data."""
