"""Checking a recording before it is fitted: what to set aside, and why it cannot work."""
