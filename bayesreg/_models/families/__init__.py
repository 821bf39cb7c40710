"""Regression for counts, proportions and positive responses."""
