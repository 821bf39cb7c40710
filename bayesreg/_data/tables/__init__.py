"""From a raw table to complete, typed columns."""
