"""A user's analytic claims, compared with their model."""
