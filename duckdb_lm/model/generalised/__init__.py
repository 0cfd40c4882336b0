"""Generalised linear models: the weighted linear fit in a loop, with weights and a response that change."""
