import sys
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from psom.sim.story.controls import Controls
from psom.sim.story.panel import Panel
from psom.sim.story.pick_story import PickStory

pytestmark = pytest.mark.usefixtures("with_pybullet")


def play(controls, key):
    controls.press_key(key)
    for _ in range(400):
        controls.advance(0.1)
        if controls.story.is_at_rest:
            return [outcome.event for outcome in controls.story.outcomes]
    raise AssertionError("The arm never came to rest.")


def test_the_robot_recovers_from_its_arm_and_time_goes_on_while_it_waits(simulate):
    pytest.importorskip("cv2")
    story = PickStory(simulate({"cameras.image_px": [640, 480], "cameras.focal_px": 450}))
    controls, future, asked = Controls(story), Future(), []
    story.worker = SimpleNamespace(submit=lambda work: asked.append(work) or future)
    controls.press_key("6")
    for _ in range(200):
        controls.advance(0.1)
    assert len(asked) == 1 and "one photograph" in story.caption() and story.miss_mm > 25
    future.set_result(asked[0]())
    controls.advance(0.1)
    assert story.tableau().board2base is None and list(story.photographs) == ["left", "right"]
    Panel(controls).draw()
    assert play(controls, " ") == ["picked", "knocked", "missed", "photographed", "picked"]
    assert story.miss_mm < 6 and not story.doubts and not story.photographs


def test_without_opencv_the_robot_recovers_by_a_look_at_the_board(simulate, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    story = PickStory(simulate())
    controls = Controls(story)
    assert play(controls, "6") == ["picked", "knocked", "missed", "looked", "picked"]
    held = story.tableau()
    assert held.part2base.translation_mm == pytest.approx(
        held.grasp.gripper2base.translation_mm - (0, 0, 10), abs=3
    )
    assert story.trace[-1].status == "idle" and controls.actions()["a"].lit
    Panel(controls).draw()

    assert play(controls, "t")[-1] == "target" and story.miss_mm < 5
    assert story.tableau().part2base is None and story.tableau().board2base is not None


def test_a_cell_that_cannot_pick_says_so_and_goes_on(simulate):
    controls = Controls(PickStory(simulate({"pick.opening_mm": 120})))
    assert play(controls, " ") == play(controls, "p") == ["learned"]
    assert "needs a robot.tool_mm" in controls.story.refusal
