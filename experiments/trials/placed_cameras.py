"""Going on without a camera that saw too little to be placed. Two are enough to locate a point."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.experiments.trials.skills import Pixels, Skill
from psom.rig.geometry.resection import is_seen
from psom.rig.recording import Recording

VIEWS_TO_LOCATE = 2

Cameras = tuple[str, ...]


def cameras_to_try(rows: Recording, fixed: Sequence[str]) -> Iterator[Cameras]:
    """All that saw anything, then ever fewer: the `fixed` camera that saw least goes first."""
    kept, spare = list(rows.cameras), [name for name in rows.cameras if name in fixed]
    if len(spare) > VIEWS_TO_LOCATE and len(rows):
        seen = {name: int(is_seen(rows.pixels[name]).sum()) for name in spare}
        for name in sorted(spare, key=seen.__getitem__)[:-VIEWS_TO_LOCATE]:
            if seen[name] == len(rows):
                break
            if seen[name]:
                yield tuple(kept)
            kept.remove(name)
    yield tuple(kept)


def only(rows: Recording, cameras: Cameras) -> Recording:
    """Without the pixels of other cameras."""
    if set(rows.cameras) <= set(cameras):
        return rows
    return rows.replace(pixels={name: rows.pixels[name] for name in cameras})


@dataclass(frozen=True, eq=False)
class PartialSkill:
    """A skill of the `placed` cameras. It ignores the others' pixels, and predicts NaN for them."""

    skill: Skill
    placed: Cameras
    cameras: Cameras

    @property
    def doubts(self) -> tuple[str, ...]:
        return getattr(self.skill, "doubts", ())

    def locate(self, pixels: Pixels) -> Floats:
        return self.skill.locate(self._of_placed(pixels))

    def joints(self, pixels: Pixels) -> Floats | None:
        return self.skill.joints(self._of_placed(pixels))

    def project(self, position_mm: Any) -> Pixels:
        blank = np.full((len(position_mm), 2), np.nan)
        return dict.fromkeys(self.cameras, blank) | self._of_placed(self.skill.project(position_mm))

    def _of_placed(self, pixels: Mapping[str, Floats]) -> dict[str, Floats]:
        return {name: pixels[name] for name in self.placed if name in pixels}
