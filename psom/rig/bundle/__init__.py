"""The one bundle adjustment: its starts, its unknowns, its stages and its held-out residuals."""
