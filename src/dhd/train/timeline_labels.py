"""From a timeline's labelled rows to what its detector learns from."""

import numpy as np
import torch

from dhd.cache.reader import FeatureCache
from dhd.heads.base import Task
from dhd.heads.detector import Detector
from dhd.manifest.prompts import Prompter
from dhd.manifest.rows import Rows
from dhd.manifest.samples import Samples
from dhd.manifest.vocabulary import Vocabulary
from dhd.search.centred import centred_text
from dhd.search.words.phrases import WHOLE_SENTENCE
from dhd.train.detector import fit_detector
from dhd.train.filtered_footage import Spans


def held_out_steps(cache: FeatureCache) -> np.ndarray:
    """By step: all of a video with only val and test rows, and else just those rows."""
    timeline, splits = cache.timeline, np.array(cache.rows.split)
    assert timeline is not None
    is_other = np.isin(splits, ("val", "test"))
    videos = np.setdiff1d(cache.videos[is_other], cache.videos[splits == "train"])
    held_out = np.repeat(np.isin(np.arange(len(timeline.keys)), videos), timeline.counts)
    for first, last in zip(*cache.row_steps(np.flatnonzero(is_other)), strict=True):
        held_out[first:last] = True
    return held_out


def train_detector(
    cache: FeatureCache,
    samples: Samples,
    wrong: Rows | None,
    words: Vocabulary,
    task: Task,
    listed: np.ndarray,
) -> Detector:
    conditions, objects = words.shape
    shift = np.array([0, conditions])
    labels, against = Spans(*cache.row_steps(samples.rows)), Spans(*np.empty((2, 0), np.int64))
    if wrong is not None:
        against = Spans(*cache.relabelled(wrong).row_steps(np.arange(len(wrong))))
    seen = np.unique(samples.pairs)
    flat = np.append(seen, np.setdiff1d(np.flatnonzero(listed), seen))
    pairs = torch.from_numpy(np.stack(divmod(flat, objects), 1) + shift)
    text = torch.zeros(conditions + objects + len(pairs), task.dim)
    if task.condition_prompts is not None and task.object_prompts is not None:
        names, write = words.conditions + words.objects, Prompter(words).pair
        named = ((names[c], names[o]) for c, o in pairs.tolist())
        sentences = cache.embed_text(
            "pair", [o if c == WHOLE_SENTENCE else write(c, o) for c, o in named]
        )
        parts = task.condition_prompts, task.object_prompts, torch.from_numpy(sentences)
        text = centred_text(cache, torch.cat(parts))
    elif task.aligned:  # the user's own prompts, or embeddings
        text = torch.cat([task.condition_embeddings, task.object_embeddings])
        text = centred_text(cache, torch.cat([text, text[pairs].sum(1)]))
    is_held_out = held_out_steps(cache)
    for first, last in zip(labels.first, labels.last, strict=True):
        is_held_out[first:last] = False  # a published split may overlap its own train rows
    own = np.stack(divmod(samples.pairs, objects), 1) + shift
    return fit_detector(cache, labels, own, against, is_held_out, text, pairs, conditions)
