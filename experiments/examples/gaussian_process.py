"""A method of one's own: Gaussian-process regression from pixels to positions."""

from typing import Self

import numpy as np

from psom.arrays import Floats
from psom.rig import Recording


class GaussianProcess:
    observations = 27

    def __init__(self, investment: Recording) -> None:
        self.length_px = 20 * np.nanstd(np.hstack([*investment.pixels.values()]), axis=0).mean()

    def adapt(self, observations: Recording) -> Self:
        pixels = np.hstack([*observations.pixels.values()])
        seen = np.isfinite(pixels).all(axis=1)
        self.known_px, self.mean_mm = pixels[seen], observations.position_mm.mean(axis=0)
        gram = self.kernel(self.known_px) + (0.5 / self.length_px) ** 2 * np.eye(seen.sum())
        self.weights = np.linalg.solve(gram, observations.position_mm[seen] - self.mean_mm)
        return self

    def locate(self, pixels: dict[str, Floats]) -> Floats:
        return self.mean_mm + self.kernel(np.hstack([*pixels.values()])) @ self.weights

    def kernel(self, pixels: Floats) -> Floats:
        return np.exp(-0.5 * (((pixels[:, None] - self.known_px) / self.length_px) ** 2).sum(-1))
