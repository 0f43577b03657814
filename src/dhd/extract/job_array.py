"""Dividing the work among the tasks of a SLURM job array.

Unlike ranks, these start at any time, and each may have a manifest or a cache of its own. So no
share belongs to a task: it locks one that is free, and goes on until it has tried all that is
missing from its cache.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import compress
from pathlib import Path

import numpy as np

from dhd.base.locks import file_lock
from dhd.cache.layout import REPORTS
from dhd.cache.shards import Catalogue
from dhd.cache.steps import concatenated_ranges
from dhd.extract.launch import Launch
from dhd.media.fingerprints import Source
from dhd.media.sampling import Clip, MediaFile

_SHARES_PER_TASK, _MOST_SHARES = 4, 256
_SECONDS_KEPT_TOGETHER = 600  # of one video, so that few tasks open it

_Share = list[tuple[MediaFile, Clip]]


def in_turns(
    files: list[MediaFile], sources: dict[str, Source], cache: Path, launch: Launch
) -> Iterator[list[MediaFile]]:
    """Parts of the files' clips, each locked until the next is asked for."""
    if launch.array_size == 1:
        yield files
        return
    count = min(_SHARES_PER_TASK * launch.array_size, _MOST_SHARES)
    shares: dict[int, _Share] = {number: [] for number in range(count)}
    for file in files:
        for clip in file.clips:
            piece = int(clip.start // _SECONDS_KEPT_TOGETHER) if clip.start > 0 else 0
            shares[(sources[file.path].fingerprint + piece) % count].append((file, clip))

    def lock(number: int, *, wait: bool) -> bool:
        path = cache / REPORTS / f".share-{number}-of-rank-{launch.rank}.lock"
        with ExitStack() as attempt:
            if is_held := attempt.enter_context(file_lock(path, wait=wait)):
                held.push(attempt.pop_all())
        return is_held

    at_once = 1
    while shares := {number: share for number, share in shares.items() if share}:
        with ExitStack() as held:
            taken = []
            for number in shares:
                if lock(number, wait=False):
                    taken.append(number)
                else:  # with others at work, small parts let all finish together
                    at_once = 1
                if len(taken) >= at_once:
                    break
            if not taken:  # whoever has it may yet be killed
                taken = [next(iter(shares))]
                lock(taken[0], wait=True)
            catalogue = Catalogue(cache)
            shares = {number: _missing(share, catalogue) for number, share in shares.items()}
            part: dict[str, MediaFile] = {}
            for file, clip in (pair for number in taken for pair in shares.pop(number)):
                part.setdefault(file.path, file._replace(clips=[])).clips.append(clip)
            if part:
                yield [f._replace(clips=sorted(f.clips, key=_start)) for f in part.values()]
                at_once *= 2  # so that a task which is alone starts its workers only a few times


def _start(clip: Clip) -> float:
    return clip.start if clip.start > 0 else 0


def _missing(share: _Share, catalogue: Catalogue) -> _Share:
    counts = np.array([clip.steps or 1 for _, clip in share])
    keys = concatenated_ranges(np.array([clip.key for _, clip in share], np.uint64), counts)
    lacks = np.logical_or.reduceat(catalogue.locate(keys) < 0, np.cumsum(counts) - counts)
    return list(compress(share, lacks))
