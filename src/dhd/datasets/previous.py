"""Keeping the manifest that a command writes over."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from dhd.base.files import replacing
from dhd.base.progress import log


@contextmanager
def keeping_previous(path: Path) -> Iterator[None]:
    """If the block changes the file, a numbered copy stays beside it, where its paths hold."""
    if not path.is_file():
        yield
        return
    names = (path.with_stem(f"{path.stem}.backup-{number}") for number in count(1))
    copy = next(name for name in names if not name.exists() or _are_equal(name, path))
    if is_new := not copy.exists():
        with replacing(copy) as partial:
            shutil.copyfile(path, partial)
        shutil.copymode(path, copy)
    try:
        yield
    finally:
        if not _are_equal(copy, path):
            log.info("The previous %s is kept as %s.", path.name, copy)
        elif is_new:
            copy.unlink()


def _are_equal(one: Path, other: Path) -> bool:
    return one.is_file() and one.read_bytes() == other.read_bytes()
