"""The arm itself as the target: finding its contour in photographs, and cameras from that."""
