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


def test_the_robot_picks_is_knocked_misses_looks_and_picks_again(simulate):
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
