"""`adapt` and `check`: what has changed since a model was made."""
