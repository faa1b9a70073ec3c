"""A video's frames at their true times, through PyAV, and what was lost of them."""

import math
from bisect import insort
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.errors import InputError, note
from psom.files import PathLike
from psom.rig.detection.image_files import MAX_IMAGE_PIXELS
from psom.wording import counted

_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv"}
_GAP_FRAMES = 1.5  # Stamps are rounded, so only a longer step has room for a missing frame.
_SHORTFALL_FRAMES = 2.5  # Containers differ on whether reordering counts in their duration.


class Frame(NamedTuple):
    """`time_s` counts from a video's start. An image has the Unix time in its name, or None.

    A frame that was lost to damage holds its place, with no `image`.
    """

    name: str
    time_s: float | None
    image: NDArray[Any] | None


def is_video(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _SUFFIXES and not Path(path).is_dir()


class Video:
    """Every n-th frame of a file. Once they are read, `report` tells of any damage."""

    def __init__(self, path: PathLike, every: int = 1) -> None:
        self.path, self._every = path, every
        self._gaps, self._first_gap_s, self._doubt = 0, (0.0, 0.0), ""

    def frames(self, needs_colour: bool, only: Collection[str] | None = None) -> Iterator[Frame]:
        """In grey or RGB, turned upright as a player shows them; all, or `only` those so named."""
        av = _pyav()
        converter, form = av.video.reformatter.VideoReformatter(), ("gray", "rgb24")[needs_colour]
        Path(self.path).open("rb").close()  # A missing file is better named as such.
        try:
            # By "sortdts" an AVI is read along its index, so a lost chunk shifts no later one.
            options = {"fflags": "+genpts+sortdts"}
            with av.open(Path(self.path).resolve(), container_options=options) as container:
                for number, (time_s, frame) in enumerate(self._watched(container)):
                    name = f"{self.path}#{number}"
                    if number % self._every or (only is not None and name not in only):
                        continue
                    if frame is not None:
                        image = converter.reformat(frame, format=form).to_ndarray()
                        frame = np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))
                    yield Frame(name, time_s, frame)
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path} is not a video that can be read: {error.strerror}. An MP4 whose "
                "recording was never ended has no index; MKV needs none."
            ) from None

    def report(self) -> list[str]:
        """Warn of the frames that were passed over, and give the doubts that remain."""
        if self._gaps:
            more = f", nor in {counted(self._gaps - 1, 'later place')}" * (self._gaps > 1)
            note(
                f"{self.path} is damaged or has dropped frames: it has no whole frame between "
                f"{self._first_gap_s[0]:.3f} and {self._first_gap_s[1]:.3f} s{more}."
            )
        return [self._doubt] if self._doubt else []

    def _watched(self, container: Any) -> Iterator[tuple[float, Any]]:
        """The time and the frame or None, while the losses are noted."""
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise InputError(f"{self.path} is not a video that can be read: it has no pictures.")
        stream = container.streams.video[0]
        if stream.codec_context.width * stream.codec_context.height > MAX_IMAGE_PIXELS:
            raise InputError(f"{self.path} is past the limit of {MAX_IMAGE_PIXELS:,} pixels.")
        decoder = _Decoder(container, stream)
        self._gaps, self._doubt, whole_s, is_lost = 0, "", math.nan, False
        for time_s, frame in decoder.frames():
            if frame is None:
                is_lost = True
                self._doubt = self._ends_at(whole_s)
            else:
                if is_lost or decoder.skips(whole_s, time_s):
                    if not self._gaps:
                        self._first_gap_s = float(np.nan_to_num(whole_s)), time_s
                    self._gaps += 1
                whole_s, is_lost, self._doubt = time_s, False, ""
            yield time_s, frame
        if math.isnan(whole_s):
            raise InputError(f"{self.path} is not a video that can be read: no frame is whole.")
        if decoder.falls_short():
            self._doubt = self._ends_at(whole_s)
            if decoder.counts_frames:
                self._doubt += " If frames were lost before that, the later ones are stamped early."

    def _ends_at(self, time_s: float) -> str:
        return (
            f"{self.path} is damaged or cut short: nothing could be read of what happened after "
            f"{np.nan_to_num(time_s):.3f} s."
        )


