"""The posterior and the evidence of a user's own PyMC model."""
