"""`psom track` on files and pipes."""

import csv
import io
import signal
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("cv2")

from films import film, with_a_hole
from PIL import Image
from rendered_rooms import texture
from working_rigs import Shift, calibrated

from psom import InputError, load, rig, save
from psom.rig.tracking.logs import History

KNOCK = 3, "left", (1.5, -2, 1), (8, 5, -6)


def written(folder, kind="light", seconds=8):
    cell, model = calibrated(kind)
    shift = Shift(cell, seconds, 0.05, [KNOCK], faults=0.01)
    save(model, folder / "model.npz")
    rig.write_recording(shift.log(), folder / "log.csv")
    return shift, model


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def piped(folder, *wrapper):
    command = [*wrapper, sys.executable, "-m", "psom.experiments.cli", "track", "model.npz", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*command, "-o", "new.npz"], cwd=folder, text=True, bufsize=1, **pipes)


def test_a_log_gives_rows_a_model_and_a_report(run_psom, tmp_path):
    shift, _ = written(tmp_path)
    done = run_psom(
        "track", "model.npz", "log.csv", "-o", "new.npz", "--report", "r.html", cwd=tmp_path
    )
    rows = rows_of(done.stdout)
    assert done.returncode == 0 and [row["frame"] for row in rows] == list(map(str, range(240)))
    assert (rows[95]["status"], rows[95]["moved"], rows[-1]["status"]) == ("moved", "left", "ok")
    new = load(tmp_path / "new.npz")
    assert shift.error_mm(new, 8) < 1 and new.expected_mm == pytest.approx(
        float(rows[-1]["expected_mm"]), abs=1e-3
    )
    assert "'left' had moved at 3.07 s" in done.stderr
    assert "3.07 s" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("kind", "stop", "frames", "code"),
    [("light", signal.SIGINT, 100, 1), ("board", signal.SIGTERM, 110, 0), ("light", None, 200, 1)],
)
def test_a_pipe_is_answered_frame_by_frame_and_a_stop_loses_nothing(
    tmp_path, kind, stop, frames, code
):
    shift, _ = written(tmp_path, kind)
    header, *lines = (tmp_path / "log.csv").read_text().splitlines(keepends=True)
    size = len(shift.cell.points_mm)
    with piped(tmp_path) as process:
        process.stdin.write(header)
        for frame in range(frames):
            process.stdin.write("".join(lines[frame * size :][:size]))
            if not frame:
                assert process.stdout.readline().startswith("frame,")
            assert process.stdout.readline().startswith(f"{frame},")
        if stop is None:  # The reader goes away.
            process.stdout.close()
            process.stdin.write(lines[frames])
        else:
            process.send_signal(stop)
        assert process.wait(60) == code and "Traceback" not in process.stderr.read()
    new = load(tmp_path / "new.npz")
    assert bool(new.doubts) == bool(code) and (frames == 100 or shift.error_mm(new, 8) < 1.5)


@pytest.mark.parametrize(("line", "stamp"), [(500, "0.51"), (1000, ""), (1001, ""), (1001, "0.51")])
def test_a_boards_row_with_a_wrong_stamp_does_not_split_its_frame(run_psom, tmp_path, line, stamp):
    """The first block of rows ends with line 1000."""
    written(tmp_path, "board", 2)
    table = [line.split(",") for line in (tmp_path / "log.csv").read_text().splitlines()]
    table[line - 1][table[0].index("time_s")] = stamp
    (tmp_path / "log.csv").write_text("\n".join(map(",".join, table)))
    done = run_psom("track", "model.npz", "log.csv", cwd=tmp_path)
    assert [row["frame"] for row in rows_of(done.stdout)] == list(map(str, range(60)))
    assert f"line {line}" in done.stderr and done.stderr.count("set aside") == 1


def test_a_restarted_clock_keeps_a_pipes_past_and_touches_nothing_for_a_file(run_psom, tmp_path):
    written(tmp_path)
    lines = (tmp_path / "log.csv").read_text().splitlines(keepends=True)
    (tmp_path / "log.csv").write_text(text := "".join([*lines, *lines[1:3]]))
    for log, kept in (("log.csv", False), ("-", True)):
        done = run_psom("track", "model.npz", log, "-o", "new.npz", cwd=tmp_path, input=text)
        assert done.returncode == 2 and "line 242: The time goes back" in done.stderr
        assert (tmp_path / "new.npz").exists() == kept


