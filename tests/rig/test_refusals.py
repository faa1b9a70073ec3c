"""Wrong calls and useless inputs, each with the words that name its cause."""

from functools import cache, partial

import numpy as np
import pytest
from board_rigs import RIGS, board_mm
from made_up_rigs import Rig, grid_mm, nine_setups
from working_rigs import calibrated

from psom import PSOM, InputError, Lattice, rig
from psom.rig import Recording
from psom.rig.detection.room import RoomWitness

LIGHT, SETUPS = Rig().record(grid_mm()), nine_setups()
BLANK = {name: seen * np.nan for name, seen in LIGHT.pixels.items()}
LINE = Lattice.regular((3,))
ON_A_LINE = PSOM(LINE, {"position": LINE.grid() * [1, 2, 3], "cam": LINE.grid() * [4, 5]})
XYZ, UV, POSE = np.zeros((2, 3)), np.ones((2, 2)), [600.0, 50, 400, 0, 0.7, 0, 0.7]
LENS = rig.Lens(900, 900, 640, 360)


def model(kind):
    return investment() if kind == "set-ups" else calibrated(kind)[1]


@cache
def investment():
    return rig.invest(SETUPS, held_out=False)


def looks(kind="board", count=1):
    cell = calibrated(kind)[0]
    return cell.record(cell.poses(count))


def with_both_sensors():
    rows = looks(count=5)
    return rows.replace(target_poses={"tracker": np.tile(POSE, (len(rows), 1))})


def of_a_tag():
    cell = RIGS["tag"]()
    return cell.record(cell.poses(1))


def beside_the_log():
    rows, time_s = looks(count=2), np.arange(20) / 30
    log = looks(count=20)[:: len(board_mm())].replace(pixels={}, time_s=time_s, frame=None)
    return rows.replace(time_s=rows.frame.astype(float) / 30 + 0.9, robot_log=log)


def see(kind, *frame, **more):
    rig.Tracker(model(kind)).see(0.0, *frame, **more)


CASES = {
    "A Recording is needed, not a str": lambda: rig.fit("recording.csv"),
    "cannot be called 'position'": lambda: Recording(XYZ, {"position": UV}),
    "'a' has both pixels and": lambda: Recording(XYZ, {"a": UV}, target_poses={"a": [POSE] * 2}),
    r"has shape \(1, 2\), not": lambda: Recording(XYZ, {"a": UV[:1]}),
    "holds an infinite value": lambda: Recording(XYZ, {"a": UV * np.inf}),
    r"time_s has shape \(3,\), not \(2,\)": lambda: Recording(XYZ, {}, time_s=[1, 2, 3]),
    "must map each camera's name": lambda: Recording(XYZ, UV),
    "needs 'position' and a camera": lambda: rig.Calibration(LINE, {"position": XYZ[[0, 1, 1]]}),
    "no row with both a pose and a detection": lambda: rig.fit(
        LIGHT.replace(position_mm=grid_mm() * np.nan)
    ),
    "holds no pixel of any camera": lambda: rig.fit(
        LIGHT.replace(pixels={"cam": np.zeros((27, 2))})
    ),
    "has no orientation": lambda: rig.fit(LIGHT, wrist=["left"]),
    "needs a light at one orientation": lambda: rig.fit(looks(count=5), "direct"),
    "reports poses, so it takes no lens": lambda: rig.fit(looks("pose", 5), lenses={"left": LENS}),
    "both a board's points and a pose sensor": lambda: rig.fit(with_both_sensors()),
    "has no camera": lambda: rig.invest(SETUPS.replace(pixels={})),
    "line 1: the position is blank": lambda: rig.invest(
        SETUPS.replace(position_mm=np.vstack([[np.nan] * 3, SETUPS.position_mm[1:]]))
    ),
    "It needs at least two": lambda: rig.invest(SETUPS[:30]),
    "nothing to adapt to": lambda: rig.adapt(
        rig.adapt(model("set-ups"), LIGHT), LIGHT.replace(pixels=BLANK)
    ),
    "past the limit of 10,000": lambda: rig.adapt(model("set-ups"), LIGHT[[0] * 10_001]),
    "past the limit of 100,000": lambda: rig.adapt(model("board"), looks()[[0] * 100_001]),
    "fitted to a light at one orientation": lambda: rig.adapt(model("set-ups"), looks()),
    "lacks the board's points": lambda: rig.adapt(model("board"), looks().replace(point_mm=None)),
    "has no row with both": lambda: rig.adapt(
        model("light"), LIGHT.replace(position_mm=grid_mm() * np.nan)
    ),
    "holds 2 set-ups": lambda: rig.adapt(model("light"), SETUPS[:54:6]),
    "has 3 values a row, but had 2": lambda: rig.adapt(
        model("light"), Rig(depth=True).record(grid_mm()[::5])
    ),
    "covers none of the frames": lambda: rig.adapt(model("board"), beside_the_log()),
    "this one is a light's": lambda: rig.adapt(model("set-ups"), LIGHT, robot="arm.urdf"),
    "points of another target": lambda: rig.check(model("board"), of_a_tag(), 5),
    "lie on one line": lambda: rig.check(
        ON_A_LINE, LIGHT.replace(pixels={"cam": LIGHT.pixels["left"]}), 5
    ),
    "must map camera names to values": lambda: rig.locate(model("board"), UV),
    r"'left' has shape \(4,\), not": lambda: rig.locate(model("board"), {"left": [1, 2, 3, 4]}),
    "A flange pose is": lambda: rig.locate(
        model("wrist"), dict.fromkeys(model("wrist").cameras, UV), flange=XYZ, z_mm=0
    ),
    "takes one flange pose, not 2": lambda: rig.point_cloud(
        model("wrist"), *model("wrist").cameras, 500 * UV, flange=[POSE] * 2
    ),
    "depends on the flange's pose": lambda: rig.project(model("wrist"), XYZ),
    r"'position' has shape \(2, 2\)": lambda: rig.project(model("board"), UV),
    "lacks the flange's orientation": lambda: rig.Tracker(model("board")).update(
        looks().replace(orientation=None)
    ),
    r"points have shape \(2, 2\)": partial(see, "board", POSE, {"left": UV}, UV),
    "The frame lacks the board's points": partial(see, "board", POSE, {"left": UV}),
    "can follow only a fixed camera": lambda: see(
        "wrist", POSE, {}, images=dict.fromkeys(model("wrist").cameras, np.zeros((48, 64), "u1"))
    ),
    "distance must be positive": lambda: RoomWitness(np.zeros((48, 64), "u1"), LENS, 0),
    "is a str, and no PSOM": lambda: rig.locate("model.npz", LIGHT.pixels),
    "has no flange poses": lambda: rig.detect(
        ["1.png"], poses=Recording(XYZ * np.nan, {}, np.ones((2, 6)))
    ),
    "No images were given": lambda: rig.detect([]),
    "--every must be 1 or more": lambda: rig.unpack("run.bag", "run", every=0),
}


