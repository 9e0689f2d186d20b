"""`Target` and `Model`: densities from the caller's own functions, Python or compiled."""