def test_frames_that_span_blocks_with_the_robots_own_log(tmp_path, monkeypatch):
    shift, model = written(tmp_path, "board", 5)
    seen = np.array([line.split(",") for line in (tmp_path / "log.csv").read_text().split()])
    pose = np.isin(seen[0], ["x_mm", "y_mm", "z_mm", "qx", "qy", "qz", "qw"])
    np.savetxt(tmp_path / "seen.csv", seen[:, ~pose], "%s", ",")
    rig.write_recording(shift.robot_log(np.arange(-1, 6, 0.02)), tmp_path / "robot.csv")
    blocks = rig.tracking.logs.read_blocks

    def cut(*arguments):
        for rows in blocks(*arguments):
            yield from (rows[start : start + 100] for start in range(0, len(rows), 100))

    monkeypatch.setattr(rig.tracking.logs, "read_blocks", cut)
    tracker, out = rig.Tracker(model), io.StringIO()
    history = rig.track(tracker, tmp_path / "seen.csv", out, poses=tmp_path / "robot.csv")
    assert [row["frame"] for row in rows_of(out.getvalue())] == list(map(str, range(150)))
    assert tracker.lag_ms["left"] == pytest.approx(50, abs=1)
    (knock,) = history.knocks
    assert (knock.camera, knock.noticed.frame) == ("left", 92)
    assert knock.size.deg == pytest.approx(np.linalg.norm(KNOCK[2]), abs=0.5)


def test_images_alone_give_a_row_each(tmp_path):
    for number in range(3):
        Image.fromarray(texture(0)[:720].astype(np.uint8)).save(tmp_path / f"{number}.png")
    tracker, out = rig.Tracker(calibrated()[1]), io.StringIO()
    rig.track(tracker, None, out, images={"left": tmp_path})
    assert [row["status"] for row in rows_of(out.getvalue())] == ["ok"] * 3
    assert tracker.followed == ["left"] and not tracker.calibration.doubts
    with pytest.raises(InputError, match="Give a log"):
        rig.track(tracker)


