"""The threads that do the work: searches go first, and nothing runs on for a client that left."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from fastapi import Request

from dhd.base.checkpoints import at_checkpoint

T = TypeVar("T")

_LONGEST_PAUSE = 0.25  # seconds, so that searches without end leave the rest some time
_LEAST_WORK = 0.02  # between two pauses
_NICENESS = 10


class AbandonedError(Exception):
    """The client has closed its connection."""


class Lane:
    """Threads that take calls in turn. At each checkpoint, a call waits for the lane `after`."""

    def __init__(self, name: str, threads: int = 1, after: "Lane | None" = None) -> None:
        self._threads = ThreadPoolExecutor(threads, name, _be_nice if after else None)
        self._after, self._calls, self._is_idle = after, 0, threading.Event()
        self._is_idle.set()

    async def run(self, request: Request | None, function: Callable[..., T], *args: Any) -> T:
        """Without a `request`, the call is made even if its client leaves."""
        is_gone = threading.Event()
        watcher = request and asyncio.create_task(_watch(request, is_gone))
        self._calls += 1
        self._is_idle.clear()
        try:
            call = self._threads.submit(self._call, is_gone, function, *args)
            return await asyncio.wrap_future(call)
        finally:
            self._calls -= 1
            if not self._calls:
                self._is_idle.set()
            if watcher:
                watcher.cancel()
                is_gone.set()  # also when the server stops

    def call(self, function: Callable[[], T]) -> T:
        """Before the server runs."""
        return self._threads.submit(function).result()

    def _call(self, is_gone: threading.Event, function: Callable[..., T], *args: Any) -> T:
        next_pause = 0.0

        def check() -> None:
            nonlocal next_pause
            may_pause = self._after and time.monotonic() > next_pause
            if may_pause and self._after and not self._after._is_idle.wait(_LONGEST_PAUSE):
                next_pause = time.monotonic() + _LEAST_WORK
            if is_gone.is_set():
                raise AbandonedError

        at_checkpoint.set(check)
        check()
        return function(*args)


class Lanes:
    """All of a server's."""

    def __init__(self) -> None:
        self.searches, self.labels = Lane("searches"), Lane("labels")
        self.checks, self.probes = Lane("checks"), Lane("probes")
        self.scores = Lane("scores", after=self.searches)
        self.predictions = Lane("predictions", 3, after=self.searches)
        self.pictures = Lane("pictures", after=self.searches)
        self.conversions = Lane("conversions", 4, after=self.searches)


async def _watch(request: Request, is_gone: threading.Event) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    is_gone.set()


def _be_nice() -> None:
    if sys.platform == "linux":  # elsewhere a priority is the whole process's
        with suppress(OSError):
            os.nice(_NICENESS)
