"""The Gaussian linear model with independent rows."""
