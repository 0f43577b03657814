"""How processes that write to one cache, run or sweep take turns.

Each lock is taken twice. The system's lock outlasts a suspended holder, but many cluster file
systems lack it, or grant it to every machine at once. A lease, which is a file that its holder
keeps touching, works on all of them.
"""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dhd.base.files import WriteError

_LEASE_SECONDS = 60
"""How long a process that died on another machine keeps its lock."""
_CLOCK_SKEW_SECONDS = 240


@contextmanager
def file_lock(path: Path, *, wait: bool) -> Iterator[bool]:
    """Hold a lock until the block or the process ends. Yields False if another process has it."""
    from filelock import FileLock, SoftFileLease, Timeout

    native = FileLock(path, blocking=wait, fallback_to_soft=False)
    lease = SoftFileLease(_lease(path), blocking=wait, lease_duration=_LEASE_SECONDS)
    with ExitStack() as held:
        for lock in (native, lease):
            try:
                held.enter_context(lock)
            except Timeout:
                break
            except OSError as error:
                if lock is lease:
                    raise WriteError(error.errno, error.strerror, str(path)) from error
        yield lease.is_locked


@contextmanager
def folder_lock(folder: Path, *, shared: bool) -> Iterator[bool]:
    """Sharers wait for whoever has the folder alone, who gets False while there are any.

    Each sharer locks a file of its own, so that they never wait for each other. Both sides take
    their lock before they look for the other's, so at least one of them sees the other.
    """
    alone = folder / ".alone.lock"
    if not shared:
        with file_lock(alone, wait=True):
            names = {path.name.split(".")[1] for path in folder.glob(".writer-*")}
            yield all(_has_ended(folder / f".{name}.lock") for name in names)
    elif folder.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        yield True  # this process can change nothing there
    else:
        own = folder / f".writer-{uuid.uuid4().hex}.lock"
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        try:
            with file_lock(own, wait=True):
                if alone.exists():
                    with file_lock(alone, wait=True):
                        pass
                yield True
        finally:
            with suppress(OSError):  # a command that wrote nothing leaves no folder
                own.unlink(missing_ok=True)
                for path in made:
                    path.rmdir()


def _has_ended(writer: Path) -> bool:
    """Whether a sharer is gone. If so, its files are deleted."""
    # filelock would watch the lease of each dead machine for its whole duration, one by one.
    with suppress(FileNotFoundError):
        if time.time() - _lease(writer).stat().st_mtime > _LEASE_SECONDS + _CLOCK_SKEW_SECONDS:
            _lease(writer).unlink()
    with file_lock(writer, wait=False) as is_free:
        if not is_free:
            return False
    writer.unlink(missing_ok=True)
    return True


def _lease(lock: Path) -> Path:
    return lock.with_name(f"{lock.name}.lease")


def file_version(path: Path) -> tuple[int, int] | None:
    """A value that changes whenever the file is replaced, to see what another process has done."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns
