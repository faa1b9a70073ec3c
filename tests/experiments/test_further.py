import csv

import numpy as np
import pytest

from psom.experiments.further.kinematics import BOOK_PUMA


def table(run_psom, name, folder):
    done = run_psom("reproduce", "--table", name, "--out", folder, "--seed", 3)
    assert done.returncode == 0 and "Assumed" in done.stdout, done.stderr
    with (folder / f"table{name.replace('.', '_')}.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert all(row["dropped"] == "0" for row in rows)
    return {(row["method"], row["case"]): float(row["mean"]) for row in rows}


def test_the_books_arm_at_rest_is_the_sum_of_its_links():
    tip_mm = BOOK_PUMA.pose(np.zeros(6), tool_mm=200)[:3, 3]
    assert tip_mm == pytest.approx([431.8 - 20.32, 149.09, 433.07 + 56.25 + 200])


def test_chebyshev_nodes_meet_the_published_error_on_six_joints(run_psom, tmp_path):
    means = table(run_psom, "8.2", tmp_path)
    for tool in "tool 0 mm", "tool 200 mm":
        assert means["chebyshev", tool] < 14 < means["even", tool]


def test_more_nodes_help_and_a_local_psom_lies_between(run_psom, tmp_path):
    means = table(run_psom, "8.3", tmp_path)
    assert means["chebyshev", "5x5x5"] < means["even", "5x5x5"] < means["even", "4x4x4"]
    assert means["even", "4x4x4"] < means["local", "4x4x4"] < means["even", "3x3x3"]
    # A quadratic's error falls with the cube of the spacing.
    assert means["local", "4x4x4"] / means["local", "7x7x7"] == pytest.approx(8, rel=0.15)


def test_one_observation_serves_one_camera_over_a_table(run_psom, tmp_path):
    means = table(run_psom, "9.2", tmp_path)
    assert means["meta", "pixels_to_position"] < 3.8
    assert means["meta", "position_to_pixels"] < 2.2
