"""From clips to their best pairs, over every condition x object."""

import os
import zlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.base.progress import progress
from dhd.base.recent import Recent
from dhd.cache.reader import FeatureCache
from dhd.evaluate.benchmark import Benchmark
from dhd.evaluate.feasibility import feasible_pairs
from dhd.manifest.lists import read_words
from dhd.metrics.outcomes import Best
from dhd.metrics.world import check_scores
from dhd.predict import shortlist
from dhd.predict.options import PredictOptions, WordSource
from dhd.predict.pairs import PairRanker
from dhd.predict.results import Prediction
from dhd.runs.trained import TrainedRun
from dhd.search.index.lookup import has_faiss
from dhd.search.inputs import input_batches
from dhd.search.request import Input, is_one_input, is_row
from dhd.search.words.checks import clean_pair, clean_word, is_file_name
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
        self, options: PredictOptions, inputs: Iterable[Input] | Input, cache: FeatureCache | None
    ) -> list[list[Prediction]]:
        clips: list[Input] = [inputs] if is_one_input(inputs) else list(inputs)  # type: ignore
        condition, object = clean_pair(options.condition, options.object)
        conditions, objects = self._trained.unknown_words(condition, object)
        conditions += listed_words(options.add_conditions)
        objects += listed_words(options.add_objects)
        ranker = self._ranker(conditions, objects, feasibility := options.feasibility, cache)
        fixed, k = ranker.vocab.ids(condition, object), min(int(options.top), ranker.seen.numel())
        if k > MAX_TOP:
            raise DhdError(f"top is {options.top:,}, over the limit of {MAX_TOP:,} pairs a clip.")

        size = max(1, _WORD_SCORES[self._run.device.type == "cuda"] // sum(ranker.seen.shape))
        predictions = []
        with progress("Predicting", len(clips)) as advance:
            if cache is None and any(map(is_row, clips)):
                cache = self._run.open_footage()
            batches = input_batches(self._run.identity, self._run.device, clips, cache)
            for features in (part for batch in batches for part in batch.split(size)):
                if fixed != (None, None):
                    best = ranker.best_among(features, *ranker.vocab.word_ids(*fixed), k)
                elif options.exact:
                    best = ranker.best(features, k)
                else:
                    best = self._best(ranker, features, k)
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
        version = None if feasibility is None else (str(feasibility), _checksum(feasibility))

        def make() -> PairRanker:
            vocab = self._trained.extended(
                [clean_word("added condition", word) for word in conditions],
                [clean_word("added object", word) for word in objects],
                cache,
            )
            if feasibility is None:
                return PairRanker(run.head, vocab, None, run.bias["open"])
            if vocab.has_added and feasibility != "compcos":
                mask_and_bias, _ = feasible_pairs(_benchmark(run), feasibility, vocab.vocabulary)
                return PairRanker(run.head, vocab, *mask_and_bias)
            mask, bias = self._feasible.get(
                version, lambda: feasible_pairs(_benchmark(run), feasibility)[0]
            )
            # CompCos's score needs training pairs, so it masks no pair with an added word.
            allowed = mask.new_ones(vocab.vocabulary.shape)
            allowed[: mask.shape[0], : mask.shape[1]] = mask
            return PairRanker(run.head, vocab, allowed, bias)

        return self._rankers.get((conditions, objects, version), make)


def listed_words(source: WordSource) -> tuple[str, ...]:
    if isinstance(source, os.PathLike):
        return _file_words(Path(source), _checksum(source))
    words = (source,) if isinstance(source, str) else tuple(source)
    if words and isinstance(words[0], str) and is_file_name(words[0]):
        raise DhdError(
            f"{words[0]!r} is a file, not a word. To add the words in it, use --add-conditions "
            "or --add-objects or, in Python, a pathlib.Path."
        )
    return words


def _checksum(path: str | os.PathLike[str]) -> int | None:
    """To key cached results by a file's content."""
    return zlib.crc32(Path(path).read_bytes()) if Path(path).is_file() else None


@lru_cache(maxsize=2)
def _file_words(path: Path, _version: int | None) -> tuple[str, ...]:
    return tuple(read_words(path))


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
