"""What the commands of a rig print, where, and how they exit."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from made_up_rigs import changed, grid_mm, moved_rig, nine_setups, scattered_mm

import psom
from psom import rig
from psom.experiments.cli.app import main
from psom.rig.tripods.direct import direct

TODAY = moved_rig((100, -200), (-150, 50))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    investment = rig.fit(nine_setups(), "geometric").model
    seen, fresh = TODAY.record(investment.points_mm[:1]), TODAY.record(scattered_mm(20), 1)
    line = psom.Lattice.regular([3])
    models = {
        "rig": investment,
        "today": rig.adapt(investment, seen, aimed=True),
        "single": rig.fit(TODAY.record(grid_mm())).model,
        "plain": direct(TODAY.record(grid_mm())),
        "other": psom.PSOM(line, {"angle": line.grid()}),
    }
    for name, model in models.items():
        psom.save(model, folder / f"{name}.npz")
    tables = {
        "seen": seen,
        "checked": TODAY.record(investment.points_mm[: investment.observations_needed]),
        "blind": TODAY.record(grid_mm()[13:14]),
        "fresh": fresh,
        "nudged": changed(fresh, right=fresh.pixels["right"] + [5, 12]),
        "many": replace(TODAY, noise_px=0).record(scattered_mm(5000)),
    }
    for name, rows in tables.items():
        rig.write_recording(rows, folder / f"{name}.csv")
    (folder / "cut.npz").write_bytes((folder / "today.npz").read_bytes()[:2000])
    np.savez(folder / "foreign.npz", a=[1])
    np.savez(folder / "newer.npz", metadata=json.dumps({"format": "psom", "version": 99}))
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    """The exit code, stdout and stderr of a command, without the cost of a new process."""

    def command(line):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["psom", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command


def test_adapt_predicts_the_error_that_check_finds(run):
    code, out, err = run("adapt rig.npz seen.csv -o new.npz --json --aimed")
    assert (code, "verify" in err) == (0, True)
    found = json.loads(run("check new.npz fresh.csv --tolerance 5 --json")[1])
    assert (found["passed"], found["moved"]) == (True, [])
    assert json.loads(out)["expected_mm"] == pytest.approx(found["mean_mm"], rel=0.5)


def test_one_point_is_a_doubt_and_the_advised_ones_are_not(run):
    code, out, err = run("adapt rig.npz seen.csv -o one.npz --json")
    assert (code, "--aimed" in err, len(json.loads(out)["next_mm"])) == (1, True, 3)
    code, out, _ = run("locate one.npz fresh.csv")
    assert (code, {row.split(",")[-2] for row in out.splitlines()[1:]}) == (1, {"doubted"})
    assert run("adapt rig.npz checked.csv -o two.npz")[::2] == (0, "")


def test_a_doubted_model_stays_doubted(run):
    code, out, _ = run("adapt rig.npz blind.csv -o blind.npz --json")
    assert (code, len(json.loads(out)["next_mm"])) == (1, 3)
    for line in (
        "locate blind.npz fresh.csv",
        "project blind.npz fresh.csv",
        "export blind.npz -o b",
    ):
        code, _, err = run(line)
        assert (code, json.loads(out)["doubts"][0] in err) == (1, True)


@pytest.mark.parametrize("model", ["today.npz", "plain.npz"])
def test_locate_and_project_print_only_csv(run, model):
    code, out, _ = run(f"locate {model} fresh.csv")
    header, *rows = out.splitlines()
    assert header == "x_mm,y_mm,z_mm,q1_deg,q2_deg,q3_deg,q4_deg,residual_px,status,expected_mm"
    assert (code, [row.split(",")[-2] for row in rows]) == (0, ["ok"] * 20)
    code, out, _ = run(f"project {model} fresh.csv")
    assert (code, out.splitlines()[0]) == (0, "left_u,left_v,right_u,right_v,status")


@pytest.mark.parametrize("model", ["today.npz", "plain.npz"])
def test_a_nudge_exits_with_1(run, model):
    code, out, err = run(f"locate {model} nudged.csv")
    assert (code, len(out.splitlines()), "no longer fits" in err) == (1, 21, True)
    code, out, _ = run(f"check {model} nudged.csv --tolerance 5")
    assert (code, out[:4], "Moved: right" in out, "left" in out) == (1, "FAIL", True, False)


def test_a_single_set_up_is_restored_after_a_nudge(run):
    assert run("check single.npz nudged.csv --tolerance 5")[0] == 1
    assert run("adapt single.npz nudged.csv -o restored.npz")[0] == 0
    assert run("check restored.npz nudged.csv --tolerance 3")[0] == 0


def test_export_lists_its_files_and_its_loss(run, folder):
    code, out, _ = run("export today.npz -o cameras --image-size 1024 768 --json")
    result = json.loads(out)
    assert (code, "the light's own" in result["notes"][-1]) == (0, True)
    assert {folder / path for path in result["files"]} == set((folder / "cameras").iterdir())
    assert 0 < result["loss_mm"] < 0.5


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("absent.npz", "absent.npz: No such file"),
        ("fresh.csv", "fresh.csv is not a psom model"),
        ("foreign.npz", "foreign.npz is not a psom model"),
        ("cut.npz", "cut.npz is damaged"),
        ("newer.npz", "newer psom"),
        ("other.npz", "other.npz is no map between positions and pixels"),
    ],
)
@pytest.mark.parametrize(
    "line",
    [
        "adapt {} seen.csv -o never",
        "locate {} fresh.csv -o never",
        "project {} fresh.csv",
        "check {} fresh.csv --tolerance 5",
        "export {} -o never",
    ],
)
def test_a_bad_model_gets_one_message(run, folder, line, model, message):
    code, out, err = run(line.format(model))
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert not (folder / "never").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("locate rig.npz fresh.csv", "Run `psom adapt` on it first"),
        ("export rig.npz -o never", "Run `psom adapt` on it first"),
        ("adapt plain.npz seen.csv -o never", "plain.npz knows neither"),
        ("adapt today.npz seen.csv -o ./today.npz", "also an input"),
        ("locate today.npz fresh.csv -o fresh.csv", "also an input"),
        ("project today.npz fresh.csv -o today.npz", "also an input"),
        ("locate today.npz today.npz", "today.npz is not a text file"),
        ("locate today.npz fresh.csv --column left_u", "OLD=NEW"),
        ("check today.npz fresh.csv --tolerance -1", "positive"),
        ("export today.npz -o fresh.csv", "Cannot write"),
        ("plan --size-mm 300 0 0", "size"),
    ],
)
def test_bad_input_exits_with_2(run, line, message):
    code, out, err = run(line)
    assert (code, out) == (2, "")
    assert message in err


def test_pixels_come_from_a_pipe_and_a_closed_pipe_ends_quietly(folder):
    command = [sys.executable, "-m", "psom.experiments.cli", "locate", folder / "today.npz", "-"]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with (
        (folder / "many.csv").open() as pixels,
        subprocess.Popen(command, stdin=pixels, **pipes) as process,
    ):
        assert process.stdout.readline().startswith(b"x_mm,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_locate_leaves_slow_imports_alone(folder):
    command = ["-X", "importtime", "-m", "psom.experiments.cli", "locate", "today.npz", "fresh.csv"]
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    slow = {
        "numba",
        "scipy.optimize",
        "scipy.spatial",
        "matplotlib",
        "rich",
        "jinja2",
        "polars",
        "pybullet",
    }
    assert "numpy" in imported
    assert not imported & slow
