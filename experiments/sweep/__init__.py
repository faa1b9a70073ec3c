"""Sweeps over the cell's settings: where to put the cameras."""
