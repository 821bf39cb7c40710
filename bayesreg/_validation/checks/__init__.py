"""Our own results, compared with their twins."""
