"""Cameras and a robot, real or simulated, as seen through a recording."""
