import photographed_arms as arms
import pytest

from psom import rig


@pytest.fixture(scope="session")
def robot(tmp_path_factory):
    path = tmp_path_factory.mktemp("arm") / "arm.urdf"
    path.write_text(arms.urdf())
    return path


@pytest.fixture(scope="session")
def invested(robot):
    """A board's calibration that knows the arm."""
    tripod, joints_deg = arms.Tripod(), arms.some_joints(12)
    result = rig.fit(
        arms.board_rows({"cam": tripod}, joints_deg),
        images={"cam": tripod.photographs(joints_deg)},
        robot=robot,
        lenses={"cam": arms.LENS},
    )
    assert not result.doubts
    return result.model
