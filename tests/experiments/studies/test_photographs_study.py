import pytest

from psom.experiments.studies.photographs import outcomes


@pytest.mark.usefixtures("with_pybullet")
def test_the_bare_arm_places_a_camera_from_nothing_and_after_a_knock():
    pytest.importorskip("cv2")
    found = outcomes(None, 0, {"cameras.image_px": [640, 480], "cameras.focal_px": 450})
    for _, outcome in next(found), next(found):
        assert outcome.px < 1.5 and not outcome.is_wrong
