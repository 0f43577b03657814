"""Judging the rows of a report or a comparison: runs, sweeps' settings and files of scores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dhd.api.run import Run
from dhd.base.errors import DhdError
from dhd.base.relocatable_path import find_place
from dhd.evaluate.benchmark import Benchmark
from dhd.evaluate.judged import Judged
from dhd.evaluate.score_file import NotScored, ScoreFile, open_score_file
from dhd.heads.registry import head_name
from dhd.runs.folder import RunFolder
from dhd.runs.own_code import STORED


class Unavailable(DhdError):
    """A model cannot be evaluated here. A report says why and goes on."""


@dataclass(frozen=True)
class Model:
    """One run on its own data, or one file of scores."""

    source: Run | ScoreFile
    benchmark: Benchmark | None = None

    def has(self, split: str) -> bool:
        judge = self.source if isinstance(self.source, ScoreFile) else self.benchmark
        return judge is not None and judge.has(split)

    def judged(self, split: str, world: str, top_k: int = 1) -> Judged:
        if isinstance(self.source, ScoreFile):
            try:
                return self.source.judged(split, world, top_k)
            except NotScored as error:
                raise Unavailable(str(error)) from error
        benchmark = self.benchmark
        assert benchmark is not None
        candidates = benchmark.listed(split) if world == "closed" else None
        judged = benchmark.world(candidates, top_k, is_open=world == "open")
        try:
            return benchmark.judged(benchmark.samples(split), judged, self.source.bias[world])
        except DhdError as error:
            raise Unavailable(str(error)) from error


@dataclass(frozen=True)
class Opener:
    """The options that opening a model takes."""

    heads: Sequence[str] = ()
    device: str | None = None
    manifest: Path | None = None
    """The labels of files of scores. A run keeps its own."""
    split: str = "test"
    """The split that a file of one split's scores is taken to hold."""

    @contextmanager
    def __call__(self, path: Path) -> Iterator[Model]:
        if path.is_file():
            with open_score_file(path, self.manifest, self.split) as scores:
                yield Model(scores)
        else:
            yield self._run(path)

    def _run(self, path: Path) -> Model:
        folder = RunFolder(path)
        if not folder.exists():
            raise Unavailable(
                f"{path} has no run.json." if path.exists() else "The run folder is gone."
            )
        description = folder.describe()
        for what in ("cache", "manifest"):
            if (place := description[what]) and find_place(place, path) is None:
                raise Unavailable(f"The {what} is no longer at {place['absolute']}.")
        named = [head_name(head) for head in self.heads]
        head = next((name for name in (STORED, description["head"]) if name in named), None)
        try:
            run = Run.load(path, head=head, device=self.device)
            return Model(run, Benchmark(run, run.head, run.open_cache(), is_own=True))
        except DhdError as error:
            raise Unavailable(str(error)) from error
