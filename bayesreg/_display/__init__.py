"""How results are shown: sentences, cautions, numbers and tables."""
