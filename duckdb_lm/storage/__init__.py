"""The stored format of models: see docs/stored-format.md. Loading one runs no code."""
