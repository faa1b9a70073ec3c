"""Methods, baselines and their scoring on simulated set-ups."""
