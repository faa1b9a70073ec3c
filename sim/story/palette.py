"""The colours of the story. Those that carry meaning are from Okabe and Ito's safe set."""

from psom.sim.imaging import Lighting
from psom.sim.sections import CAMERA_NAMES

BACKDROP = (22, 26, 33)
CARD = (38, 44, 55)
FLOOR = ((48, 55, 67), (54, 62, 75))
LIT_FLOOR = ((112, 122, 138), (124, 134, 150))
TEXT = (236, 239, 244)
DISABLED = (95, 104, 119)
FAINT = (170, 180, 195)
TRUE = (205, 212, 222)
LEARNED = (240, 170, 20)
TARGET = (30, 205, 150)
MISS = (255, 110, 60)
PAPER, INK, MARKER = (244, 244, 240), (16, 16, 18), (120, 120, 124)
GRIPPER, TABLE, PART = (70, 130, 190), (170, 140, 100), (225, 60, 50)
LIGHT = (255, 245, 130)
CAMERAS = dict(
    zip(
        CAMERA_NAMES,
        [(86, 180, 233), (224, 141, 187), (170, 160, 255), (200, 200, 160)] * 2,
        strict=True,
    )
)

DAYLIGHT = Lighting(ambient=0.62, diffuse=0.42, backdrop=BACKDROP)
STUDIO = Lighting(ambient=0.62, diffuse=0.4, backdrop=(84, 98, 120))
