"""The footage, the models and the labels that one server holds, and the threads that use them."""

import copy
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path

from dhd.api.run import Run
from dhd.base.device import choose_device
from dhd.base.errors import DhdError
from dhd.base.locks import file_version
from dhd.base.recent import Recent
from dhd.base.relocatable_path import find_place
from dhd.cache.layout import HEADER, last_change
from dhd.cache.reader import FeatureCache
from dhd.manifest.label_file import ConflictError
from dhd.manifest.read_write import STORED_MANIFEST
from dhd.runs.folder import DESCRIPTION, RunFolder, check_free
from dhd.search.engine import Engine
from dhd.search.request import SearchRequest
from dhd.serve.footage import Footage, NotFoundError
from dhd.serve.job import Job
from dhd.serve.lanes import Lanes
from dhd.serve.marking import Marks
from dhd.serve.parameters import ModelName, PageQuery, SearchQuery
from dhd.serve.pictures import Pictures

_DEFAULT_HEAD = "dhd-plus"
_CLIPS_WORTH_AN_INDEX = 10_000


class _PerThread(threading.local):
    """Runs and engines keep state between calls, so each thread has its own."""

    def __init__(self) -> None:
        self.runs: Recent[Run] = Recent(2)
        self.engines: Recent[Engine] = Recent(2)


def _another(run: Run) -> Run:
    """It shares the weights and the caches, which are only read."""
    other = copy.copy(run)
    for name in list(vars(other)):
        if isinstance(getattr(Run, name, None), cached_property):
            delattr(other, name)
    return other


class WatchedRun:
    """The last finished run in a folder. It goes on answering while the next one trains."""

    def __init__(self, path: Path, load: Callable[[Path], Run]) -> None:
        self.path, self._load = path, load
        self.run: Run | None = None
        self.finished_at = 0
        self._is_unfinished, self.problem = False, ""
        self._version: tuple[int, int] | None = None

    @property
    def is_training(self) -> bool:
        return self._is_unfinished or RunFolder(self.path).successor.exists()

    def refresh(self) -> None:
        if (version := file_version(self.path / DESCRIPTION)) == self._version:
            return
        self._version, self._is_unfinished, self.problem = version, False, ""
        try:
            if version is None:
                self.run = None
            elif RunFolder(self.path).describe()["result"] is None:
                self._is_unfinished = True
            else:
                self.run, self.finished_at = self._load(self.path), version[1]
        except DhdError as error:
            self.problem = str(error)

    def predates(self, file: Path) -> bool:
        """Whether the file was saved after the run's training began."""
        if self.run is None or (version := file_version(file)) is None:
            return False
        return version[1] > self.finished_at - self.run.train_seconds * 1e9


