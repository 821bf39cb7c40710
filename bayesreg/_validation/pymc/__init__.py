"""Reading, compiling and sampling a PyMC model."""
