"""What makes rows depend on each other: group effects, controls and serial correlation."""
