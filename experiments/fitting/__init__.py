"""Telling the user about a fit: in words, as JSON and as a page."""