class _Decoder:
    """Frames in the order shown. After damage, none counts until the next whole key frame.

    The frames between are predicted from a wrong picture: they look fine, with things misplaced.
    """

    def __init__(self, container: Any, stream: Any) -> None:
        self._container, self._stream = container, stream
        # An AVI stores no times: the n-th frame that is shown has the time of the n-th chunk.
        self.counts_frames = container.format.name == "avi"
        self._start = 0 if self.counts_frames else stream.start_time or 0
        self._step_s = 1 / float(stream.guessed_rate or 1)
        self._end_s = 0.0

    def frames(self) -> Iterator[tuple[float, Any]]:
        codec = self._stream.codec_context
        # By default, damage is painted over; and so it is by the threads of a frame's slices.
        codec.options, codec.thread_count = {"err_detect": "explode"}, 1
        waiting: list[tuple[float, int]] = []  # The time and number of each packet not yet shown.
        first_bad, last_bad = math.inf, -1
        for number, packet in enumerate(self._packets()):
            stamp = packet.dts if self.counts_frames else packet.pts
            if stamp is not None and not packet.is_discard:
                insort(waiting, (float((stamp - self._start) * packet.time_base), number))
            packet.pts = number  # The decoder hands it on to this packet's frame.
            try:
                frames, is_bad = packet.decode(), packet.is_corrupt
            except _pyav().FFmpegError:
                frames, is_bad = [], True
            if is_bad:
                first_bad, last_bad = min(first_bad, number), number
            for place, frame in enumerate(frames):
                if frame.is_corrupt:
                    first_bad, last_bad = min(first_bad, frame.pts), max(last_bad, frame.pts)
                was_bad = first_bad < math.inf
                if frame.key_frame and frame.pts > last_bad:
                    first_bad = math.inf
                if self.counts_frames:
                    behind = len(frames) - place + (codec.reorder_depth if packet.size else 0)
                    own, is_whole = max(len(waiting) - behind, 0), first_bad == math.inf
                else:
                    places = (at for at, each in enumerate(waiting) if each[1] == frame.pts)
                    own, is_whole = next(places, len(waiting)), frame.pts < first_bad
                if own < len(waiting):
                    # In a sound stream, a packet with no frame is a second field or a lead-in.
                    yield from ((time_s, None) for time_s, _ in waiting[: own * was_bad])
                    yield waiting[own][0], frame if is_whole else None
                    del waiting[: own + 1]
        yield from ((time_s, None) for time_s, _ in waiting if first_bad < math.inf)

    def skips(self, earlier_s: float, later_s: float) -> bool:
        """Whether frames are missing between two. A file with an index may vary its rate."""
        return not self._stream.frames and later_s - earlier_s > _GAP_FRAMES * self._step_s

    def falls_short(self) -> bool:
        """Whether the packets ended well before the time that the header states."""
        if self.counts_frames:
            return self._end_s < self._stream.frames * self._stream.time_base - self._step_s / 2
        stated_s = (self._container.duration or 0) / _pyav().time_base
        return self._end_s < stated_s - _SHORTFALL_FRAMES * self._step_s

    def _packets(self) -> Iterator[Any]:
        """The stream's packets, and an empty one that drains the decoder."""
        for packet in self._container.demux():
            stamp = packet.dts if self.counts_frames else packet.pts
            # The stated duration is that of the longest stream, which may be the sound.
            if stamp is not None and (packet.stream is self._stream or not self.counts_frames):
                end_s = float((stamp + (packet.duration or 0)) * packet.time_base)
                self._end_s = max(self._end_s, end_s)
            if packet.stream is self._stream:
                yield packet


def _pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise InputError(f"Video needs PyAV ({error}). Run: pip install 'av>=19'") from None
    return av
