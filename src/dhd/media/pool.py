"""A pool of decode workers with a watchdog, so that a hang or a crash fails only one task."""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dhd.base.errors import DhdError
from dhd.media.misread import MisreadTask
from dhd.media.worker import FINISHED, HEARTBEAT, DecodeTask, DurationTask

Task = DecodeTask | DurationTask | MisreadTask

TIMEOUT_SECONDS = 60

_TICK_SECONDS = 0.25
_PIPE_BYTES = 1 << 20
_START = "import sys; sys.path[:] = sys.argv[1:]; from dhd.media.worker import main; main()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("DHD_TRACEBACK") else subprocess.DEVNULL,
            env=os.environ | _ONE_THREAD,
            process_group=0,  # Ctrl-C is for the parent; a new session would escape `nice`
        )
        self.silent_seconds: float | None = None
        """Counted in the watchdog's ticks, so that Ctrl-Z does not look like a hang."""
        self.hung = False
        self._started = False
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # over the user's quota; a small pipe is only slower
                fcntl.fcntl(self.process.stdout or 0, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def answers(self, task: Task) -> Iterator[Any]:
        assert self.process.stdin and self.process.stdout
        if not self._started:
            try:
                pickle.load(self.process.stdout)
            except EOFError:
                raise DhdError(
                    "A decode worker could not start. Set DHD_TRACEBACK=1 to see why."
                ) from None
            self._started = True
        self.silent_seconds = 0
        pickle.dump(task, self.process.stdin)
        self.process.stdin.flush()
        while True:
            self.silent_seconds = 0
            message = pickle.load(self.process.stdout)
            self.silent_seconds = None
            if message == FINISHED:
                return
            if message != HEARTBEAT:
                yield message

    def end(self) -> int:
        self.process.kill()
        for pipe in (self.process.stdin, self.process.stdout):
            with suppress(OSError):
                pipe and pipe.close()
        return self.process.wait()


_idle_workers: dict[int, _Worker] = {}
"""By the id of the process that started it, since a forked child must not share its parent's."""


@atexit.register
def end_idle_worker() -> None:
    if worker := _idle_workers.pop(os.getpid(), None):
        worker.end()


class DecodePool:
    """Runs tasks in worker processes, which pause when `backlog` answers are unread.

    With `keep_worker`, a worker stays for the next such pool, which spares short jobs its start.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        *,
        workers: int,
        timeout: float,
        backlog: int,
        keep_worker: bool = False,
    ) -> None:
        self._tasks = deque(tasks)
        self._timeout, self._keep_worker = timeout, keep_worker
        self._answers: queue.Queue[Any] = queue.Queue(backlog)
        self._workers: set[_Worker] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=self._drive, daemon=True)
            for _ in range(min(workers, len(tasks)))
        ]
        self.waited_seconds = 0.0

    def __enter__(self) -> "DecodePool":
        for thread in (*self._threads, threading.Thread(target=self._watch, daemon=True)):
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed.set()
            for worker in self._workers:
                worker.process.kill()
        for thread in self._threads:
            thread.join(timeout=5)

    def answers(
        self, while_waiting: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Any, Any]]:
        """(task, answer) as they come."""
        running = len(self._threads)
        while running:
            since = time.perf_counter()
            try:
                answer = self._answers.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                self.waited_seconds += time.perf_counter() - since
                while_waiting()
                continue
            self.waited_seconds += time.perf_counter() - since
            if isinstance(answer, Exception):
                raise answer
            if answer is None:
                running -= 1
            else:
                yield answer

    def _drive(self) -> None:
        try:
            while self._tasks and not self._closed.is_set():
                self._run_one_worker()
        except Exception as error:
            self._put(error)
        self._put(None)

    def _run_one_worker(self) -> None:
        """Feed tasks to a worker until there are none or it dies."""
        worker = _idle_workers.pop(os.getpid(), None) if self._keep_worker else None
        if worker is None or worker.process.poll() is not None:
            worker = _Worker()
        with self._lock:
            self._workers.add(worker)
        task, keep = None, False
        try:
            while not self._closed.is_set() and (task := self._next_task()):
                for answer in worker.answers(task):
                    self._put((task, answer))
            keep = self._keep_worker
        except (EOFError, OSError, pickle.UnpicklingError):
            assert task
            self._lose(task, worker)
        finally:
            with self._lock:
                self._workers.discard(worker)
                keep &= not self._closed.is_set()  # closing kills the workers
            if not keep or _idle_workers.setdefault(os.getpid(), worker) is not worker:
                worker.end()

    def _next_task(self) -> Task | None:
        try:
            return self._tasks.popleft()
        except IndexError:
            return None

    def _lose(self, task: Task, worker: _Worker) -> None:
        if isinstance(task, DecodeTask) and len(task.files) > 1:  # find out which file it was
            for file in task.files:
                self._tasks.appendleft(replace(task, files=[file]))
        elif worker.hung:
            self._put((task, task.failed(f"the decoder made no progress for {self._timeout:g} s")))
        else:
            status = worker.end()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            self._put((task, task.failed(f"the decoder crashed ({cause})")))

    def _put(self, answer: object) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                return self._answers.put(answer, timeout=_TICK_SECONDS)

    def _watch(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            with self._lock:
                for worker in self._workers:
                    if (silent := worker.silent_seconds) is not None:
                        worker.silent_seconds = silent + _TICK_SECONDS
                        if silent > self._timeout:
                            worker.hung = True
                            worker.process.kill()
