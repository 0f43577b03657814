"""Each extracting process's status files: why clips failed, and whether it has finished."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dhd.base.files import write_text
from dhd.base.progress import log
from dhd.cache.layout import REBUILD, REPORTS
from dhd.cache.migration import migrate_report
from dhd.manifest.rows import Rows


class Unreadable(NamedTuple):
    """A media file that could not be read, and how many rows lack features for it."""

    path: str
    rows: int
    reason: str


def begin(cache: Path, rank: int, size: int) -> None:
    """Mark this process, number `rank` of `size`, as unfinished."""
    if size > 1:
        _marker(cache, rank, size).unlink(missing_ok=True)


def finish(cache: Path, rank: int, size: int, failures: dict[int, str]) -> bool:
    """Store the reasons for failed clips by key. Returns whether all processes have finished."""
    report = cache / REPORTS / f"{rank}-of-{size}.json"
    if failures:
        reasons = {str(key): why for key, why in failures.items()}
        write_text(report, json.dumps({"count": len(reasons), **reasons}, indent=1))
    elif report.exists():
        report.unlink()
    if size > 1:
        write_text(_marker(cache, rank, size), "")
        if len(list((cache / REPORTS).glob(f"*-of-{size}.finished"))) < size:
            return False
    for path in (cache / REPORTS).glob("[0-9]*"):
        if not path.name.endswith(f"-of-{size}.json"):
            path.unlink(missing_ok=True)
    return True


def read_failures(cache: Path) -> dict[int, str]:
    failures: dict[int, str] = {}
    for path in sorted((cache / REPORTS).glob("[0-9]*.json")):
        try:
            stored = migrate_report(json.loads(path.read_bytes()))
            count = stored.pop("count")
            failures |= {int(key): why for key, why in stored.items()}
            is_whole = count == len(stored)
        except FileNotFoundError:  # another process has just replaced the reports
            continue
        except (OSError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            log.warning("%s, which lists unreadable media, is damaged. %s", path, REBUILD)
    return failures


def unreadable_files(
    rows: Rows, keys: NDArray[np.uint64], present: NDArray[np.bool_], failures: dict[int, str]
) -> list[Unreadable]:
    found: dict[str, Unreadable] = {}
    for row, key in zip(np.flatnonzero(~present).tolist(), keys[~present].tolist(), strict=True):
        if key in failures:
            file = found.get(rows.path[row]) or Unreadable(rows.path[row], 0, failures[key])
            found[file.path] = file._replace(rows=file.rows + 1)
    return list(found.values())


def list_unreadable(files: list[Unreadable], limit: int = 20) -> str:
    lines = [
        f"  {file.path}{f' ({file.rows:,} rows)' * (file.rows > 1)}: {file.reason}"
        for file in files[:limit]
    ]
    if len(files) > limit:
        lines.append(f"  and {len(files) - limit:,} more; `dhd cache info --json` lists them all")
    return "\n".join(lines)


def _marker(cache: Path, rank: int, size: int) -> Path:
    return cache / REPORTS / f"{rank}-of-{size}.finished"
