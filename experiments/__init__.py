"""Experiments on the simulated cell, and the command line."""
