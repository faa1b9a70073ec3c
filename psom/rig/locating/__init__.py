"""`locate` and `project`: pixels to positions and back, with a status for every row."""

from psom.rig.locating.calls import locate, point_cloud, project

__all__ = ["locate", "point_cloud", "project"]
