"""What became of the search for a light in one image."""

from enum import IntEnum


class Sighting(IntEnum):
    SEEN = 0
    NO_LIGHT = 1
    SEVERAL_LIGHTS = 2
    CLIPPED = 3
    PARTLY_HIDDEN = 4
    HIDDEN = 5
    OUT_OF_FRAME = 6
    LOST = 7
    UNCLEAR = 8

    @property
    def text(self) -> str:
        return "ok" if self is Sighting.SEEN else self.name.lower().replace("_", " ")
