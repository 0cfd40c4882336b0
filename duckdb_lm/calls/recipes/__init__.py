"""A recipe says what one kind of function reads and computes. It does not know who supplies the rows."""
