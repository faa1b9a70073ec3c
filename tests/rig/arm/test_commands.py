import json
import shlex

import cv2
import numpy as np
import photographed_arms as arms
import pytest
import recorded_bags as bags
from photographed_arms import LENS, Tripod, some_joints

from psom import load, rig
from psom.experiments.studies.measured_arms import Ur3e, rows_of_masks
from psom.rig.io.camera_files import camera_info_yaml


def write_images(folder, tripod, joints_deg, first=0):
    folder.mkdir()
    for number, image in enumerate(tripod.photographs(joints_deg), first):
        cv2.imwrite(str(folder / f"{number}.png"), image)


def test_a_table_of_joints_alone_serves_every_command(robot, tmp_path, run_psom):
    def run(line):
        return run_psom(*line.split(), cwd=tmp_path)

    joints_deg, knocked = some_joints(8), Tripod(turn_deg=(1, 1, 0), shift_mm=(10, 0, 0))
    header = "frame;" + ";".join(f"q{n}_rad" for n in range(1, 7))
    table = np.c_[range(8), np.radians(joints_deg)]
    np.savetxt(tmp_path / "q.csv", table, ["%d", *["%.7f"] * 6], ";", header=header, comments="")
    (tmp_path / "cam.yaml").write_text(camera_info_yaml("cam", LENS, (800, 450)))
    write_images(tmp_path / "shots", Tripod(), joints_deg[:4])
    write_images(tmp_path / "look", knocked, joints_deg[4:5], 4)
    write_images(tmp_path / "fresh", knocked, joints_deg[5:], 5)

    inputs = f"q.csv --images cam=shots --robot {robot} --lens cam=cam.yaml"
    assert run(f"fit {inputs} -o shots/0.png").returncode == 2
    fitted = run(f"fit {inputs} -o rig.npz --report fit.html --json")
    assert fitted.returncode == 0 and json.loads(fitted.stdout)["arm_support"]["cam"] > 0.8
    assert "data:image/jpeg" in (tmp_path / "fit.html").read_text()
    failed = run("check rig.npz q.csv --images cam=fresh --tolerance 10")
    assert failed.returncode == 1 and "Moved: cam" in failed.stdout
    assert run("adapt rig.npz q.csv --images cam=look -o today.npz").returncode == 0
    assert run("check today.npz q.csv --images cam=fresh --tolerance 10").returncode == 0
    tracked = run("track rig.npz q.csv --images cam=fresh -o now.npz")
    assert tracked.returncode == 0 and tracked.stdout.splitlines()[-1].startswith("7,,ok")
    assert max(knocked.miss_px(load(tmp_path / name)) for name in ("today.npz", "now.npz")) < 1.5
    assert "--images" in run("fit q.csv -o other.npz").stderr


def test_a_bag_of_a_working_robot_gives_a_calibration_in_two_commands(robot, tmp_path, run_psom):
    def joints_deg(time_s):
        swing = np.sin(time_s * np.array([0.9, 1.1, 0.7, 1.3, 1.0, 0.5]) + np.arange(6))
        return [0, 10, 75, 0, 0, 0] + swing * [50, 30, 30, 50, 40, 40]

    start_s, lag_s, messages = 1.7e9, 0.03, []
    for time_s in np.arange(0, 8, 0.02):
        angles = {f"j{n}": rad for n, rad in enumerate(np.radians(joints_deg(time_s)), 1)}
        messages.append(("/joint_states", bags.joint_state(start_s + time_s, angles)))
    for time_s in np.arange(0.3, 7.5, 0.3):
        png = cv2.imencode(".png", Tripod().photograph(joints_deg(time_s - lag_s)))[1].tobytes()
        messages.append(
            ("/front/image_raw/compressed", bags.compressed(start_s + time_s, png, "png"))
        )
    info = bags.camera_info(LENS.matrix, (800, 450), d=LENS.distortion)
    bag = bags.write_bag(tmp_path / "run.mcap", [*messages, ("/front/camera_info", info)])
    unpacked = run_psom("unpack", bag, "-o", "run", "--robot", robot, cwd=tmp_path)
    command = unpacked.stdout.partition("as the target:\n")[2].splitlines()[0]
    assert run_psom(*shlex.split(command)[1:], cwd=tmp_path).returncode == 0
    model = load(tmp_path / "rig.npz")
    assert Tripod().miss_px(model, "front") < 1 and abs(model.lag_ms["front"] - 1e3 * lag_s) < 5


def test_real_photographs_give_the_boards_calibration(measured_data):
    camera = Ur3e(measured_data, "cam2")
    found = camera.from_nothing([2, 11, 19, 27, 36])
    assert found.px < 1.5 and not found.is_wrong
    assert np.median([each.px for each in camera.tracked()]) < 1.2
    turn = arms.matrix(np.radians([1.2, -1.5, 0.5]))[:3, :3]
    assert np.median([camera.restored(camera.invested, [k], turn).px for k in (21, 26, 37)]) < 2


def test_a_stereo_pair_is_found_and_joints_that_miss_their_images_are_not(measured_data):
    _, left, right, panda = rows_of_masks(measured_data)
    assert [left[2], right[2], panda[2]] == ["yes", "yes", "no"]
    assert float(left[3]) > 0.92
    miss_mm, standard_error_mm = abs(float(right[4]) - 120), 1.3  # by leaving out each image
    assert miss_mm < 2 * standard_error_mm
    if miss_mm >= 2:
        pytest.xfail(f"A baseline of {right[4]} mm is not within 2 mm of 120: see docs/arm.md.")


def test_a_lens_without_its_distortion_is_doubted(measured_data):
    folder, frames = measured_data / "ur3e_arm", [1, 7, 15, 22, 33]
    camera = Ur3e(measured_data, "cam1")
    result = rig.fit(
        camera.poses[frames],
        images={"cam": [camera.images[k] for k in frames]},
        robot=folder / "robot/robot.urdf",
        lenses={"cam": rig.Lens(*camera.lens[:4])},
    )
    assert "wrong_lens" in [doubt.code for doubt in result.doubts]
