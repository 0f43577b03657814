"""The marks that a server keeps, and the request that a query comes to with them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from dhd.base.errors import DhdError
from dhd.base.locks import file_version
from dhd.base.recent import Recent
from dhd.manifest.label_history import LabelHistory
from dhd.manifest.mark_file import (
    Verdict,
    dismiss_lost_marks,
    lost_marks,
    queries_of,
    query_name,
    read_marks_table,
    save_marks,
)
from dhd.search.inputs import row_location
from dhd.search.marks import read_marks
from dhd.search.request import SearchRequest, several
from dhd.search.results import Place, time_span
from dhd.serve.footage import Footage


class Marks:
    """Those of queries without words have a file of their own, since training cannot use them."""

    def __init__(self, labels: Path) -> None:
        stem = labels.stem.removesuffix("-labels")
        self.file = labels.with_name(f"{stem}-marks.csv")
        self.file_of_examples = labels.with_name(f"{stem}-example-marks.csv")
        self._counts: Recent[Counter[str]] = Recent(2)
        self._marks: Recent[dict[Place, bool]] = Recent(8)
        self._lost: Recent[int] = Recent(2)

    def count(self) -> int:
        """Of those that training can use."""
        return self._by_query(self.file).total()

    def lost(self) -> int:
        """How many that were saved here the files now lack."""

        def count(file: Path) -> int:
            key = file, _version(file), _version(LabelHistory(file.resolve()).path)
            try:
                return self._lost.get(key, lambda: sum(map(len, lost_marks(file).values())))
            except (DhdError, OSError):  # a search or a save will say what is wrong
                return 0

        return count(self.file) + count(self.file_of_examples)

    def restore(self) -> None:
        for file in (self.file, self.file_of_examples):
            for query, verdicts in lost_marks(file).items():
                save_marks(file, query, verdicts)

    def dismiss(self) -> None:
        for file in filter(lost_marks, (self.file, self.file_of_examples)):
            dismiss_lost_marks(file)

    def of(self, footage: Footage, request: SearchRequest) -> dict[Place, bool]:
        """Whether each marked place is right, the oldest first."""
        file, name = self._home(footage, request)

        def read() -> dict[Place, bool]:
            if not {"", query_name(name)} & self._by_query(file).keys():
                return {}
            marks = read_marks(file, footage.clips, name)
            return {mark.place(footage.cache): mark.is_right for mark in marks}

        return self._marks.get((footage.version, file, _version(file), name), read)

    def applied(self, footage: Footage, request: SearchRequest) -> SearchRequest:
        marks = self.of(footage, request).items()
        rows = [
            {"path": path, "start": start, "end": end, "relevant": int(is_right)}
            for (path, start, end, _), is_right in marks
        ]
        return replace(request, marks=rows)

    def save(
        self, footage: Footage, request: SearchRequest, verdicts: list[Verdict]
    ) -> list[bool | None]:
        """Returns what each was before."""
        before = {place[:3]: is_right for place, is_right in self.of(footage, request).items()}
        file, name = self._home(footage, request)
        if file == self.file and footage.cache.timeline is not None:
            footage.labels.create()  # so that training on the marks keeps the footage's labels
        save_marks(file, name, verdicts)
        return [before.get(verdict[:3]) for verdict in verdicts]

    def _home(self, footage: Footage, request: SearchRequest) -> tuple[Path, str]:
        """The file, and the query's name in it."""
        if request.words.strip():
            return self.file, " ".join(request.words.split())
        names = [Path(str(like)).name for like in several(request.like)]
        for row in several(request.like_row):
            path, start, end = footage.path(row), *row_location(footage.cache, row)[1:3]
            span = (request.start, request.end) if request.is_cut else (start, end)
            names.append(f"{path} {time_span(*span)}".strip())
        if not names:
            raise DhdError("Marks belong to a query. Give words or an example.")
        return self.file_of_examples, f"like {' and '.join(sorted(names))}"

    def _by_query(self, file: Path) -> Counter[str]:
        key = file, _version(file)
        return self._counts.get(key, lambda: Counter(queries_of(read_marks_table(file))))


def _version(file: Path) -> object:
    return file_version(file), file.exists() and file.stat().st_size