def test_a_video_is_tracked_past_its_damage_and_doubted_if_it_is_cut(tmp_path, caplog):
    video = film(tmp_path / "left.avi", [texture(0)[:720].astype(np.uint8)] * 5, "mpeg4", g="1")
    whole = video.read_bytes()
    for damaged, rows in ((with_a_hole(whole, 0.3), 5), (whole[: len(whole) // 2], 3)):
        video.write_bytes(damaged)
        tracker, out = rig.Tracker(calibrated()[1]), io.StringIO()
        rig.track(tracker, None, out, images={"left": video})
        assert [float(row["time_s"]) for row in rows_of(out.getvalue())] == [*np.arange(rows) / 25]
        assert ("cut short" in "".join(tracker.calibration.doubts)) == (rows < 5)
    assert "no whole frame between 0.000 and 0.080 s" in caplog.text


def test_a_long_history_stays_small_and_even():
    tracker, history = rig.Tracker(calibrated()[1]), History()
    for frame in range(9000):
        history.add(tracker, frame / 30)
    assert 1000 < len(history.samples) <= 2000 and history.counts.total() == 9000
    assert len(set(np.diff([sample.frame for sample in history.samples]))) == 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda cells: [cells[0], "nan", *cells[2:]],
        lambda cells: ["1016.6", *cells[1:]],
        lambda cells: ["0.1", *cells[1:]],
        lambda cells: cells[:3],
        lambda cells: [*cells[:4], "12\x0034", *cells[5:]],
    ],
    ids=["no position", "late stamp", "early stamp", "half written", "garbled"],
)
def test_one_bad_row_is_set_aside_and_named_by_its_own_line(run_psom, tmp_path, spoil):
    written(tmp_path)
    table = [line.split(",") for line in (tmp_path / "log.csv").read_text().splitlines()]
    table = [cells[table[0].index("time_s") :] for cells in table]
    table[199] = spoil(table[199])
    (tmp_path / "log.csv").write_text(text := "\n".join(map(",".join, table)))
    for log, options in ("log.csv", {}), ("-", {"input": text}):
        done = run_psom("track", "model.npz", log, "-o", "new.npz", cwd=tmp_path, **options)
        assert (done.returncode, len(rows_of(done.stdout))) == (0, 239)
        assert "line 200" in done.stderr and done.stderr.count("set aside") == 1


@pytest.mark.parametrize(
    ("name", "line", "stamp"),
    [("seen", 2, "1e9"), ("robot", 2, "999"), ("robot", 200, "0"), ("robot", 451, "0")],
)
def test_one_stray_stamp_in_either_log_is_set_aside(run_psom, tmp_path, name, line, stamp):
    shift, _ = written(tmp_path)
    rig.write_recording(shift.robot_log(np.arange(-1, 8, 0.02)), tmp_path / "log_of_robot.csv")
    for own, source, unwanted in ("seen", "log", "_mm"), ("robot", "log_of_robot", "frame"):
        table = np.loadtxt(tmp_path / f"{source}.csv", "U30", delimiter=",")
        table = table[:, [not each.endswith(unwanted) for each in table[0]]]
        if own == name:
            table[line - 1, table[0] == "time_s"] = stamp
        np.savetxt(tmp_path / f"{own}.csv", table, "%s", ",")
    done = run_psom(
        "track", "model.npz", "seen.csv", "--poses", "robot.csv", "-o", "new.npz", cwd=tmp_path
    )
    assert done.returncode == 0 and done.stderr.count("set aside") == 1
    assert f"{name}.csv, line {line}: the time" in done.stderr


def test_a_log_of_many_bad_rows_is_refused(run_psom, tmp_path):
    written(tmp_path)
    lines = (tmp_path / "log.csv").read_text().splitlines()
    lines[50::3] = [line[:20] for line in lines[50::3]]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    done = run_psom("track", "model.npz", "log.csv", "-o", "new.npz", cwd=tmp_path)
    assert done.returncode == 2 and not (tmp_path / "new.npz").exists()


def test_a_repair_is_saved_at_once_and_a_hang_up_under_nohup_stops_nothing(tmp_path):
    shift, _ = written(tmp_path)
    header, *lines = (tmp_path / "log.csv").read_text().splitlines(keepends=True)
    with piped(tmp_path, "nohup") as process:
        process.stdin.write(header)
        for part in (lines[:50], lines[50:]):
            process.stdin.write("".join(part))
            last = [process.stdout.readline() for _ in range(len(part) + (len(part) == 50))][-1]
            process.send_signal(signal.SIGHUP)
        process.kill()
    assert last.startswith("239,")
    assert shift.error_mm(saved := load(tmp_path / "new.npz"), 8) < 2.5 * saved.expected_mm < 3


def test_a_pipe_answers_a_half_hidden_board_without_waiting_for_the_next_frame(tmp_path):
    shift, _ = written(tmp_path, "board", 1)
    header, *lines = (tmp_path / "log.csv").read_text().splitlines(keepends=True)
    with piped(tmp_path) as process:
        process.stdin.write("".join([header, *lines[:20]]))
        assert [process.stdout.readline()[:2] for _ in range(2)] == ["fr", "0,"]
        # The rest of that frame is still taken in, but is not answered again.
        process.stdin.write("".join(lines[20 : 2 * len(shift.cell.points_mm)]))
        assert process.stdout.readline().startswith("1,")
        process.stdin.close()


def test_images_are_never_overwritten_and_another_size_is_named(run_psom, tmp_path):
    save(calibrated()[1], tmp_path / "model.npz")
    (tmp_path / "room").mkdir()
    Image.fromarray(texture(0)[:360, :640].astype(np.uint8)).save(image := tmp_path / "room/0.png")
    content, command = image.read_bytes(), ("track", "model.npz", "--images", "left=room")
    assert run_psom(*command, "-o", "room/0.png", cwd=tmp_path).returncode == 2
    assert image.read_bytes() == content
    done = run_psom(*command, cwd=tmp_path)
    assert done.returncode == 2 and "are 640 x 360 pixels" in done.stderr
