"""The Python feed: the same callbacks as Arrow functions, for a database that did not get the native ones."""
