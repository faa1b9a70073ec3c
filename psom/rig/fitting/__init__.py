"""`fit`: from a recording as it came to a model."""
