"""The families, one to a file. `base.py` says what one is, and `_core/families.py` lists them."""
