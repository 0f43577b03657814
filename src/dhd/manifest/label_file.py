"""A manifest that is saved label by label, while other processes and spreadsheets edit it too."""

import glob
import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from dhd.base.errors import DhdError
from dhd.base.files import PARTIAL_SUFFIX, replacing
from dhd.base.locks import file_lock
from dhd.manifest.label_history import LabelHistory, Step
from dhd.manifest.label_splits import with_splits
from dhd.manifest.labels import Entry, Label, LabelledTable, labels_of, new_id
from dhd.manifest.read_write import local_rows, read_manifest_table
from dhd.manifest.row_patches import CsvContent, finish_patches, read_patched
from dhd.manifest.rows import Rows
from dhd.manifest.table import csv_bytes


class ConflictError(DhdError):
    """Someone else has changed what a change was based on."""


class Change(NamedTuple):
    """A new label or, with an `id`, a new state of one. Without words it removes that one."""

    label: Label
    version: str = ""
    """That of the label with this id, as the sender last saw it."""
    drops_row: bool = False
    """Whether a removal also takes the row's split and its other cells."""


class Saved(NamedTuple):
    """What a save did."""

    name: str | None
    """To undo it by. None if the file said so already."""
    steps: list[Step]


class Lost(NamedTuple):
    """A label as it was saved (without words, if it was removed), and the file's in its place."""

    saved: Label
    now: Label | None


class _Wanted(NamedTuple):
    label: Label
    cells: dict[str, str] | None
    """For a row that has to be added. None drops the row."""


