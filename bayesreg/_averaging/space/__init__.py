"""Which models are allowed, and the prior over them."""
