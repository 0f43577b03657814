"""The public `Run`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from dhd.api.keywords import with_keywords
from dhd.base.progress import log
from dhd.base.recent import Recent
from dhd.evaluate.evaluation import Evaluation, evaluate
from dhd.evaluate.options import EvalOptions
from dhd.manifest.in_memory import ManifestSource
from dhd.predict.detections import can_detect, detect_events
from dhd.predict.events import find_events
from dhd.predict.explain import explain
from dhd.predict.frame_map import frame_map
from dhd.predict.options import PredictOptions
from dhd.predict.predictor import Predictor, listed_words
from dhd.predict.results import Event, Explanation, Prediction
from dhd.predict.sources import timeline_of
from dhd.runs.trained import CacheSource, TrainedRun
from dhd.search.engine import Engine
from dhd.search.moments.lengths import training_seconds
from dhd.search.request import Input, SearchRequest, check_length
from dhd.search.results import Hits, IndexSummary
from dhd.search.words.trained import TrainedWords


class Run(TrainedRun):
    """A trained head that evaluates, predicts and searches. Get one from `dhd.fit` or `load`.

    Attributes:
        path: The run's folder.
        head: The trained `dhd.Head`.
        head_name: Its name, such as "dhd-plus".
        config: Every setting that it was trained with.
        vocabulary: Its `conditions` and `objects`, in the order of the head's scores.
        history: For each epoch, the loss, the validation metrics and the seconds.
        best_epoch: The epoch whose weights were kept.
        train_seconds: How long training took.
        validation: By world, the kept weights' metrics on the val split.
        bias: By world, what validation found best to add to the scores of unseen pairs.
    """

    @with_keywords(EvalOptions)
    def evaluate(
        self,
        *,
        cache: CacheSource | None = None,
        manifest: ManifestSource | None = None,
        predictions: bool = False,
        **options: Any,
    ) -> Evaluation:
        """Compute the field's metrics on one split.

        Args:
            cache: Another cache with the run's encoder, and its own words and splits.
            manifest: Other labels or splits for the cached clips, as `dhd.fit` takes them.
            predictions: Also give a dict for each sample in `result.predictions`, with its
                labels, its true pair's rank and its best pairs.
            **options: The flags of `dhd eval`.

        Returns:
            `seen`, `unseen`, `hm` and `auc` in percent, the other keys of `dhd eval --json`, the
                `curve`, and `to_json()`. An undefined figure is None.
        """
        if manifest is not None:  # the manifest that the run trained with is not needed
            data = self.open_cache(self.find("cache") if cache is None else cache)
            data = data.relabelled(manifest)
        else:
            data = self.open_cache(cache)
            relabelled = cache is not None and self.description["manifest"] is not None
            if relabelled and np.isin(self.train_keys, data.keys).all():
                log.warning(
                    "The run was trained with --manifest, but --cache brings the cache's own "
                    "labels and splits. To evaluate under the run's, give --manifest too."
                )
        is_own = cache is None and manifest is None
        return evaluate(self, data, EvalOptions(**options), is_own=is_own, predictions=predictions)

    def evaluate_timeline(
        self,
        *,
        split: str = "test",
        cache: CacheSource | None = None,
        manifest: ManifestSource | None = None,
    ) -> dict[str, Any]:
        """Judge the scores of `predict_timeline` at every step of a split's videos.

        Args:
            split: The split whose videos and pairs are judged.
            cache: Another timeline with the run's encoder.
            manifest: Other labels or splits for the timeline.

        Returns:
            The keys of `dhd eval --timeline --json`. `seen` and `unseen` each have the frame `map`
                and its `chance` level in percent, and the number of `pairs`.
        """
        data = self.open_cache(
            self.find("cache") if cache is None and manifest is not None else cache
        )
        return frame_map(self, data if manifest is None else data.relabelled(manifest), split)

    @with_keywords(PredictOptions)
    def predict(
        self, inputs: Iterable[Input] | Input, *, cache: CacheSource | None = None, **options: Any
    ) -> list[list[Prediction]]:
        """Name the pairs that clips show, among every condition x object.

        Args:
            inputs: One or many of: a media path, `(path, start, end)` in seconds, a cached row.
            cache: The cache that row numbers refer to. By default the run's own.
            **options: The flags of `dhd predict`. Added words are a list, or a `Path` to a file.

        Returns:
            For each input, its best pairs first, with `condition`, `object`, `score` and `seen`.
        """
        data = None if cache is None else self.open_cache(cache)
        return self._predictor.predict(PredictOptions(**options), inputs, data)

    def explain(
        self,
        clip: Input,
        *,
        condition: str | None = None,
        object: str | None = None,
        cache: CacheSource | None = None,
    ) -> Explanation:
        """Tell how strongly each frame and each region of a clip responds to a pair's two words.

        Args:
            clip: A media path, `(path, start, end)` in seconds, or a cached row.
            condition: The condition to explain. By default the predicted one.
            object: The same for the object.
            cache: The cache that a row number refers to. By default the run's own.

        Returns:
            `condition` and `object`; `frames`, with a number for each time step under each of
                those two keys; and `regions`, with (time steps, N, N) numbers likewise. That is
                None unless the cache was extracted with a grid.
        """
        if condition is None or object is None:
            ((best,),) = self.predict(
                [clip], top=1, condition=condition, object=object, cache=cache
            )
            condition, object = best.condition, best.object
        data = None if cache is None else self.open_cache(cache)
        return explain(self, self._trained_words, clip, (condition, object), data)

    @with_keywords(PredictOptions)
    def predict_timeline(
        self,
        source: CacheSource | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        length: float | None = None,
        fps: float | None = None,
        min_score: float | None = None,
        **options: Any,
    ) -> list[Event]:
        """List what happens when in long videos, leaving out the stretches where nothing fits.

        Args:
            source: A video, a folder of them, or a timeline cache. By default the run's own cache.
            where: A value, or a list of values, for manifest columns, to choose videos by.
            length: How many seconds an action typically lasts. By default a training clip's.
            fps: The steps a second at which media files are embedded. By default enough for a
                clip's frames.
            min_score: Keep the spans whose pair scores at least this. For a run that trained on a
                timeline, a score is the log of a probability.
            **options: As for `predict`.

        Returns:
            Spans with `path`, `start`, `end`, `row` and `predictions`. Those of a run that trained
                on a timeline may overlap.
        """
        check_length(length)
        seconds = length or training_seconds(self)
        for name in options.keys() & {"add_conditions", "add_objects"}:  # they are read many times
            options[name] = listed_words(options[name])
        predict = partial(self._predictor.predict, asked := PredictOptions(**options))
        predict([], cache=None)  # to refuse bad arguments before a long extraction
        with timeline_of(self, source, seconds, fps) as cache:
            if can_detect(self, asked, min_score):
                events = detect_events(self, cache, asked, where, length, min_score)
            else:
                events = find_events(self, cache, predict, where, seconds, min_score)
        return events if cache.path.exists() else [replace(event, row=None) for event in events]

    @with_keywords(SearchRequest)
    def search(
        self, text: str | None = None, *, cache: CacheSource | None = None, **options: Any
    ) -> Hits:
        """Find the cached clips that best match a sentence, a pair, one primitive or another clip.

        In a timeline the hits are moments, with times of their own, that do not overlap.

        Args:
            text: Any sentence where the cache is aligned, and else a phrase such as "open a door".
            cache: Another cache with the run's encoder. By default the run's own.
            **options: As for `Searcher.search`.

        Returns:
            The best hits first, as `Searcher.search` gives them.
        """
        return self._engine(cache).search(SearchRequest(text, **options))

    def search_many(
        self, texts: Iterable[str], *, cache: CacheSource | None = None, **options: Any
    ) -> list[Hits]:
        """Like `search` for each sentence, and quicker, since they are embedded together.

        Args:
            texts: The sentences.
            cache: Another cache with the run's encoder.
            **options: As for `search`.

        Returns:
            For each sentence, its hits.
        """
        return self._engine(cache).search_many(texts, options)

    def index(
        self,
        *,
        cache: CacheSource | None = None,
        rebuild: bool = False,
        length: float | None = None,
    ) -> IndexSummary:
        """Store an index that makes `search` fast, or add a cache's new clips to it.

        Args:
            cache: Another cache with the run's encoder. By default the run's own.
            rebuild: Start afresh.
            length: For a timeline, the `length` that searches will give.

        Returns:
            The index's `path`, `clips`, `added`, `size_bytes` and `kind`.
        """
        return self._engine(cache).update_index(rebuild=rebuild, length=length)

    @cached_property
    def _trained_words(self) -> TrainedWords:
        with torch.inference_mode():
            return TrainedWords(self)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self, self._trained_words)

    @cached_property
    def _engines(self) -> Recent[Engine]:
        return Recent(2)

    def _engine(self, source: CacheSource | None) -> Engine:
        cache = self.open_footage(source)
        return self._engines.get(cache, lambda: Engine(cache, self.device, self))
