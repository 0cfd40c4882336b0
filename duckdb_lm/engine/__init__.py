"""Everything that knows DuckDB: names, types, expressions and reading rows."""
