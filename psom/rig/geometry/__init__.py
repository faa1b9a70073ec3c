"""Poses, cameras, the robot and its workspace, and estimates that have a closed form."""
