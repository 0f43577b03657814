"""A plain folder of media, or one file, as unlabelled rows."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.manifest.rows import Rows
from dhd.media.frame_folders import is_image, natural_key

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".mpg", ".mpeg", ".m2v", ".vob"}
    | {".ts", ".mts", ".m2ts", ".flv", ".wmv", ".asf", ".ogv", ".3gp", ".3g2", ".mxf", ".y4m"}
)


def is_video(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in VIDEO_SUFFIXES  # noqa: PTH122


def is_media(name: str) -> bool:
    return is_image(name) or is_video(name)


def read_folder(folder: Path, *, frame_folders: bool = False, named: bool = False) -> Rows:
    """A row for each video and image below the folder, or for each video and folder of images.

    The column `folder` is relative to it. If `named`, it is its name for the files directly in it.
    """
    root = str(folder.resolve())
    paths, passed_over = [], set()
    for parent, names in _walk(root, above=frozenset()):
        if frame_folders and any(map(is_image, names)):
            paths.append(parent)
        for name in names:
            if not is_media(name):
                passed_over.add(Path(name).suffix.lower() or name)
            elif not (frame_folders and is_image(name)):
                paths.append(f"{parent}/{name}")
    if not paths:
        raise DhdError(f"{folder} holds no videos or images. Give a folder of media or a manifest.")
    if passed_over:
        log.info("Passing over files that are not media: %s.", some(sorted(passed_over)))
    return _unlabelled(root, paths, root, Path(root).name * named)


def read_file(path: Path) -> Rows:
    if not path.is_file():
        raise DhdError(f"There is no file {path}. Check the path.")
    root = path.parent.resolve()
    return _unlabelled(str(root / path.name), [str(root / path.name)], str(root))


def _unlabelled(source: str, paths: list[str], root: str, top: str = "") -> Rows:
    blank, no_times = [""] * len(paths), np.full(len(paths), np.nan)
    return Rows(
        source=source,
        lines=np.arange(1, len(paths) + 1),
        path=paths,
        start=no_times,
        end=no_times,
        condition=blank,
        object=blank,
        split=blank,
        id=blank,
        extra={"folder": [path[len(root) + 1 :].rpartition("/")[0] or top for path in paths]},
    )


def _walk(folder: str, above: frozenset[str]) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its visible files, in natural order. Follows links, but not in circles."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as listing:
        entries = sorted(
            (e for e in listing if e.name[0] != "."), key=lambda e: natural_key(e.name)
        )
    yield folder, [entry.name for entry in entries if not entry.is_dir()]
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, above | {real})
