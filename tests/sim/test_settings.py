import pickle

import pytest

from psom.errors import InputError
from psom.sim.settings import cell_toml, load_cell, setting_bases
from psom.sim.urdf import PUMA_FOLDER

TEXT = "# Größe\n[cameras]\nfocal_px = 800\ngrid_size_mm = 900\n\n[cameras.left]\nk1 = -0.1\n"


def loaded(tmp_path, content):
    path = tmp_path / "cell.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_cell(path)


def test_every_default_is_labelled():
    bases = setting_bases()
    assert bases.keys() == load_cell().flat().keys()
    assert set(bases.values()) == {"stated", "derived", "assumed"}


def test_a_file_changes_only_its_keys(tmp_path):
    cell = loaded(tmp_path, TEXT)
    left, right = cell.camera_settings().values()
    assert (left.focal_px, left.k1, left.bearing_deg, left.grid_size_mm) == (
        800,
        -0.1,
        -45,
        (900, 900),
    )
    assert (right.focal_px, right.k1, right.bearing_deg) == (800, 0, 45)
    assert cell.workspace == load_cell().workspace


def test_a_camera_follows_the_shared_keys_that_it_does_not_set(tmp_path):
    left = (
        loaded(tmp_path, TEXT)
        .with_overrides({"cameras.focal_px": 600, "cameras.k1": 0.2})
        .cameras.left
    )
    assert (left.focal_px, left.k1) == (600, -0.1)


def test_a_cell_survives_writing_and_pickling(tmp_path):
    cell = loaded(tmp_path, TEXT).with_overrides({"experiment.reference_offset_mm": [1, 2, 3]})
    assert loaded(tmp_path, cell_toml(cell)) == cell == pickle.loads(pickle.dumps(cell))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.upper(),
        TEXT.replace(" ", "\u00a0").replace("-", "\u2212"),
        TEXT.replace(" = ", "\t=\t").replace("\n", "  \n  "),
        "cameras.focal_px = 8e2\ncameras.grid_size_mm = [900, 900.0]\ncameras.left = {k1 = -0.1}",
    ],
)
def test_saved_forms_give_the_same_cell(tmp_path, content):
    assert loaded(tmp_path, content).flat() == loaded(tmp_path, TEXT).flat()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[cameras]\nfocal = 700", r"In \[cameras\].*'focal'. Did you mean 'focal_px'"),
        ("[camera]\nfocal_px = 700", "'camera'. Did you mean 'cameras'"),
        ("[cameras.left]\ncount = 3", r"In \[cameras.left\].*'count'"),
        ("focal_px = 700", "'focal_px'"),
        ("[cameras]\nfocal_px = -1", "cameras.focal_px cannot be -1"),
        ("[cameras]\nfocal_px = nan", "cameras.focal_px cannot be nan"),
        ("[cameras]\nfocal_px = true", "cameras.focal_px cannot be"),
        ("[cameras]\nk1 = -0,25", "line 2.*k1 = -0,25.*with a point"),
        ("[detection]\nsource = analytic", "in quotes"),
        ("[cameras]\nheight_mm = 20 cm", "the number alone"),
        ("[cameras]\ncount = '3'", 'cannot be "3".*without quotes'),
        ("[cameras]\nk1 = 0\nK1 = 1", "'K1' appears twice"),
        ("[cameras.cam3]\nk1 = 0.1", "cameras.cam3 is set, but cameras.count is 2"),
        ("[cameras]\nheight_mm = -900", "under the floor"),
        ("[workspace]\ncentre_mm = [1, 2]", "workspace.centre_mm is missing a value"),
        ("[workspace]\nsize_mm = [0.3, 0.4, 0.4]", "workspace.size_mm cannot be 0.3"),
        ("[workspace]\nnodes = 2.5", "workspace.nodes cannot be 2.5"),
        ("[detection]\nsource = 'video'", 'detection.source cannot be "video"'),
        ("[experiment]\nsetups = 10000\npoints = 100000", "the limit is 1,000,000"),
        ("[experiment]\nreference_offset_mm = 'best'", r"\[x, y, z\]"),
        ("[learning]\nskill_window = 4", "learning.skill_window"),
        ("[obstacles]\nsize_mm = 5", "in double brackets"),
        ("[[obstacles]]\nsize_mm = 5", r"centre_mm of \[\[obstacles\]\] number 1 is missing\."),
        ("[[obstacles]]\ncenter_mm = [1, 2, 3]", "Did you mean 'centre_mm'"),
        ("[[obstacles]]\ncentre_mm = [1, 0, 0]\nsize_mm = 0.5", "size_mm of .* cannot be 0.5"),
        ("[robot]\nurdf = 'nowhere.urdf'", "nowhere.urdf is no"),
        ("[robot]\nflange = 'tool0'", "robot.urdf names no other arm"),
        (
            f"[robot]\nurdf = '{PUMA_FOLDER / 'puma560.urdf'}'\nflange = 'tool0'",
            "Unknown link 'tool0'",
        ),
        ("[robot]\ncompliance_deg_per_nm = [0.1, 0.1]", "2 values, but the arm has 6 joints"),
        ("robot = 3", "robot is a table"),
        ("cameras = 3", "cameras is a table"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"cell.toml.*{cause}"):
        loaded(tmp_path, content)
