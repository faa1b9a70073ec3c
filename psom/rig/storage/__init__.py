"""Calibrations and investments in the model file; docs/files.md lists every key."""