def notes_of(rows, *arguments, **options):
    return rig.fit(rows, *arguments, **options).notes


def without_depths():
    rows = Rig(depth=True).record(grid_mm())
    return rows.replace(pixels={name: seen * [1, 1, 0] for name, seen in rows.pixels.items()})


def with_unrelated_joints():
    rows = looks(count=12)
    joints_deg = np.random.default_rng(0).uniform(-90, 90, (12, 6))
    return rows.replace(joints_deg=joints_deg.repeat(len(board_mm()), axis=0))


def checked_after_adapting():
    rows = looks()
    return rig.check(rig.adapt(model("board"), rows), rows[:1], 5).notes


NOTES = {
    "'third' is blank in every row": lambda: notes_of(
        LIGHT.replace(pixels={**LIGHT.pixels, "third": BLANK["left"]})
    ),
    "No depth of camera 'left' is positive": lambda: notes_of(without_depths()),
    "If they are in radians": lambda: notes_of(LIGHT.replace(joints_deg=LIGHT.joints_deg / 57.3)),
    "takes no given lens": lambda: notes_of(LIGHT, "direct", lenses={"left": LENS}),
    "The joints are not used": lambda: notes_of(with_unrelated_joints()),
    "'right' saw nothing": lambda: (
        rig.adapt(
            model("board"), (rows := looks()).replace(pixels={"left": rows.pixels["left"]})
        ).notes
    ),
    "This proves nothing": checked_after_adapting,
}


@pytest.mark.parametrize("cause", CASES)
def test_the_cause_is_named(cause):
    with pytest.raises(InputError, match=cause):
        CASES[cause]()


@pytest.mark.parametrize("words", NOTES)
def test_what_is_left_out_or_odd_gets_a_note(words):
    assert any(words in note for note in NOTES[words]())


def test_positions_that_can_only_be_metres_are_doubted():
    (doubt,) = rig.fit(LIGHT.replace(position_mm=LIGHT.position_mm / 1000, joints_deg=None)).doubts
    assert "If they are in metres" in doubt


@pytest.mark.parametrize("call", [rig.export, rig.locate_file, rig.project_file])
def test_a_model_of_several_setups_must_be_adapted_first(call, tmp_path):
    with pytest.raises(InputError, match="Run `psom adapt`"):
        call(investment(), tmp_path / "out")


def test_positions_on_a_line_export_no_camera(tmp_path):
    with pytest.raises(InputError, match="lie on one line"):
        rig.export(ON_A_LINE, tmp_path)
