"""Progress and notices. They go to the `dhd` logger or stderr, so stdout holds only results."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

log = logging.getLogger("dhd")

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(
    description: str, total: int, fps: float | None = None
) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. Draws a bar on a terminal; elsewhere logs a line now and then.

    With `fps`, the counts are steps of a timeline, and are shown as a length of video.
    """
    began = last_line = time.monotonic()
    done = 0

    def status() -> str:
        spent = max(time.monotonic() - began, 1e-3)
        parts = [f"{done:,} of {total:,}"]
        if fps:
            parts = [
                footage_share(done / fps, total / fps),
                f"{done / fps / spent:,.1f}x real time",
            ]
        if 0 < done < total:
            parts.append(f"{timedelta(seconds=round(spent * (total - done) / done))} left")
        return ", ".join(parts)

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        if bar is not None:
            bar.update(task, completed=done, status=status())
        elif time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %s", description, status())

    bar = None
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import BarColumn, Progress

        columns = "{task.description}", BarColumn(), "{task.fields[status]}"
        bar = Progress(*columns, console=Console(stderr=True), transient=True)
        task = bar.add_task(escape(description), total=total, status=status())
    with bar or nullcontext():
        yield advance


def footage_share(seconds: float, of: float) -> str:
    """Like "0.25 of 1.50 hours of video", or in minutes where there is little."""
    if of < 1800:
        return f"{seconds / 60:.1f} of {of / 60:.1f} minutes of video"
    return f"{seconds / 3600:,.2f} of {of / 3600:,.2f} hours of video"
