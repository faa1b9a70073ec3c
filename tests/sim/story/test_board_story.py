import numpy as np
import pytest

from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation
from psom.sim.story import palette
from psom.sim.story.board_story import BoardStep, BoardStory
from psom.sim.story.canvas import pygame
from psom.sim.story.controls import Controls
from psom.sim.story.panel import Panel

pytestmark = pytest.mark.usefixtures("with_pybullet")


def run(story, seconds, frame_s=0.1):
    for _ in range(round(seconds / frame_s)):
        story.advance(frame_s)


def after(controls, key):
    controls.press_key(key)
    for _ in range(200):
        controls.story.advance(0.1)
        if controls.story.is_at_rest:
            return controls.story.outcomes[-1]
    raise AssertionError("The arm never came to rest.")


def off_mm(story, camera):
    """From where the robot believes that a camera stands to where it does."""
    true = story.simulation.cameras(story.setup)[camera]
    return np.linalg.norm(story.learner.calibration.cameras[camera].centre_mm - true.centre_mm)


def opened(cell=None, seed=0):
    controls = Controls(BoardStory(Simulation(load_cell(cell), seed)))
    assert after(controls, " ").miss_mm < 4
    return controls


@pytest.fixture
def controls():
    return opened()


@pytest.mark.parametrize(("cell", "seed"), [(None, 1), ("iiwa", 2), ("table", 3)])
def test_one_look_restores_a_camera_that_was_set_down_anywhere(cell, seed):
    controls = opened(cell, seed)
    story = controls.story
    assert after(controls, "2").miss_mm > 20
    tripod = story.setup.tripods["left"]
    assert all([tripod.raise_mm, tripod.twist_deg, tripod.pan_deg])
    assert off_mm(story, "left") > 100

    looked = after(controls, "3")
    assert (looked.event, looked.doubts) == ("looked", ())
    assert looked.miss_mm < 5
    assert off_mm(story, "left") < 25
    assert story.learner.counts()["left"] == 1
    assert after(controls, "o").miss_mm < 5
    assert story.learner.counts()["left"] == 2


@pytest.mark.parametrize("frame_s", [1 / 30, 0.25])
def test_a_knock_at_work_is_noticed_and_repaired_at_any_frame_rate(controls, frame_s):
    story = controls.story
    controls.press_key("4")
    run(story, 2, frame_s)
    assert story.learner.tracker.last.status == "ok"
    controls.press_key("5")
    run(story, 3, frame_s)
    knocked, recovered = story.outcomes[-2:]
    assert (knocked.event, recovered.event) == ("knocked", "recovered")
    assert knocked.miss_mm > 15 and recovered.miss_mm < 4
    assert "moved" in {moment.status for moment in story.trace}
    assert story.trace[-1].status == "ok" and story.trace[-1].untracked_mm > 15
    assert story.is_working
    assert after(controls, "w").miss_mm < 4  # by the motors, at rest


def test_without_the_tracker_a_knock_stays(controls):
    story = controls.story
    for key in "a4b":
        controls.press_key(key)
    run(story, 3)
    assert story.miss_mm > 15
    controls.press_key("a")
    run(story, 3)
    assert story.miss_mm < 4


def test_a_tripod_that_is_dragged_at_work_is_found_again(controls):
    story, panel = controls.story, Panel(controls)
    controls.press_key("4")
    run(story, 1)
    plan = panel.floor_plans()[1]
    panel.click(tuple(plan.point_of((0.0, 0.0)).astype(int)))
    for place in np.linspace((0, 0), (0.7, -0.6), 10):
        panel.drag(tuple(plan.point_of(place).astype(int)))
        story.advance(0.1)
    controls.release()
    assert story.miss_mm > 20
    run(story, 6)
    assert story.miss_mm < 5 and off_mm(story, "right") < 25
    assert story.step == BoardStep.KNOCK


def test_a_camera_that_faces_away_learns_nothing(controls):
    story, before = controls.story, controls.story.learner.calibration
    story.setup = story.setup.bumped("left", 90)
    assert after(controls, "o").event == "unseen"
    assert "left camera sees too little" in story.refusal
    assert story.learner.calibration is before


def test_the_images_show_the_board_where_its_squares_project(controls):
    story, panel = controls.story, Panel(controls, (1900, 1060))
    image = pygame.surfarray.array3d(panel.draw()).mean(axis=2)
    board = story.boards.board
    for monitor in panel.monitors():
        camera = story.simulation.cameras(story.setup)[monitor.name]
        shades = []
        for black in True, False:
            cells = np.insert(board.squares(black) + 0.5, 2, 0, axis=1)
            at_mm = story.tableau().board2base.apply(cells * board.pitch_mm)
            x, y = np.rint(monitor.point_of(camera.project(at_mm))).astype(int).T
            shades.append(np.median(image[x, y]))
        assert shades[0] < 30 < 0.5 * np.mean(palette.MARKER) < shades[1]


def test_a_right_click_knocks_the_camera_under_it(controls):
    story, panel = controls.story, Panel(controls)
    before = story.simulation.cameras(story.setup)
    panel.right_click(panel.monitors()[1].area.center)
    now = story.simulation.cameras(story.setup)
    assert np.array_equal(now["left"].world2cam, before["left"].world2cam)
    assert np.linalg.norm(now["right"].centre_mm - before["right"].centre_mm) == pytest.approx(15)
