"""From text to expressions and terms. It sees the names of columns, and never a table."""
