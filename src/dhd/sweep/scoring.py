"""The test split, read once and scored for every run of a sweep."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from dhd.base.memory import memory_limit
from dhd.evaluate.benchmark import Benchmark
from dhd.manifest.samples import Samples
from dhd.metrics.bias_sweep import compute_metrics
from dhd.metrics.world import compute_outcomes
from dhd.runs.batches import inference_batch_size, load_features, row_bytes
from dhd.runs.trained import TrainedRun
from dhd.train.data import TrainingData


class HeldOutScorer:
    """Evaluates runs on the test split, whose features stay in memory if they fit."""

    def __init__(self, data: TrainingData) -> None:
        self._data = data
        self._features: dict[tuple[int, bytes], Tensor] = {}  # by their grid's size and their rows

    def score(self, run: TrainedRun) -> dict[str, dict[str, Any]] | None:
        """By world, what `dhd eval` gives by default. None where there are no test rows."""
        if not len(self._data.test):
            return None
        cache = self._data.cache.with_grid(bool(run.identity.grid))
        benchmark = Benchmark(run, run.head, cache, is_own=True)
        samples = benchmark.samples("test")
        pairs = torch.from_numpy(samples.pairs).to(run.device)
        scores = {}
        for name, candidates in (("closed", benchmark.listed("test")), ("open", None)):
            world = benchmark.world(candidates, is_open=candidates is None)
            batches = self._batches(run, benchmark, samples)
            (outcomes,) = compute_outcomes(run.head, benchmark.lexicon, [world], batches, pairs)
            scores[name] = compute_metrics(outcomes, world.shape[1], "standard").to_json()
        return scores

    def _batches(self, run: TrainedRun, benchmark: Benchmark, samples: Samples) -> Iterable[Tensor]:
        data, cache, key = self._data, benchmark.cache, (run.identity.grid, samples.rows.tobytes())
        rows = len(data.train) + len(data.val) + len(data.test)
        if rows * row_bytes(cache) > memory_limit() // 2 or run.config["memory_gb"]:
            return benchmark.batches(samples)
        if key not in self._features:  # in host memory, which leaves a GPU's to training
            self._features[key] = load_features(cache, samples.rows, torch.device("cpu"))
        parts = self._features[key].split(inference_batch_size(cache, run.device))
        return (part.to(run.device).float() for part in parts)
