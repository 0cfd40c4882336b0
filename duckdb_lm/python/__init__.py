"""The Python interface: the model object, and how it is shown and drawn."""
