"""From clips to their best pairs, over every condition x object."""

import os
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from dhd.base.errors import DhdError, some
from dhd.base.progress import log, progress
from dhd.base.recent import Recent
from dhd.cache.reader import FeatureCache
from dhd.evaluate.benchmark import Benchmark
from dhd.evaluate.feasibility import feasible_pairs
from dhd.manifest.lists import read_pairs
from dhd.metrics.bias_sweep import best_bias
from dhd.metrics.outcomes import Best
from dhd.metrics.world import check_scores
from dhd.predict import shortlist
from dhd.predict.added_words import WordSource, file_checksum, listed_words
from dhd.predict.pairs import PairRanker
from dhd.predict.results import Prediction
from dhd.runs.trained import TrainedRun
from dhd.search.index.lookup import has_faiss
from dhd.search.inputs import input_batches, is_one_input
from dhd.search.request import Input, check_top, is_row
from dhd.search.words.checks import clean_word
from dhd.search.words.encoded import EncodedVocabulary
from dhd.search.words.trained import TrainedWords

MAX_TOP = 10_000
_WORD_SCORES = (1 << 18, 1 << 23)
"""Clips times words in one pass, on the CPU and on CUDA. It bounds memory as words are added."""


class Predictor:
    """Predicts for one run, and keeps encoded words and masks between calls."""

    def __init__(self, run: TrainedRun, trained: TrainedWords) -> None:
        self._run, self._trained = run, trained
        self._rankers: Recent[PairRanker] = Recent(3)
        self._shortlisters: Recent[shortlist.Shortlister] = Recent(1)
        self._feasible: Recent[tuple[Tensor, float]] = Recent(2)

    @torch.inference_mode()
    def predict(
        self,
        inputs: Iterable[Input] | Input,
        *,
        top: int,
        condition: str | None,
        object: str | None,
        add_conditions: WordSource,
        add_objects: WordSource,
        feasibility: str | os.PathLike[str] | None,
        exact: bool,
        cache: FeatureCache | None,
    ) -> list[list[Prediction]]:
        check_top(top)
        if condition is not None and object is not None:
            raise DhdError("Fix the condition or the object, not both: the other is predicted.")
        clips: list[Input] = [inputs] if is_one_input(inputs) else list(inputs)  # type: ignore
        condition = None if condition is None else clean_word("condition", condition)
        object = None if object is None else clean_word("object", object)
        conditions, objects = self._trained.unknown_words(condition, object)
        conditions += listed_words(add_conditions)
        objects += listed_words(add_objects)
        ranker = self._ranker(conditions, objects, feasibility, cache)
        fixed, k = ranker.vocab.ids(condition, object), min(int(top), ranker.seen.numel())
        if k > MAX_TOP:
            raise DhdError(f"top is {top:,}, over the limit of {MAX_TOP:,} pairs a clip.")

        size = max(1, _WORD_SCORES[self._run.device.type == "cuda"] // sum(ranker.seen.shape))
        predictions = []
        with progress("Predicting", len(clips)) as advance:
            if cache is None and any(map(is_row, clips)):
                cache = self._run.open_footage()
            batches = input_batches(self._run.identity, self._run.device, clips, cache)
            for features in (part for batch in batches for part in batch.split(size)):
                if fixed != (None, None):
                    best = ranker.best_among(features, *ranker.vocab.word_ids(*fixed), k)
                else:
                    best = ranker.best(features, k) if exact else self._best(ranker, features, k)
                predictions += _to_predictions(ranker, best)
                advance(len(features))
        if predictions and not predictions[0] and feasibility is not None:
            raise DhdError(
                f"No pair with {condition or object!r} is feasible by {feasibility}. "
                "List one, or leave out --feasibility."
            )
        return predictions

    def _best(self, ranker: PairRanker, features: Tensor, k: int) -> Best:
        head, words = ranker.head, ranker.vocab.encoded
        is_large = ranker.vocab.has_added and ranker.seen.numel() >= shortlist.MIN_PAIRS
        if (
            not is_large
            or ranker.allowed is not None  # a mask could empty a shortlist
            or self._trained.has_factors
            or (vectors := head.clip_vectors(features, words)) is None
            or not has_faiss()
        ):
            return ranker.best(features, k)
        check_scores(vectors.abs())
        shortlister = self._shortlisters.get(
            ranker, lambda: shortlist.Shortlister(ranker, self._ranker((), (), None, None))
        )
        return shortlister.best(features, vectors, k)

    def _ranker(
        self,
        conditions: tuple[str, ...],
        objects: tuple[str, ...],
        feasibility: str | os.PathLike[str] | None,
        cache: FeatureCache | None,
    ) -> PairRanker:
        run = self._run
        version = None if feasibility is None else (str(feasibility), file_checksum(feasibility))

        def make() -> PairRanker:
            vocab = self._trained.extended(
                [clean_word("added condition", word) for word in conditions],
                [clean_word("added object", word) for word in objects],
                cache,
            )
            if feasibility is None:
                return PairRanker(run.head, vocab, None, run.bias["open"])
            if vocab.has_added and feasibility != "compcos":
                return PairRanker(run.head, vocab, *_mask_from_file(run, vocab, Path(feasibility)))
            mask, bias = self._feasible.get(version, lambda: _feasible(run, feasibility))
            # CompCos's score needs training pairs, so it masks no pair with an added word.
            allowed = mask.new_ones(vocab.vocabulary.shape)
            allowed[: mask.shape[0], : mask.shape[1]] = mask
            return PairRanker(run.head, vocab, allowed, bias)

        return self._rankers.get((conditions, objects, version), make)


def _feasible(run: TrainedRun, source: str | os.PathLike[str]) -> tuple[Tensor, float]:
    """The mask and the bias that `dhd eval --world open --feasibility` uses."""
    return feasible_pairs(_benchmark(run), source)[0]


def _mask_from_file(run: TrainedRun, vocab: EncodedVocabulary, path: Path) -> tuple[Tensor, float]:
    """The mask and bias for a list of pairs with added words, which evaluation does not know."""
    pairs, vocabulary = read_pairs(path), vocab.vocabulary
    conditions, objects = vocabulary.condition_ids, vocabulary.object_ids
    unknown = [f"{c} {o}" for c, o in pairs if c not in conditions or o not in objects]
    if len(unknown) == len(pairs):
        raise DhdError(
            f"{path} lists no pair of known or added words, only {some(unknown)}. Check the "
            "spelling, and that the condition comes first."
        )
    if unknown:
        log.warning("%s has pairs with words neither known nor added: %s.", path, some(unknown))
    benchmark = _benchmark(run)
    allowed = torch.from_numpy(vocabulary.mask(pairs)).to(run.device)
    allowed[: vocab.base[0], : vocab.base[1]] |= run.head.seen
    if not benchmark.has("val"):
        return allowed, run.bias["open"]
    world = benchmark.world(benchmark.mask(set(pairs)) | benchmark.seen, is_open=True)
    (validation,) = benchmark.judge([world], benchmark.samples("val"))
    return allowed, best_bias(validation)


def _benchmark(run: TrainedRun) -> Benchmark:
    try:
        cache = run.open_cache()
    except DhdError as error:
        raise DhdError(
            f"--feasibility is calibrated on the val split, and the cache of {run.path} has moved "
            "or changed. Put it back, or leave out --feasibility."
        ) from error
    return Benchmark(run, run.head, cache, is_own=True)


def _to_predictions(ranker: PairRanker, best: Best) -> list[list[Prediction]]:
    conditions, objects = ranker.vocab.sides
    seen = ranker.seen.flatten()[best.pairs]
    return [
        [
            Prediction(
                conditions[pair // len(objects)], objects[pair % len(objects)], score, is_seen
            )
            for score, pair, is_seen in zip(*of_clip, strict=True)
            if pair >= 0
        ]
        for of_clip in zip(best.scores.tolist(), best.pairs.tolist(), seen.tolist(), strict=True)
    ]
