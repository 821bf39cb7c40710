"""The priors on the coefficients and σ, each written once for every likelihood and solver."""
