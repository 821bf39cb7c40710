"""Questions put to a posterior: effects, means, hypotheses and R²."""
