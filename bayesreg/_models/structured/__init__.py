"""Gaussian models with group effects, serial correlation, controls or the ANOVA prior."""
