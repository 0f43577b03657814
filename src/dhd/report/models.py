"""Opening the rows of a report or a comparison: runs, sweeps' settings and files of scores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dhd.api.run import Run
from dhd.base.errors import DhdError
from dhd.base.relocatable_path import find_place
from dhd.evaluate.benchmark import Benchmark
from dhd.evaluate.score_file import ScoreFile, open_score_file
from dhd.evaluate.scored_split import Unavailable
from dhd.heads.registry import head_name
from dhd.heads.source import STORED
from dhd.runs.folder import RunFolder

Model = Benchmark | ScoreFile
"""One run on its own data, or one file of scores."""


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
                yield scores
        else:
            yield self._run(path)

    def _run(self, path: Path) -> Benchmark:
        folder = RunFolder(path)
        if not folder.exists():
            raise Unavailable(
                f"{path} has no run.json." if path.exists() else "The run folder is gone."
            )
        description = folder.describe()
        if find_place(description["cache"], path) is None:
            raise Unavailable(f"The cache is no longer at {description['cache']['absolute']}.")
        named = [head_name(head) for head in self.heads]
        head = next((name for name in (STORED, description["head"]) if name in named), None)
        try:
            run = Run.load(path, head=head, device=self.device)
            return Benchmark(run, run.head, run.open_cache(), is_own=True)
        except DhdError as error:
            raise Unavailable(str(error)) from error
