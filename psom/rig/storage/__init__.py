"""Calibrations and investments in the model file; `schema` lists every key."""
