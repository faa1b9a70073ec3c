import os
import signal

import pytest

from psom.experiments.benchmark.desk import missing_programs, open_desk
from psom.sim.story.layout import PANEL_PX, lay_out
from psom.sim.story.room_window import FOCAL_PX, ROOM_PX, opening_view

needs_xvfb = pytest.mark.skipif(
    bool(missing_programs()), reason="driving the real window needs Xvfb and xdotool"
)


@pytest.fixture
def analytic(tmp_path):
    """The options for a cell whose detections are not rendered, which starts far sooner."""
    (tmp_path / "cell.toml").write_text('detection.source = "analytic"')
    return "--config", tmp_path / "cell.toml"


def miss_mm(line):
    return float(line.split()[2])


def ends_cleanly(desk):
    return (desk.process.wait(60), desk.process.stderr.read()) == (0, "")


@pytest.mark.usefixtures("with_pybullet")
def test_with_no_display_it_names_the_headless_command(run_psom):
    displays = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR")
    env = {key: value for key, value in os.environ.items() if key not in displays}
    ran = run_psom("gui", env=env | {"SDL_VIDEODRIVER": "x11,offscreen"})
    assert (ran.returncode, ran.stdout) == (2, "")
    assert ran.stderr.count("\n") == 1
    assert "no display" in ran.stderr
    assert "psom animate" in ran.stderr


@needs_xvfb
@pytest.mark.usefixtures("with_pybullet")
def test_drag_miss_observe_recover(simulate, analytic):
    with open_desk(*analytic) as desk:
        desk.point_at((100, 50))
        desk.xdotool("key", "space")
        assert miss_mm(desk.line("start")) < 6

        desk.drag_tripod(simulate(), "left", [(0, 0), (0.6, 0.7)], 1.0)
        moved = desk.line("moved")
        assert miss_mm(moved) > 25
        assert "cameras disagree" in moved

        desk.xdotool("key", "o")  # in PyBullet's window
        observed = desk.line("observed")
        assert miss_mm(observed) < 6
        assert "doubt" not in observed

        for image in lay_out(PANEL_PX).images:
            desk.click_panel(image.center)
        assert miss_mm(desk.line("target")) < 6
        desk.xdotool("key", "b")  # in the panel
        assert miss_mm(desk.line("bumped")) > 10

        desk.resize_panel((500, 450))
        layout = lay_out((500, 450))
        desk.click_panel(layout.cells(layout.steps, 5)[1].center)
        assert miss_mm(desk.line("start")) < 6

        desk.xdotool("key", "q")
        assert ends_cleanly(desk)


@needs_xvfb
@pytest.mark.usefixtures("with_pybullet")
def test_a_right_click_knocks_a_camera_at_work_and_s_changes_the_story_until_ctrl_c(
    simulate, analytic
):
    with open_desk("--story", "board", *analytic) as desk:
        layout = lay_out(PANEL_PX)
        desk.click_panel(layout.cells(layout.steps, 5)[3].center)
        head_mm = simulate().grids["left"].centre_mm((0, 0))
        desk.point_at(opening_view(simulate()).camera(ROOM_PX, FOCAL_PX).project(head_mm))
        desk.xdotool("click", 3)
        assert miss_mm(desk.line("knocked")) > 10
        assert miss_mm(desk.line("recovered")) < 6

        desk.click_panel(layout.switch.center)
        desk.line("ready")
        desk.xdotool("key", "space")
        assert miss_mm(desk.line("start")) < 6
        os.killpg(desk.process.pid, signal.SIGINT)  # Ctrl-C signals the whole group.
        assert ends_cleanly(desk)


@needs_xvfb
@pytest.mark.usefixtures("with_pybullet")
def test_closing_pybullets_window_ends_it_cleanly(analytic):
    with open_desk(*analytic) as desk:
        # The window does not ask to be told, so a window manager cuts its connection.
        desk.xdotool("search", "--name", "Bullet Physics", "windowkill")
        assert ends_cleanly(desk)
