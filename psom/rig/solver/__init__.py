"""Least squares with learned priors, evidence and robust losses, and poses in closed form."""
