"""Generated textures that tile. Each is (SIZE, SIZE, 3), and multiplies a surface's colour."""

import numpy as np

from psom.arrays import Floats

SIZE = 512

_LABELS = 70


def plaster(random: np.random.Generator) -> Floats:
    return _grey(0.9 + 0.05 * _clouds(random))


def planks(random: np.random.Generator, width: int = 32, length: int = 256) -> Floats:
    """Staggered boards with dark joints. Short ones are bricks or tiles."""
    rows, columns = np.indices((SIZE, SIZE))
    columns = (columns + random.integers(length, size=SIZE // width)[rows // width]) % SIZE
    tones = random.uniform(0.7, 1.0, (SIZE // width, SIZE // length))
    grain = 1 + 0.07 * _clouds(random, stretch=length / width)
    joints = (rows % width == 0) | (columns % length == 0)
    return _grey(np.where(joints, 0.4, tones[rows // width, columns // length] * grain))


def bricks(random: np.random.Generator) -> Floats:
    return planks(random, 32, 64)


def labels(random: np.random.Generator) -> Floats:
    """Coloured rectangles, half of them with lines of print."""
    texture = plaster(random)
    for _ in range(_LABELS):
        (top, left), (height, width) = random.integers(SIZE, size=2), random.integers(12, 70, 2)
        label = texture[top : top + height, left : left + width]
        label[:] = random.uniform(0.2, 1.0) * random.uniform(0.6, 1.1, 3)
        if random.random() < 0.5:
            lines = label[3:-3:4, 3:-3]
            lines[random.random(lines.shape[:2]) < 0.7] = 0.1
    return texture


def _clouds(random: np.random.Generator, stretch: float = 1.0) -> Floats:
    """Noise of unit variance whose amplitude falls as 1/f, as in natural images."""
    frequency = np.hypot(np.fft.fftfreq(SIZE)[:, None], stretch * np.fft.rfftfreq(SIZE))
    frequency[0, 0] = np.inf
    clouds = np.fft.irfft2(np.fft.rfft2(random.normal(size=(SIZE, SIZE))) / frequency)
    return clouds / clouds.std()


def _grey(shades: Floats) -> Floats:
    return np.repeat(shades[..., None], 3, axis=2)
