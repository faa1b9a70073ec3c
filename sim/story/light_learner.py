"""The three ways to learn cameras from a light. They are given recordings, and nothing else."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.hierarchy import Hierarchy
from psom.rig.calibration import Calibration, Investment
from psom.rig.fitting.pipeline import fit
from psom.rig.fitting.screening import screen
from psom.rig.learner import Lattices
from psom.rig.recording import Recording
from psom.rig.tripods.investment import invest
from psom.rig.tripods.meta import Meta
from psom.rig.updating.adapting import adapt
from psom.sim.story.learner import Learner

META, GEOMETRIC, DIRECT = "meta", "geometric", "direct"

_UNSEEN = np.full(2, np.nan)


class Observation(NamedTuple):
    """`pixels` has the cameras that looked and have not moved since; NaN if one saw nothing."""

    position_mm: Floats
    joints_deg: Floats
    pixels: Mapping[str, Floats]


class LightLearner(Learner):
    """An investment, and the calibration that each camera's observations make of it."""

    def __init__(
        self, recording: Recording, lattices: Lattices, first_mm: Floats | None = None
    ) -> None:
        """`first_mm` is the point to observe first; by default the investment chooses it."""
        self._recording = screen(recording).recording
        self._lattices, self._first_mm = lattices, first_mm
        self._investments: dict[str, Investment] = {}
        unseen = np.isnan(np.hstack(list(recording.pixels.values()))).all(axis=1)
        self._joint_rows = _observations(recording[np.flatnonzero(unseen)], ())
        self.method = META
        self.observations: list[Observation] = []

    @property
    def hierarchy(self) -> Hierarchy:
        """That of `meta`, with a factor named after each camera."""
        learner = self._investment(META).learner
        assert isinstance(learner, Meta)
        return learner.hierarchy

    def counts(self) -> dict[str, int]:
        cameras = self._recording.cameras
        return {name: sum(name in each.pixels for each in self.observations) for name in cameras}

    def lacking(self, points_mm: Floats) -> list[str]:
        """The cameras that have not looked at all of these points."""
        wanted = set(map(tuple, points_mm))
        return [
            name
            for name in self._recording.cameras
            if wanted - {tuple(row.position_mm) for row in self.observations if name in row.pixels}
        ]

    def point_to_observe_mm(self, afresh: bool) -> Floats:
        investment = self._investment(self.method)
        if afresh or self.calibration is None:
            return investment.reference_mm if self._first_mm is None else self._first_mm
        if self.calibration.next_mm is not None:
            return self.calibration.next_mm
        return investment.points_mm[min(self.counts().values()) % len(investment.points_mm)]

    def use(self, method: str) -> None:
        """Learn from the same observations by this method."""
        if self.observations:
            self.calibration = self._calibrated(method, self.observations)
        self.method = method

    def observe(self, rows: Recording, afresh: Sequence[str], method: str) -> None:
        """Learn the cameras in `afresh` from these rows alone, and leave the others as they are.

        With none named, the rows add to every camera's. If it raises, nothing has changed.
        """
        kept = [
            row._replace(pixels={n: pixel for n, pixel in row.pixels.items() if n not in afresh})
            for row in self.observations
        ]
        kept = [row for row in kept if row.pixels]
        for new in _observations(rows, afresh or rows.cameras):
            for index, row in enumerate(kept):
                if (row.position_mm == new.position_mm).all() and not {*row.pixels} & {*new.pixels}:
                    kept[index] = row._replace(pixels={**row.pixels, **new.pixels})
                    break
            else:
                kept.append(new)
        self.calibration = self._calibrated(method, kept)
        self.method, self.observations = method, kept

    def _investment(self, method: str) -> Investment:
        if method not in self._investments:
            self._investments[method] = invest(
                self._recording, method, lattices=self._lattices, held_out=False
            )
        return self._investments[method]

    def _calibrated(self, method: str, observations: list[Observation]) -> Calibration:
        if method != DIRECT:
            return adapt(self._investment(method), self._joined(observations), aimed=True)
        model = fit(self._joined(observations + self._joint_rows), DIRECT).model
        assert isinstance(model, Calibration)
        return model

    def _joined(self, rows: list[Observation]) -> Recording:
        positions_mm, joints_deg, pixels = zip(*rows, strict=True)
        cameras = self._recording.cameras
        seen = {name: [each.get(name, _UNSEEN) for each in pixels] for name in cameras}
        return Recording(positions_mm, seen, joints_deg, source="the observations")


def _observations(rows: Recording, cameras: Sequence[str]) -> list[Observation]:
    assert rows.joints_deg is not None
    return [
        Observation(position_mm, joints_deg, {name: rows.pixels[name][row] for name in cameras})
        for row, (position_mm, joints_deg) in enumerate(
            zip(rows.position_mm, rows.joints_deg, strict=True)
        )
    ]
