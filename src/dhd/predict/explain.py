"""A run's responses to one clip, with the grid of its cache even if its head ignores that."""

from contextlib import suppress
from dataclasses import replace

import torch

from dhd.base.errors import DhdError
from dhd.cache.reader import FeatureCache
from dhd.heads.explain import responses
from dhd.predict.results import Explanation
from dhd.runs.trained import TrainedRun
from dhd.search.inputs import input_batches
from dhd.search.request import Input, is_one_input, is_row
from dhd.search.words.checks import clean_word
from dhd.search.words.encoded import KINDS
from dhd.search.words.trained import TrainedWords


@torch.inference_mode()
def explain(
    run: TrainedRun,
    trained: TrainedWords,
    clip: Input,
    pair: tuple[str, str],
    cache: FeatureCache | None,
) -> Explanation:
    if not is_one_input(clip):
        raise DhdError("explain takes one clip: a path, (path, start, end) or a row number.")
    if cache is None and is_row(clip):
        cache = run.open_footage()
    elif cache is None:
        with suppress(DhdError):  # media need no cache, which only tells the grid's size
            cache = run.open_cache()
    size = run.identity.grid if cache is None else cache.grid_size
    condition, object = map(clean_word, KINDS, pair)
    vocab = trained.extended([condition], [object], cache)
    rows = cache.with_grid() if cache is not None and is_row(clip) else None
    (features,) = next(input_batches(replace(run.identity, grid=size), run.device, [clip], rows))
    steps = features.unflatten(1, (1 + size**2, -1))
    found = responses(
        run.head,
        vocab.encoded,
        vocab.vocabulary.shape,
        steps[:, 0],
        steps[:, 1:] if size else None,
        (vocab.vocabulary.condition_ids[condition], vocab.vocabulary.object_ids[object]),
        reads_grid=bool(run.identity.grid),
    )
    regions = None
    if found.cells is not None:
        regions = dict(zip(KINDS, found.cells.unflatten(2, (size, size)).tolist(), strict=True))
    return Explanation(
        condition, object, dict(zip(KINDS, found.frames.tolist(), strict=True)), regions
    )
