"""From the rows and the hyperparameters θ to a triangular factor and a determinant."""