class LabelFile:
    """Until the file exists, it stands for the labels of `rows`, which the first save copies.

    Saves take turns under a lock, and each is first added to the file's history. A small file is
    then replaced in one step, and a large one is patched. `match` gives the file's clips the paths
    and times that callers know them by. `given` came with the footage; by default, `rows`.
    """

    def __init__(
        self,
        path: Path,
        rows: Rows,
        match: Callable[[Rows], Rows] = lambda rows: rows,
        given: Rows | None = None,
    ) -> None:
        if path.suffix.lower() not in (".csv", ".tsv"):
            raise DhdError(
                f"Labels cannot be saved to {path}. Give a .csv or .tsv file; a spreadsheet "
                "saves one as 'CSV UTF-8'."
            )
        self.path, self._rows, self._match, self._given = path, rows, match, given or rows
        self._target = path.resolve()  # a link stays one
        self._history, self._lock = LabelHistory(self._target), threading.RLock()
        self._version: object = None
        self._parsed: tuple[LabelledTable, CsvContent] | DhdError | None = None
        self._behind: set[str] = set()
        """The labels whose last save the file did not have when it was read."""

    def version(self) -> tuple[object, object]:
        """It changes with the file and with its history."""
        return _stamp(self._target), _stamp(self._history.path)

    @contextmanager
    def reading(self) -> Iterator[LabelledTable]:
        with self._lock:
            if self._parsed is None or self._version != self.version():
                with ExitStack() as held:
                    with suppress(DhdError):  # in a folder that is only to be read
                        if self._history.path.exists():
                            held.enter_context(locked(self._target))
                    self._read()
            yield self._state[0]

    def lost(self) -> list[Lost]:
        """What was saved here and is not in the file, as when an old copy was saved over it."""
        with self.reading() as labelled:
            found = []
            for name in sorted(self._behind):
                saved, entry = self._history.latest[name].after, labelled.by_id.get(name)
                if _version(entry) != saved.version and not _twin(labelled, saved):
                    there = [entry] if entry else labelled.at(saved)
                    found.append(Lost(saved, next((e.label for e in there if e.label.pair), None)))
            return found

    def create(self) -> None:
        """Write the labels that it stands for, if there are any and the file is not there."""
        if not self._target.exists():
            with self._saving() as labelled:
                if labelled.by_id and not self._target.exists():
                    self._write([])

    def save(self, changes: Sequence[Change]) -> Saved:
        """Make all changes or none."""
        with self._saving() as labelled:
            now = datetime.now().isoformat(" ", "seconds")
            labels = [_identified(labelled, change) for change in changes]
            if len({label.id for label in labels}) < len(labels):
                raise DhdError("A label is changed twice. Give each one once.")
            if all(_is_saved_already(labelled, one) and self._is_recorded(one) for one in labels):
                kept = (labelled.by_id[label.id].label for label in labels)
                return Saved(None, [Step(label, label, {}) for label in kept])
            labels = [label._replace(labelled_at=now if label.pair else "") for label in labels]
            wanted = zip(with_splits(labelled, labels), changes, strict=True)
            return self._write([_Wanted(label, None if c.drops_row else {}) for label, c in wanted])

    def undo(self, name: str) -> Saved:
        with self._saving() as labelled:
            if (steps := self._history.saves.get(name)) is None:
                raise ConflictError(f"{self._history.path} has no record of that change.")
            for step in steps:
                _check_version(labelled.by_id.get(step.after.id), step.after.version)
            return self._write([_Wanted(step.before, step.cells) for step in steps])

    def restore(self, ids: Collection[str]) -> Saved:
        """Save lost labels again."""
        with self._saving():
            lost = {saved.claim: saved for saved, _ in self.lost() if saved.id in ids}.values()
            if not lost:
                raise ConflictError("Those labels were restored or dismissed elsewhere.")
            return self._write([_Wanted(one, self._history.latest[one.id].cells) for one in lost])

    def dismiss(self, ids: Collection[str]) -> None:
        """Stop offering lost labels."""
        with self._saving():
            self._history.dismiss(sorted(self._behind.intersection(ids)))
            self._behind.difference_update(ids)
            self._version = self._version[0], self.version()[1]  # type: ignore[index]

    @property
    def _state(self) -> tuple[LabelledTable, CsvContent]:
        if not isinstance(self._parsed, tuple):
            raise DhdError(str(self._parsed))
        return self._parsed

    @contextmanager
    def _saving(self) -> Iterator[LabelledTable]:
        with self._lock, locked(self._target):
            is_known = isinstance(self._parsed, tuple) and self._version == self.version()
            # A file's time of change can miss an edit, which matters before replacing it.
            if not (is_known and (self._state[1].can_be_patched() or self._is_unchanged())):
                self._read()
            yield self._state[0]

    def _is_recorded(self, label: Label) -> bool:
        step = self._history.latest.get(label.id)
        return step is not None and step.after.claim == label.claim and label.id not in self._behind

    def _is_unchanged(self) -> bool:
        return self._content() == self._state[1].content

    def _content(self) -> bytes:
        return self._target.read_bytes() if self._target.exists() else b""

    def _read(self) -> None:
        self._history.read()
        if self._history.last_patches and self._target.exists():
            finish_patches(self._target, self._history.last_patches)
        version, content = self.version(), self._content()  # in this order, or an edit is missed
        if not isinstance(self._parsed, tuple) or content != self._parsed[1].content:
            self._parsed = None
            self._parsed = self._parse(content)
        self._version = version
        by_id = self._state[0].by_id
        self._behind = {
            name
            for name, revision in self._history.revisions.items()
            if name in self._history.latest
            and (name not in by_id or by_id[name].label.revision < revision)
        }

    def _parse(self, content: bytes) -> tuple[LabelledTable, CsvContent] | DhdError:
        given = {label.claim for label in labels_of(self._given)}
        saved = {step.after.claim for step in self._history.latest.values()}
        try:
            if content.strip():
                table = read_manifest_table(self.path, needs="path", empty_ok=True)
                labelled = LabelledTable(table, self._match(local_rows(table)), given, saved)
            else:
                labelled = LabelledTable.of_rows(self.path, self._rows, given)
        except DhdError as error:
            return error
        return labelled, CsvContent(content, labelled.table)

    def _write(self, wanted: Sequence[_Wanted]) -> Saved:
        labelled, _ = self._state
        for label, _cells in wanted:
            labelled.check(label)
            if twin := _twin(labelled, label):
                raise ConflictError(f"That span is labelled {_words(twin.label)} already.")
        try:
            changed = _train_all_if_unsplit(labelled)
            steps, removed = [], []
            for label, cells in wanted:
                entry = labelled.by_id.get(label.id)
                before = entry.label if entry else label.without_words()._replace(split="")
                revision = max(before.revision, self._history.revisions.get(label.id, 0)) + 1
                other = labelled.other_cells(entry) if entry else cells or {}
                if cells is not None and (label.pair or label.split or other):
                    changed += labelled.put(label._replace(revision=revision), other)
                elif entry:
                    changed += labelled.remove(entry)
                    removed.append(entry)
                steps.append(Step(before, label._replace(revision=revision), other))
            saved = Saved(new_id(), steps)
            self._store(saved, [e for e in dict.fromkeys(changed) if e not in removed], removed)
        except BaseException:
            self._parsed = None  # it differs from the file
            raise
        self._behind.difference_update(step.after.id for step in steps)
        return saved

    def _store(self, saved: Saved, changed: list[Entry], removed: list[Entry]) -> None:
        (labelled, old), target = self._state, self._target
        patches = old.patches([e.cells for e in changed], [e.cells for e in removed])
        interrupted = ConflictError(f"Another program has just saved {self.path}. Try again.")
        assert saved.name is not None
        with self._history.saving(saved.name, saved.steps, patches or []):
            if patches:
                is_same = _stamp(target) == self._version[0]  # type: ignore[index]
                if not is_same or read_patched(target, patches) != [p.old for p in patches]:
                    raise interrupted
                old.write(target, patches)
                stamp = _stamp(target)
            else:
                for leftover in target.parent.glob(
                    f".{glob.escape(target.name)}.*{PARTIAL_SUFFIX}"
                ):
                    leftover.unlink(missing_ok=True)
                table, bom = labelled.table, old.has_bom or None
                content = csv_bytes(self.path, labelled.grid(), table.separator, old.newline, bom)
                with replacing(target) as partial:
                    partial.write_bytes(content)
                    with suppress(OSError):
                        shutil.copymode(target, partial)
                    if not self._is_unchanged():
                        raise interrupted
                    stamp = _stamp(partial)
                self._parsed = labelled, CsvContent(content, table)
        self._version = stamp, _stamp(self._history.path)


