"""Calibrations and investments in the model file; docs/model-format.md lists every key."""
