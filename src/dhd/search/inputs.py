"""Features for the clips that a user names, as media files or as cached rows."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.checkpoints import checkpoint
from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.encoders.identity import Identity
from dhd.extract.embed import embed_clips
from dhd.manifest.times import parse_seconds
from dhd.runs.batches import feature_batches
from dhd.search.request import Input, is_row
from dhd.search.results import Place

_MEDIA_AT_ONCE = 128


def input_batches(
    identity: Identity, device: torch.device, inputs: Sequence[Input], cache: FeatureCache | None
) -> Iterator[Tensor]:
    """float32 (B, T, D) features in the inputs' order. Checks them all before the first batch."""
    if rows := [value for value in inputs if is_row(value)]:
        assert cache is not None
        check_rows(cache, rows)
    media = [as_clip(value) for value in inputs if not is_row(value)]
    if identity.sampled_frames == 1 and (folders := [p for p, *_ in media if Path(p).is_dir()]):
        log.warning(
            "%s is read as the frames of one clip, of which only the middle one is seen. "
            "For an answer about each image, name the files.",
            folders[0],
        )
    clips = iter(media)
    for are_rows, group in groupby(inputs, is_row):
        values = list(group)
        if are_rows and cache is not None:
            yield from row_batches(cache, np.array(values, np.int64), device)
            continue
        for first in range(0, len(values), _MEDIA_AT_ONCE):
            part = [next(clips) for _ in values[first : first + _MEDIA_AT_ONCE]]
            features = embed_clips(identity, part, device=device)
            yield torch.from_numpy(features).to(device).float()


def row_batches(
    cache: FeatureCache, rows: NDArray[np.int64], device: torch.device
) -> Iterator[Tensor]:
    """Like `feature_batches`, but names a row whose features were damaged on disk."""
    done = 0
    for features in feature_batches(cache, rows, device):
        checkpoint()
        finite = features.sum((1, 2)).isfinite()
        if not finite.all():
            row = rows[done + int(finite.int().argmin())]
            raise DhdError(
                f"The features of {cache.rows.path[row]} (row {cache.rows.lines[row]} of "
                f"{cache.rows.source}) hold NaN or infinity. Run `dhd cache verify {cache.path}`."
            )
        done += len(features)
        yield features


def row_location(cache: FeatureCache, row: int) -> Place:
    start, end = (float(times[row]) for times in (cache.rows.start, cache.rows.end))
    path = cache.rows.path[row]
    return Place(path, None if math.isnan(start) else start, None if math.isnan(end) else end, row)


def segments_of(
    cache: FeatureCache, rows: NDArray[np.int64], start: NDArray[Any], end: NDArray[Any]
) -> FeatureCache:
    """A view of a timeline whose rows are any segments of these rows' videos."""
    keyed = cache.keyed.take(rows.tolist())
    return cache.view(replace(keyed, rows=replace(keyed.rows, start=start, end=end)))


def check_rows(cache: FeatureCache, rows: list[Any]) -> None:
    for row in rows:
        if not 0 <= row < len(cache):
            raise DhdError(
                f"There is no row {row} in {cache.path}. Its rows are 0 to {len(cache) - 1}."
            )


def as_clip(value: Any, *, must_exist: bool = True) -> tuple[str, float, float]:
    match value:
        case str() | os.PathLike():
            return as_clip((value, None, None), must_exist=must_exist)
        case (str() | os.PathLike() as path, start, end):
            if must_exist and not os.path.exists(path):  # noqa: PTH110 (Path("") is a folder)
                raise DhdError(f"There is no file or folder {os.fspath(path)!r}. Check the path.")
            return os.fspath(path), _seconds(start), _seconds(end)
    raise DhdError(
        f"{str(value)[:80]} is not a clip. Give a path, (path, start, end) or a row number."
    )


def _seconds(time: Any) -> float:
    if isinstance(time, Real):
        return float(time)
    try:
        return math.nan if time is None else parse_seconds(str(time).strip())
    except ValueError as error:
        raise DhdError(f"{str(time)[:60]!r} {error}") from None