def _stamp(file: Path) -> tuple[int, int, int] | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def locked(file: Path) -> ExitStack:
    held = ExitStack()
    try:
        held.enter_context(file_lock(file.with_name(f".{file.name}.lock"), wait=True))
    except OSError as error:
        raise DhdError(
            f"Nothing can be saved in {file.parent} ({error.strerror}). "
            "Give --labels a file in a folder that you can write to."
        ) from error
    return held


def _identified(labelled: LabelledTable, change: Change) -> Label:
    """The new label with the id of the row that it goes to, unless that has changed."""
    label, entry = change.label, labelled.by_id.get(change.label.id)
    if not label.id:
        rows = labelled.at(label)
        if entry := _twin(labelled, label):  # another tab has done the same
            return label._replace(id=entry.label.id)
        for entry in rows:
            _check_version(entry, "")
        return label._replace(id=rows[0].label.id if rows else new_id())
    if not _is_saved_already(labelled, label):
        # A row that has no id yet gets another when it is edited in the file.
        _check_version(entry or next(iter(labelled.at(label)), None), change.version)
    if entry is None:
        raise ConflictError("This label was removed elsewhere.")
    return label if label.pair else entry.label.without_words()


def _is_saved_already(labelled: LabelledTable, label: Label) -> bool:
    entry = labelled.by_id.get(label.id)
    return bool(
        entry and label.pair and entry.label.labelled_at and entry.label.claim == label.claim
    )


def _twin(labelled: LabelledTable, label: Label) -> Entry | None:
    """Another row that says the same."""
    same = (e for e in labelled.at(label) if e.label.pair == label.pair and e.label.id != label.id)
    return next(same, None) if label.pair else None


def _version(entry: Entry | None) -> str:
    return entry.label.version if entry else ""


def _check_version(entry: Entry | None, version: str) -> None:
    if _version(entry) == version:
        return
    if entry and entry.label.pair:
        raise ConflictError(f"This label was changed elsewhere, and is now {_words(entry.label)}.")
    raise ConflictError("This label was removed elsewhere.")


def _words(label: Label) -> str:
    return repr(f"{label.condition} {label.object}".strip())


def _train_all_if_unsplit(labelled: LabelledTable) -> list[Entry]:
    """Or the first label with a split would be the only one that training reads."""
    entries = [] if labelled.tally.rows_with_split else [e for e in labelled if e.label.pair]
    return [row for e in entries for row in labelled.put(e.label._replace(split="train"), {})]
