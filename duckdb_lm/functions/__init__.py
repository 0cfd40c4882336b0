"""The table functions: their options, plans and runs."""
