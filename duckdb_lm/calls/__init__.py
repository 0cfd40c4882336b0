"""What SQL and Python share: from a call's arguments to the passes that it needs and the rows that it gives."""
