"""The one definition of every function and argument. It is read when a database opens, so it imports nothing heavy."""
