"""Adapters for other tools. Each needs its own optional extra."""
