"""What is read from a finished search."""
