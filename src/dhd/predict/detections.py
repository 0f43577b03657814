"""What happens when, by the detector of a run that trained on a timeline. Spans may overlap."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from dhd.base.checkpoints import checkpoint
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.heads.detector import Detector
from dhd.predict.options import PredictOptions
from dhd.predict.results import Event, Prediction
from dhd.runs.trained import TrainedRun
from dhd.search.filters import ClipTable
from dhd.search.moments.boundaries import REACH, best_span
from dhd.search.request import Filter
from dhd.search.step_scores import StepScores
from dhd.search.words.checks import clean_pair

_RIVAL, _RIVAL_SHARE = 1.5, 0.4  # the lead that explains a like pair: in logits, and of its own
_NEARLY_BEST = 1  # in logits: an improbable pair counts only where it is as good as any


class _Found(NamedTuple):
    logit: float
    first: int
    last: int
    pair: tuple[int, int]
    ranking: list[tuple[tuple[int, int], float]]
    """Its own pair, and then the next best in that window, with their logits."""


def can_detect(run: TrainedRun, options: PredictOptions, min_score: float | None) -> bool:
    """New words, feasibility and naming every stretch are for the head."""
    words = clean_pair(options.condition, options.object)
    known = run.vocabulary.condition_ids, run.vocabulary.object_ids
    is_new = any(word and word not in ids for word, ids in zip(words, known, strict=True))
    is_for_head = is_new or options.add_conditions or options.add_objects or options.feasibility
    return run.detector is not None and not is_for_head and min_score != -math.inf


@torch.inference_mode()
def detect_events(
    run: TrainedRun,
    cache: FeatureCache,
    options: PredictOptions,
    where: Filter | None,
    seconds: float | None,
    min_score: float | None,
) -> list[Event]:
    """In the order of the rows, and then of time."""
    detector, timeline, clips = run.detector, cache.timeline, ClipTable(cache)
    assert detector is not None and timeline is not None
    threshold = float(detector.threshold)
    if min_score is not None:
        threshold = min_score - math.log(-math.expm1(min(min_score, -1e-300)))
    chosen, scorer = clips.select(where), StepScores(detector, clips, seconds)
    sides, events = (run.vocabulary.conditions, run.vocabulary.objects), []
    fixed = zip(clean_pair(options.condition, options.object), sides, strict=True)
    is_open = torch.tensor([asked in (None, word) for asked, side in fixed for word in side])
    words = sides[0] + sides[1]
    for video in np.flatnonzero(chosen.rows >= 0).tolist():
        row, found = int(chosen.rows[video]), list[_Found]()
        for steps, scores in scorer.parts(scorer.steps_of(video)):
            pairs = _contenders(detector, scores, is_open, len(sides[0]))
            logits = detector.logits(scores, pairs)
            is_seen = torch.tensor([detector.is_seen((c, o)) for c, o in pairs.tolist()])
            for part in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps) > 1) + 1):
                stretch = cache, int(steps[part[0]]), logits[part], pairs, is_seen
                found += _spans(*stretch, threshold, scorer.length, int(options.top))
        for span in _joined(found):
            answers = [
                Prediction(
                    words[c], words[o], -float(np.logaddexp(0, -logit)), detector.is_seen((c, o))
                )
                for (c, o), logit in span.ranking
            ]
            times = timeline.times(video, span.first, span.last)
            events.append(Event(cache.rows.path[row], *times, row, answers))
    if not events:
        log.info("Nothing fits anywhere. --min-score=-inf lists the best pair for every stretch.")
    return sorted(events, key=lambda event: (event.row, event.start or 0))


def _contenders(detector: Detector, scores: Tensor, is_open: Tensor, conditions: int) -> Tensor:
    """(Q, 2) the seen pairs, and those of the words that lead at any step."""
    words = scores[:, : len(is_open)].masked_fill(~is_open, -math.inf)
    c, o = (
        side.topk(min(2, side.shape[1])).indices for side in words.tensor_split([conditions], 1)
    )
    leading = torch.stack(torch.broadcast_tensors(c[:, :, None], o[:, None] + conditions), -1)
    pairs = torch.cat([detector.seen_pairs, leading.view(-1, 2)]).unique(dim=0)
    return pairs[is_open[pairs].all(1)]


def _spans(
    cache: FeatureCache,
    start: int,
    logits: Tensor,
    pairs: Tensor,
    is_seen: Tensor,
    threshold: float,
    length: int,
    top: int,
) -> Iterator[_Found]:
    """Each pair's moments, found as a search finds them, in the steps from `start` on."""
    size, names = min(length, len(logits)), list(map(tuple, pairs.tolist()))
    means = logits.unfold(0, size, 1).mean(2)
    is_strong = means >= (means.amax(1, True) - _NEARLY_BEST).clamp(max=0).clamp(min=threshold)
    is_strong &= ~_are_echoes(means.masked_fill(~is_strong, -math.inf), pairs, is_seen, length)
    if not is_strong.any():
        return
    features = cache.read_steps(start + np.arange(len(logits))).astype(np.float32)
    for column in is_strong.any(0).nonzero()[:, 0].tolist():
        is_used, own = np.zeros(len(logits), bool), logits[:, column].numpy()
        windows = is_strong[:, column].nonzero()[:, 0]
        for window in windows[means[windows, column].argsort(descending=True)].tolist():
            if is_used[window : window + size].any():
                continue
            checkpoint()
            low, high = max(window - REACH * length, 0), window + size + REACH * length
            around = window - low, window + size - low
            span = low + np.array(best_span(own[low:high], features[low:high], around, length))
            is_used[min(window, span[0]) : max(window + size, span[1])] = True
            here = means[window]
            others = here.masked_fill(here >= here[column], -math.inf).topk(min(top, len(here)))
            ranked = [column, *others.indices[others.values > -math.inf].tolist()][:top]
            ranking = [(names[i], float(here[i])) for i in ranked]
            first, last = (start + span).tolist()
            yield _Found(ranking[0][1], first, last, names[column], ranking)


def _joined(found: list[_Found]) -> list[_Found]:
    """One pair's spans that touch, as at the seam of two parts of a long video, become one."""
    spans: list[_Found] = []
    for span in sorted(found, key=lambda span: (span.pair, span.first)):
        if spans and spans[-1].pair == span.pair and spans[-1].last >= span.first:
            spans[-1] = max(spans[-1], span)._replace(
                first=spans[-1].first, last=max(span.last, spans[-1].last)
            )
        else:
            spans.append(span)
    return spans


def _are_echoes(logits: Tensor, pairs: Tensor, is_seen: Tensor, length: int) -> Tensor:
    """(n, Q) where a pair only echoes a better one nearby: "open door" also raises "close door"."""
    logits = logits - _RIVAL * ~is_seen
    by_word = logits.new_full((len(logits), int(pairs.max()) + 1), -math.inf)
    for side in pairs.T:
        by_word.scatter_reduce_(1, side.expand_as(logits), logits, "amax")
    best = max_pool1d(by_word.T, 2 * (reach := length // 2) + 1, 1, reach).T[:, pairs].amax(2)
    return best - logits > is_seen * (_RIVAL_SHARE * best).clamp_min(_RIVAL)
