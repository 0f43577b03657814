"""Decoding with PyAV: by skipping where a file's timestamps allow it, else frame by frame."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import av

from dhd.base.errors import DhdError
from dhd.media.decoders.base import Frame, Video
from dhd.media.decoders.sequential import SequentialReader
from dhd.media.decoders.skipping import SkippingReader, UnreliableTimestampsError

T = TypeVar("T")

_SKIPPING_FAILED = (UnreliableTimestampsError, av.FFmpegError)


class PyAvVideo(Video):
    """A `Video` decoded by PyAV."""

    def __init__(self, path: str, heartbeat: Callable[[], None]) -> None:
        self._path, self._heartbeat = path, heartbeat
        self._reader: Video
        try:
            self._reader = SkippingReader(path, heartbeat)
        except _SKIPPING_FAILED:
            self._reader = SequentialReader(path, heartbeat)
        self.start = self._reader.start
        self._keyframes = self._reader.keyframes  # a pass of its own, which outlives the reader

    def duration(self) -> float:
        return self._ask(lambda reader: reader.duration())

    def frame_at(self, time: float) -> Frame | DhdError:
        return self._ask(lambda reader: reader.frame_at(max(time, self.start)))

    def next_start(self) -> float:
        return self._reader.next_start()

    def keyframes(self, start: float) -> Iterator[float]:
        return self._keyframes(start)

    def close(self) -> None:
        self._reader.close()

    def _ask(self, question: Callable[[Video], T]) -> T:
        if isinstance(self._reader, SkippingReader):
            with suppress(*_SKIPPING_FAILED):
                return question(self._reader)
            self._reader.close()
            self._reader = SequentialReader(self._path, self._heartbeat)
        return question(self._reader)
