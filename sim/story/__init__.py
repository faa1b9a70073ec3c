"""The story: move a camera, see the robot miss, observe once, see it recover."""
