"""A likelihood on the fitted rows, and its maximum. The densities are in `_core/likelihoods`."""
