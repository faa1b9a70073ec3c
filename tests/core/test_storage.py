import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from psom import PSOM, Factor, Hierarchy, InputError, Lattice, load, save
from psom.core.storage import FORMAT_VERSION


@pytest.fixture
def skill():
    lattice = Lattice.chebyshev((5, 3), window=4).scaled([0, -3], [10, 7])
    names = "x", "ü/../$array"
    return PSOM(lattice, {name: np.sin(lattice.grid() + len(name)) for name in names})


def rewritten(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(str(arrays["metadata"]))
    change(header, arrays)
    np.savez(path, **arrays | {"metadata": json.dumps(header)})
    return path


def test_a_psom_comes_back_exactly(skill, tmp_path):
    save(skill, tmp_path / "no suffix")
    back = load(tmp_path / "no suffix")
    assert back.lattice == skill.lattice and back.variables == skill.variables
    for name in skill.variables:
        assert_array_equal(back.weights[name], skill.weights[name])


def test_a_hierarchy_adapts_as_before(tmp_path):
    line, gains = Lattice.regular((2,)), Lattice([[1, 2, 4]])
    skills = [PSOM(line, {"x": line.grid(), "y": gain * line.grid()}) for gain in gains.nodes[0]]
    save(Hierarchy(skills[0], {"gain": Factor.invest(gains, skills, ["y"])}), tmp_path / "h.npz")
    adapted = load(tmp_path / "h.npz").adapt({"x": [0.5], "y": [1.5]})
    assert adapted.weights["y"][:, 0] == pytest.approx([-3, 3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, arrays: header.update(version=FORMAT_VERSION + 1), "newer psom"),
        (lambda header, arrays: header.update(kind="other"), "unknown kind"),
        (lambda header, arrays: header.pop("format"), "not a psom model"),
        (lambda header, arrays: header["state"].pop("lattice"), "damaged"),
        (lambda header, arrays: arrays.pop("array_0"), "damaged"),
        (lambda header, arrays: arrays.update(array_3=np.ones(2)), "damaged"),
        (lambda header, arrays: arrays.update(array_0=np.array([print])), "damaged"),
    ],
)
def test_a_changed_file_gets_its_cause(skill, tmp_path, change, message):
    save(skill, tmp_path / "m.npz")
    with pytest.raises(InputError, match=message):
        load(rewritten(tmp_path / "m.npz", change))


def test_no_flipped_or_lost_byte_gives_other_weights(skill, tmp_path):
    save(skill, path := tmp_path / "m.npz")
    good, refused = path.read_bytes(), 0
    for at in range(0, len(good), 23):
        for bad in good[:at], good[:at] + bytes([good[at] ^ 0x55]) + good[at + 1 :]:
            path.write_bytes(bad)
            try:
                assert_array_equal(load(path).weights["x"], skill.weights["x"])
            except InputError:
                refused += 1
    assert refused > len(good) / 23


def test_a_failed_save_leaves_the_old_file(skill, tmp_path, monkeypatch):
    def fail(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    save(skill, path := tmp_path / "m.npz")
    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="No space"):
        save(skill, path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