class Workspace:
    """Any thread may use it."""

    def __init__(
        self,
        source: Path,
        *,
        cache: Path | None = None,
        labels: Path | None = None,
        head: str | None = None,
        device: str | None = None,
    ) -> None:
        self.source, self.other, self._head, self._device = source, cache, head, device
        self.lanes, self._own, self._refreshing = Lanes(), _PerThread(), threading.Lock()
        self._given = None if (source / HEADER).is_file() else self._load(source)
        self._opened: tuple[object, FeatureCache] | None = None
        opened = self._open_cache()
        self.cache_path = opened.path.resolve()
        self.labels_path = labels or self.cache_path.with_name(f"{self.cache_path.name}-labels.csv")
        if self.labels_path.name == STORED_MANIFEST:
            raise DhdError(f"{labels} is a run's own file. Copy it, and give the copy to --labels.")
        self.footage = Footage(opened, self.labels_path)
        self.marks, self.pictures = Marks(self.labels_path), Pictures()
        self.job: Job | None = None
        self._source_version = file_version(source / DESCRIPTION)
        self.retrained = WatchedRun(self._free_run_folder(), self._load_retrained)
        self.refresh()

    def refresh(self) -> None:
        """Follow the cache as it grows, and the runs as they are trained again."""
        with self._refreshing:
            version = file_version(self.source / DESCRIPTION)
            if self._given is not None and version != self._source_version:
                self._source_version = version
                with suppress(DhdError):  # it is still training
                    self._given = self._load(self.source)
            if (cache := self._open_cache()) is not self.footage.cache:
                self.footage = Footage(cache, self.labels_path)
            self.retrained.refresh()

    def available(self) -> dict[ModelName, Run | None]:
        """None is the bare cache. The default, which is the one trained last, comes first."""
        given = self._given
        if (run := self.retrained.run) is None or run.home == self.source.resolve():
            return {"given": given}
        if self._source_version and self._source_version[1] > self.retrained.finished_at:
            return {"given": given, "retrained": run}
        return {"retrained": run, "given": given}

    def model(self, name: ModelName | None) -> Run | None:
        self.refresh()
        models = self.available()
        if name is not None and name not in models:
            raise NotFoundError(
                f"No run is trained on {self.labels_path} yet. Press Train on the Labels page."
            )
        run = models[name or next(iter(models))]
        return run and self._own.runs.get(run, lambda: _another(run))

    def engine(self, name: ModelName | None) -> Engine:
        run, cache = self.model(name), self.footage.cache
        view, device = (
            (cache, choose_device(self._device))
            if run is None
            else (run.open_cache(cache), run.device)
        )
        return self._own.engines.get((run, view), lambda: Engine(view, device, run))

    def request(self, query: SearchQuery) -> SearchRequest:
        """With the page's pictures, and the saved marks if the query asks for them."""
        request = query.request()
        if isinstance(query, PageQuery):
            like, unlike = (
                list(map(self.pictures.path, n)) for n in (query.picture, query.not_picture)
            )
            request = replace(request, like=like, unlike=unlike)
        if query.with_marks and (request.words.strip() or request.examples):
            return self.marks.applied(self.footage, request)
        return request

    def run(self, name: ModelName | None) -> Run:
        if (model := self.model(name)) is None:
            raise DhdError(
                f"Prediction needs a trained run, but {self.source} is a cache. "
                "Label some clips and train, or serve a run."
            )
        return model

    def is_own_cache(self, run: Run) -> bool:
        """Whether the footage is what `run` takes when it is given no other cache."""
        return self._given is not None and run.head is self._given.head and self.other is None

    def training_files(self) -> dict[str, Path]:
        """By `fit`'s keyword. Only a timeline can be trained on marks."""
        cache, files = self.footage.cache, {}
        if cache.timeline is not None and self.marks.count():
            files["marks"] = self.marks.file.resolve()
        with self.footage.labels.reading() as labelled:
            has_labels = bool(labelled.by_id) or any(cache.rows.condition)
        return ({"manifest": self.labels_path.resolve()} if has_labels or not files else {}) | files

    def commands(self) -> list[list[str]]:
        """dhd's arguments to train on the labels and marks. They run in any folder."""
        cache, output = self.cache_path, self.retrained.path
        head = _DEFAULT_HEAD if self._given is None else self._head or self._given.head_name
        head = _DEFAULT_HEAD if head == "zero-shot" else head  # which would learn nothing
        files = [
            word for name, file in self.training_files().items() for word in (f"--{name}", file)
        ]
        commands = [["train", cache, *files, "-o", output, "--head", head, "--overwrite"]]
        timeline = self.footage.cache.timeline
        if (len(self.footage.cache) if timeline is None else len(timeline)) > _CLIPS_WORTH_AN_INDEX:
            commands.append(["index", output, *(["--head", head] if ":" in head else [])])
        device = ["--device", self._device] if self._device else []
        return [list(map(str, command + device)) for command in commands]

    def train(self) -> None:
        if self.job is not None and self.job.state == "running":
            raise ConflictError("Training is under way already.")
        self.job = Job(self.commands())

    def cancel_training(self) -> None:
        if self.job is not None:
            self.job.cancel()

    def close(self) -> None:
        self.cancel_training()
        self.pictures.close()

    def warm_up(self) -> None:
        """Pay now for the index, the dictionary or the text encoder that a first search needs."""
        self.lanes.searches.call(self._warm_up)

    def _warm_up(self) -> None:
        engine, text = self.engine(None), "a person"
        if engine.run is not None:
            words = engine.run.vocabulary
            text = f"{words.conditions[0]} {words.objects[0]}s"
        with suppress(DhdError):  # a request will get the message
            self.footage.labels.lost()
        self.footage.caption("")
        with suppress(DhdError):
            engine.search(SearchRequest(text, top=1))

    def _open_cache(self) -> FeatureCache:
        if self._given is not None:
            return self._given.open_footage(self.other)
        now = last_change(self.source)
        if self._opened is None or now not in (self._opened[0], None):
            self._opened = now, FeatureCache(self.source)
        return self._opened[1]

    def _load(self, path: Path) -> Run:
        return Run.load(path, head=self._head, device=self._device)

    def _load_retrained(self, path: Path) -> Run:
        run = self._load(path)
        run.open_cache(self.footage.cache)  # refuses other features
        return run

    def _free_run_folder(self) -> Path:
        """Beside the labels, and never a folder whose content `--overwrite` should not replace."""
        labels = self.labels_path.resolve()
        for number in count(1):
            path = labels.with_name(f"{labels.stem}-run" + f"-{number}" * (number > 1))
            with suppress(DhdError):
                check_free(path, "run")
                if not (folder := RunFolder(path)).exists():
                    break
                if self._is_trained_here(folder):
                    break
        return path

    def _is_trained_here(self, folder: RunFolder) -> bool:
        """A run that was given marks has its own copy of the labels."""
        stored = folder.describe()
        manifest, cache = (
            stored[n] and find_place(stored[n], folder.path) for n in ("manifest", "cache")
        )
        has_marks = manifest == folder.path / STORED_MANIFEST and self.marks.file.exists()
        return manifest == self.labels_path.resolve() or (has_marks and cache == self.cache_path)
