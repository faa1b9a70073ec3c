"""`psom pick`: how many parts a calibration is good enough to pick."""
