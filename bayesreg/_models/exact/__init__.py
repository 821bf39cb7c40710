"""The method for a Gaussian likelihood, whose coefficients and effects have closed forms."""
