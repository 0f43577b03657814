"""A plain folder of media, or one file, as unlabelled rows."""

import os
import re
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
    | {".mod", ".tod", ".dv", ".m2t", ".vro", ".dav", ".wtv", ".dvr-ms", ".trp", ".3gpp"}
    | {".m2p", ".mpv", ".mp4v", ".tp"}
    | {".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".mjpg", ".mjpeg", ".ivf", ".m1v"}
    | {".qt", ".f4v", ".divx", ".mpe", ".ogm", ".rm", ".rmvb", ".nut", ".apng"}
)
_NO_FOOTAGE = re.compile(
    r"/(@eaDir|@__thumb|@Transcode|(M4|XD)ROOT/SUB|THMBNL|AVCHDTN|MISC/THM"  # previews
    r"|Transcoded Media|Render Files|Adobe Premiere Pro Video Previews"  # those of editors
    r"|CONTENTS/(?-i:ICON|PROXY)"  # those of a P2 card
    r"|[#@]recycle|\$RECYCLE\.BIN|RECYCLER|Network Trash Folder"  # deleted files
    r"|[#~]snapshot|@Recently-Snapshot|@sharesnap|@tmp|@SynoResource"
    r"|System Volume Information|lost\+found)$",
    re.IGNORECASE,
)
"""The folders that a NAS, a camera, an editor or a system keeps for itself."""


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
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if entry.name[0] != "."]
    except OSError as error:
        if not above:
            raise
        log.warning("%s cannot be listed (%s), and is left out.", folder, error.strerror)
        return
    entries.sort(key=lambda entry: natural_key(entry.name))
    # An entry's own `is_dir` raises for a link that loops.
    is_folder = {e: os.path.isdir(e) if e.is_symlink() else e.is_dir() for e in entries}  # noqa: PTH112
    yield folder, [entry.name for entry in entries if not is_folder[entry]]
    for entry in entries:
        if is_folder[entry] and not _NO_FOOTAGE.search(entry.path.replace(os.sep, "/")):
            yield from _walk(entry.path, above | {real})
