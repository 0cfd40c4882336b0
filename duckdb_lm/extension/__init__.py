"""What DuckDB calls: the macros, the planner, the jobs, and the two feeds that bring them rows."""
