"""The one model, in `model.py`, and its parts. docs/architecture.md is the guide."""
