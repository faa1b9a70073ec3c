"""Cameras and a robot, real or simulated, as seen through a recording.

Each command is one of these functions: `board`, `plan`, `unpack`, `detect`, `fit`, `adapt`,
`locate_file`, `project_file`, `check` and `export`. They are imported on first use.
"""

from typing import TYPE_CHECKING

from psom.lazy import exporter

if TYPE_CHECKING:
    from psom.rig.calibration import Calibration as Calibration
    from psom.rig.calibration import Investment as Investment
    from psom.rig.calibration import as_calibration as as_calibration
    from psom.rig.detection.boards import find_board as find_board
    from psom.rig.detection.images import detect as detect
    from psom.rig.detection.light import find_light as find_light
    from psom.rig.detection.printing import board as board
    from psom.rig.exporting import export as export
    from psom.rig.fitting.pipeline import Fit as Fit
    from psom.rig.fitting.pipeline import fit as fit
    from psom.rig.fitting.screening import screen as screen
    from psom.rig.geometry.camera import Lens as Lens
    from psom.rig.io.bags.unpacking import unpack as unpack
    from psom.rig.io.lens_files import read_lens as read_lens
    from psom.rig.io.tables.options import TableOptions as TableOptions
    from psom.rig.io.tables.recordings import read_recording as read_recording
    from psom.rig.io.tables.recordings import write_recording as write_recording
    from psom.rig.learner import Lattices as Lattices
    from psom.rig.locating import locate as locate
    from psom.rig.locating import point_cloud as point_cloud
    from psom.rig.locating import project as project
    from psom.rig.locating.streaming import locate_file as locate_file
    from psom.rig.locating.streaming import project_file as project_file
    from psom.rig.planning import plan as plan
    from psom.rig.planning import plan_poses as plan_poses
    from psom.rig.recording import Recording as Recording
    from psom.rig.tracking.logs import track as track
    from psom.rig.tracking.tracker import Tracker as Tracker
    from psom.rig.tripods.investment import invest as invest
    from psom.rig.updating.adapting import adapt as adapt
    from psom.rig.updating.checking import check as check

_MODULES = {
    "Calibration": "calibration",
    "Fit": "fitting.pipeline",
    "Investment": "calibration",
    "Lattices": "learner",
    "Lens": "geometry.camera",
    "Recording": "recording",
    "TableOptions": "io.tables.options",
    "Tracker": "tracking.tracker",
    "adapt": "updating.adapting",
    "as_calibration": "calibration",
    "board": "detection.printing",
    "check": "updating.checking",
    "detect": "detection.images",
    "export": "exporting",
    "find_board": "detection.boards",
    "find_light": "detection.light",
    "fit": "fitting.pipeline",
    "invest": "tripods.investment",
    "locate": "locating",
    "locate_file": "locating.streaming",
    "plan": "planning",
    "plan_poses": "planning",
    "point_cloud": "locating",
    "project": "locating",
    "project_file": "locating.streaming",
    "read_lens": "io.lens_files",
    "read_recording": "io.tables.recordings",
    "screen": "fitting.screening",
    "track": "tracking.logs",
    "unpack": "io.bags.unpacking",
    "write_recording": "io.tables.recordings",
}
__all__ = [*_MODULES]
__dir__ = __all__.copy
__getattr__ = exporter(__name__, _MODULES)
