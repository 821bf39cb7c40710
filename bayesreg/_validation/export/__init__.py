"""Results as ArviZ reads them."""
