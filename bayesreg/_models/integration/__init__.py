"""Rules for integrating over a few unknowns, each of which estimates its own error."""
