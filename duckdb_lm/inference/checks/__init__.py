"""Tests of a fitted model's assumptions: of its residuals, or of its instruments."""
