"""Parameterized Self-Organizing Maps."""
