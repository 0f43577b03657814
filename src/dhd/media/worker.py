"""A decode worker, which takes tasks on stdin and answers on stdout.

It is a plain subprocess, not `multiprocessing`, so the user's script is never imported again and
nothing is forked after CUDA has started.
"""

import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

from PIL.Image import Image

from dhd.base.errors import DhdError
from dhd.media.decoders import open_video
from dhd.media.fingerprints import Source, check_unchanged
from dhd.media.formats import sniff
from dhd.media.sampling import FrameSlot, MediaFile, error_reason, sample

_FRAMES_PER_MESSAGE = 16
_HEARTBEAT_SECONDS = 0.25

HEARTBEAT, FINISHED = "heartbeat", "finished"


class Resizer(Protocol):
    """What a worker does to each frame, such as an encoder's `Preprocessing`."""

    def apply(self, image: Image) -> Image: ...


@dataclass
class DecodedFrames:
    """A worker's answer: some frames of a task, and the clips that each belongs to."""

    pixels: list[bytes] = field(default_factory=list)
    """Resized frames as (height, width, 3) uint8."""
    uses: list[list[FrameSlot]] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)
    """Why clips cannot be read, by key."""
    cpu_seconds: float = 0.0
    whole_seconds: dict[str, float] = field(default_factory=dict)
    """The lengths of the videos that are taken whole, by path."""


@dataclass(frozen=True)
class DecodeTask:
    """One video, or several images and frame folders, which are answered in one message."""

    files: list[MediaFile]
    frames: int
    resizer: Resizer
    decoder: str
    least_side: int | None = None
    sources: dict[str, Source] = field(default_factory=dict)
    """By path, the files as they were when their clips got their keys."""

    def run(self, heartbeat: Callable[[], None]) -> Iterator[DecodedFrames]:
        message, since = DecodedFrames(), time.process_time()
        for file in self.files:
            source, checked = self.sources.get(file.path), len(message.pixels)
            try:
                source = source and check_unchanged(file.path, source, self.frames)
                for image, uses in sample(
                    file,
                    self.frames,
                    self.decoder,
                    heartbeat,
                    message.whole_seconds,
                    self.least_side,
                ):
                    if isinstance(image, DhdError):
                        message.failures.update((key, str(image)) for key, _ in uses)
                        continue
                    message.pixels.append(self.resizer.apply(image).tobytes())
                    message.uses.append(uses)
                    if len(self.files) == 1 and sum(map(len, message.uses)) >= _FRAMES_PER_MESSAGE:
                        source = source and check_unchanged(file.path, source, self.frames)
                        message.cpu_seconds = time.process_time() - since
                        yield message
                        message, since = DecodedFrames(), since + message.cpu_seconds
            except Exception as error:  # decoders raise anything, and it must cost only this file
                message.failures.update((clip.key, error_reason(error)) for clip in file.clips)
            try:  # no frame leaves before its file is seen to be the one that the keys are of
                if source:
                    check_unchanged(file.path, source, self.frames)
            except (OSError, ValueError) as error:
                del message.pixels[checked:], message.uses[checked:]
                message.failures.update((clip.key, error_reason(error)) for clip in file.clips)
            heartbeat()
        message.cpu_seconds = time.process_time() - since
        yield message

    def failed(self, reason: str) -> DecodedFrames:
        """The answer in place of a worker that died."""
        return DecodedFrames(failures={c.key: reason for file in self.files for c in file.clips})


@dataclass(frozen=True)
class DurationTask:
    """Answers with a video's length, by its header if that covers the clips, or with a reason."""

    path: str
    needed_seconds: float

    def run(self, heartbeat: Callable[[], None]) -> Iterator[float | str]:
        try:
            yield video_duration(self.path, self.needed_seconds, heartbeat)
        except Exception as error:  # decoders raise anything
            yield error_reason(error)

    def failed(self, reason: str) -> str:
        return reason


def video_duration(path: str, needed: float, heartbeat: Callable[[], None] = lambda: None) -> float:
    """The video's duration. A header that says it is too short is checked against the frames."""
    from dhd.media.decoders.streams import header_duration

    if sniff(path, "video") != "animation" and (claimed := header_duration(path)) >= needed:
        return claimed
    with closing(open_video(path, "av", heartbeat)) as video:
        return video.duration()


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not garble the answers
    tasks: queue.SimpleQueue[DecodeTask | DurationTask] = queue.SimpleQueue()
    last_sign = time.monotonic()

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # the parent is gone: end even a decoder that spins

    def send(message: object) -> None:
        nonlocal last_sign
        pickle.dump(message, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        last_sign = time.monotonic()

    def heartbeat() -> None:
        if time.monotonic() - last_sign > _HEARTBEAT_SECONDS:
            send(HEARTBEAT)

    threading.Thread(target=listen, daemon=True).start()
    send(HEARTBEAT)
    while True:
        for message in tasks.get().run(heartbeat):
            send(message)
        send(FINISHED)
