"""From what the user wrote to what is scanned: sources, types, expressions and CSV files."""
