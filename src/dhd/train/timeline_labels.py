"""From a timeline's labelled rows, and the marks of searches, to what its detector learns from."""

from dataclasses import replace

import numpy as np
import torch

from dhd.base.dictionary import lemmatizer
from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.heads.base import Task
from dhd.heads.detector import Detector
from dhd.manifest.in_memory import ManifestSource
from dhd.manifest.prompts import Prompter
from dhd.manifest.read_write import read_manifest
from dhd.manifest.rows import Rows
from dhd.manifest.samples import Samples
from dhd.manifest.vocabulary import Vocabulary, split_pairs
from dhd.search.centred import centred_text
from dhd.search.filters import ClipTable
from dhd.search.marks import read_marks
from dhd.search.words.phrases import PhraseParser
from dhd.train.detector import fit_detector
from dhd.train.filtered_footage import Spans


def with_marks(cache: FeatureCache, marks: ManifestSource) -> tuple[Rows, Rows | None]:
    """The cache's rows followed by the right marks as train rows, and the wrong marks.

    A mark's pair is its query's. One that touches a val or test row is left out.
    """
    if cache.timeline is None:
        raise DhdError(f"--marks trains on a timeline, but {cache.path} holds clips. Leave it out.")
    footage = cache.with_other_clips()
    found = read_marks(marks, ClipTable(footage, quiet=True))
    right, wrong = list[dict[str, object]](), list[dict[str, object]]()
    is_held_out, pairs = held_out_steps(cache), set(split_pairs(cache.rows, "train"))
    readings: dict[str, tuple[str, str] | None] = {}
    for mark in found:
        if not mark.query:
            raise DhdError(f"{mark.origin}: a mark needs its sentence, in a column 'query'.")
        if mark.query not in readings:
            readings[mark.query] = _pair_of(mark.query, Vocabulary.of_pairs(pairs))
            pairs.update(filter(None, [readings[mark.query]]))
        if (pair := readings[mark.query]) and not is_held_out[mark.first : mark.last].any():
            span = {"path": footage.rows.path[mark.row], "start": mark.start, "end": mark.end}
            row = span | {"condition": pair[0], "object": pair[1], "split": "train"}
            (right if mark.is_right else wrong).append(row)
    rows = cache.rows.followed_by(read_manifest(right)) if right else cache.rows
    return replace(rows, pairs={}), read_manifest(wrong) if wrong else None


def _pair_of(query: str, known: Vocabulary) -> tuple[str, str] | None:
    """Known words where the sentence has them, and else the base forms of its own."""
    condition, object, _ = PhraseParser(known).read(query)
    if not (condition and object):
        log.warning("The marks of %r are left out: it names no action with an object.", query)
        return None
    if condition not in known.condition_ids:
        verb, *rest = condition.split()
        condition = " ".join(
            [*lemmatizer().getAllLemmas(verb, "VERB").get("VERB", [verb])[:1], *rest]
        )
    log.info("The marks of %r are labels of %r and %r.", query, condition, object)
    return condition, object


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
        sentences = cache.embed_text("pair", [write(names[c], names[o]) for c, o in pairs.tolist()])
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
