"""The same result under other priors and criteria."""
