"""Reads and writes the frames of videos, with OpenCV's FFmpeg."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..files import writing

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
DRAWN_VIDEO = "_drawn.mp4"
_USUAL_RATE = 25.0
# Some formats only estimate their number of frames.
_LEAST_SHARE_OF_FRAMES = 0.9


class Video:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as capture:
            rate, count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            if not capture.grab():
                raise InputError(f"{path} is damaged or not a video.")
        self.rate = rate if 0 < rate < math.inf else _USUAL_RATE
        self.stated_frames = int(count) if 0 < count < 2**31 else 0
        # Of each frame that has been read.
        self.seconds: list[float] = []

    def frames(self) -> Iterator[NDArray[np.uint8]]:
        """As RGB, and upright."""
        with self._opened() as capture:
            while (frame := capture.read()[1]) is not None:
                self.seconds.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
                yield np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)

    def require_whole(self) -> None:
        """Call this after the last frame."""
        read = len(self.seconds)
        # With a varying rate, few frames can fill the stated time.
        covered = max(read, self.seconds[-1] * self.rate + 1)
        if covered < _LEAST_SHARE_OF_FRAMES * self.stated_frames:
            raise InputError(
                f"{self.path} is damaged: it ends after {read:,} of its {self.stated_frames:,} "
                "frames. The results cover those."
            )

    @contextmanager
    def _opened(self) -> Iterator[cv2.VideoCapture]:
        with _quietly(), _name_for_opencv(self.path) as name:
            capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
        try:
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield capture
        finally:
            capture.release()


@contextmanager
def _name_for_opencv(path: Path) -> Iterator[str]:
    """It takes a relative name with a colon for an address, and crashes on one that is no UTF-8."""
    name = str(path.absolute())
    if name.encode(errors="replace").decode() == name:
        yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, f"video{path.suffix}")).symlink_to(name)
        yield str(link)


@contextmanager
def _quietly() -> Iterator[None]:
    """We report a bad file ourselves, in one line."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    # OpenCV 5 has moved these two functions.
    log: Any = getattr(cv2.utils, "logging", cv2)
    level = log.getLogLevel()
    log.setLogLevel(0)
    try:
        yield
    finally:
        log.setLogLevel(level)


@contextmanager
def writing_video(target: Path, rate: float) -> Iterator[Callable[[NDArray[np.uint8]], None]]:
    """Gives a function that adds an RGB frame."""
    writer, count = cv2.VideoWriter(), 0

    def add(rgb: NDArray[np.uint8]) -> None:
        nonlocal count
        # The codec needs even sides.
        even = np.pad(rgb, [(0, side % 2) for side in rgb.shape[:2]] + [(0, 0)], mode="edge")
        if not count:
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            writer.open(name, cv2.CAP_FFMPEG, codec, rate, even.shape[1::-1])
        if not writer.isOpened():
            raise OSError("OpenCV cannot encode it")
        writer.write(cv2.cvtColor(even, cv2.COLOR_RGB2BGR))
        count += 1

    with writing(target, keeps_suffix=True) as partial, _name_for_opencv(partial) as name:
        try:
            yield add
        finally:
            writer.release()
        # OpenCV says nothing of a frame that it could not write.
        if cv2.VideoCapture(name).get(cv2.CAP_PROP_FRAME_COUNT) != count:
            raise OSError("frames are missing. The disk may be full")
