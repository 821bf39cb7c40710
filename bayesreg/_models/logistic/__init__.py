"""Logistic regression under independent normal priors, by Laplace's method."""
