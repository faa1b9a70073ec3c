"""Rooms with depth, ray-traced from textured rectangles, in the first camera's frame."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from psom.rig.geometry.camera import Lens

WORKSPACE_MM = 1300.0
# The axis that each is normal to, its place on that axis, and its extent on the other two.
WALL = [(2, 3500, (-9000, 9000), (-9000, 9000))]
FURNISHED = [
    (2, 4500, (-9000, 9000), (-9000, 9000)),
    (1, 900, (-9000, 9000), (0, 9000)),
    (0, -1900, (-9000, 9000), (0, 9000)),
    (2, 2600, (600, 1400), (-500, 900)),
    (2, 1600, (-700, -100), (250, 900)),
]


def texture(seed, size=1024):
    random = np.random.default_rng(seed)
    image = np.full((size, size), 128, np.uint8)
    for _ in range(2500):
        corner = random.integers(-20, size, 2)
        other = corner + random.integers(5, 45, 2)
        cv2.rectangle(image, corner.tolist(), other.tolist(), int(random.integers(40, 200)), -1)
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.0)


class Room:
    def __init__(self, planes=FURNISHED, width=640, focal=0.8, k1=-0.1, seed=0):
        height = width * 9 // 16
        self.lens = Lens(focal * width, focal * width, width / 2, height / 2, k1)
        self.planes, self.random = planes, np.random.default_rng(seed)
        self.texture = texture(seed)
        pixels = np.mgrid[:height, :width][::-1].reshape(2, -1).T.astype(np.float32)
        ideal = cv2.undistortPoints(pixels[:, None], self.lens.matrix, self.lens.distortion)
        self.rays = np.dstack([ideal.reshape(height, width, 2), np.ones((height, width), "f4")])

    def render(self, turn_deg=(0, 0, 0), shift_mm=(0, 0, 0), things=()):
        """`things` are rectangles like the room's, whose texture goes along with them."""
        rays = self.rays @ rotation(turn_deg).astype(np.float32)
        depth, image = np.full(rays.shape[:2], np.inf, "f4"), np.zeros(rays.shape[:2], "f4")
        for axis, place, *extents in [*self.planes, *things]:
            reach = np.float32(place - shift_mm[axis]) / (rays[..., axis] + 1e-9)
            hit, maps = (reach > 0) & (reach < depth), []
            for other, (low, high) in zip(np.delete(range(3), axis), extents, strict=True):
                at = rays[..., other] * reach + np.float32(shift_mm[other] - low)
                hit &= (at > 0) & (at < high - low)
                texel_mm = abs(place) / 500 if axis == 2 else 9 if other != 2 else 25
                maps.append((at / texel_mm).clip(0, 3e4).astype(np.float32))
            seen = cv2.remap(self.texture, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
            image, depth = np.where(hit, seen, image), np.where(hit, reach, depth)
        return cv2.GaussianBlur(image, (0, 0), 0.7)

    def photo(self, image, noise=2.0):
        noisy = image + noise * self.random.standard_normal(image.shape, np.float32)
        return noisy.clip(0, 255).round().astype(np.uint8)

    def error_px(self, turn, turn_deg=(0, 0, 0), shift_mm=(0, 0, 0)):
        """The mean error in the workspace of the camera that is turned by `turn`."""
        ideal = self.rays[::40, ::40].reshape(-1, 3) * [0.5, 0.5, 1]
        points = WORKSPACE_MM * ideal
        believed, true = points @ turn.T, (points - shift_mm) @ rotation(turn_deg).T
        apart = believed[:, :2] / believed[:, 2:] - true[:, :2] / true[:, 2:]
        return self.lens.fx_px * np.linalg.norm(apart, axis=1).mean()


def rotation(turn_deg):
    return Rotation.from_rotvec(turn_deg, degrees=True).as_matrix()
