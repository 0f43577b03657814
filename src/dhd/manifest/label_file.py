"""A manifest that is saved label by label, while other processes and spreadsheets edit it too."""

import codecs
import glob
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from dhd.base.errors import DhdError
from dhd.base.files import PARTIAL_SUFFIX, replacing
from dhd.base.locks import file_lock, file_version
from dhd.manifest.labels import Entry, Label, LabelledTable
from dhd.manifest.read_write import local_rows, read_manifest_table
from dhd.manifest.rows import Rows
from dhd.manifest.table import csv_bytes

_HELD_OUT = ("val", "test")


class ConflictError(DhdError):
    """Someone else has changed what a change was based on."""


class Change(NamedTuple):
    """A clip's new label. One without words removes the old one."""

    label: Label
    """Its `split` serves where the file does not decide one."""
    was: tuple[str, str] | None
    """The pair that it replaces, as its sender last saw it."""
    restores: bool = False
    """Whether to take the split and the time as given, to undo an earlier change."""


class LabelCounts(NamedTuple):
    """The labels that were set here, and the rows and words that the whole file holds."""

    labelled_here: list[Label]
    """The newest first."""
    train_rows: int
    conditions: set[str]
    objects: set[str]


class LabelFile:
    """Until the file exists, it stands for the labels of `rows`, which the first save copies.

    Each save replaces the whole file in one step, under a lock, so a kill loses no earlier one.
    `match` gives the file's clips the paths and times that callers know them by.
    """

    def __init__(
        self, path: Path, rows: Rows, match: Callable[[Rows], Rows] = lambda rows: rows
    ) -> None:
        if path.suffix.lower() not in (".csv", ".tsv"):
            raise DhdError(
                f"Labels cannot be saved to {path}. Give a .csv or .tsv file; a spreadsheet "
                "saves one as 'CSV UTF-8'."
            )
        self.path, self.rows, self._match = path, rows, match
        self._lock = threading.Lock()
        self._version: object = None
        self._content = b""
        self._parsed: LabelledTable | DhdError | None = None

    def of_file(self, media: str) -> list[Label]:
        with self._lock:
            return [entry.label for entry in self._labelled().of_file(media) if entry.label.pair]

    def summary(self) -> LabelCounts:
        with self._lock:
            self._labelled()
            return self._summary

    def save(self, changes: Sequence[Change]) -> list[tuple[Label, Label]]:
        """Make all changes or none. Returns each clip's label before and after."""
        if len({(label.path, label.span, was) for label, was, _ in changes}) < len(changes):
            raise DhdError("A clip is changed twice. Give each one once.")
        target = self.path.resolve()  # a link stays one
        with self._lock, _locked(target):
            for leftover in target.parent.glob(f".{glob.escape(target.name)}.*{PARTIAL_SUFFIX}"):
                leftover.unlink(missing_ok=True)
            version = file_version(target)  # first, or an edit during the reading would be lost
            labelled = self._labelled(by_content=True)
            plans, old = _plan(labelled, changes), self._content
            self._parsed = None  # it differs from the file until that is written
            if not any(entry.label.split for entry in labelled):
                for entry in labelled:
                    if entry.label.pair:
                        labelled.relabel(entry, entry.label._replace(split="train"))
            done = [_apply(labelled, entry, label) for entry, label in plans]
            newline = "\n" if old.strip() and b"\r" not in old else "\r\n"
            bom = old.startswith(codecs.BOM_UTF8) or None
            table = labelled.table
            content = csv_bytes(self.path, table.grid, table.separator, newline, bom)
            with replacing(target) as partial:
                partial.write_bytes(content)
                with suppress(OSError):
                    shutil.copymode(target, partial)
                if file_version(target) != version:
                    raise ConflictError(f"Another program has just saved {self.path}. Try again.")
                version = file_version(partial)
            self._keep(version, content, labelled)
            return done

    @cached_property
    def _summary(self) -> LabelCounts:
        labels = [entry.label for entry in self._labelled() if entry.label.pair]
        own = [label for label in reversed(labels) if label.labelled_at]
        return LabelCounts(
            sorted(own, key=lambda label: label.labelled_at, reverse=True),
            sum(label.split == "train" and all(label[3:5]) for label in labels),
            {label.condition for label in labels} - {""},
            {label.object for label in labels} - {""},
        )

    def _labelled(self, *, by_content: bool = False) -> LabelledTable:
        """A file's time of change can miss an edit, which matters only before writing over it."""
        version = file_version(self.path)
        if self._parsed is None or self._version != version or by_content:
            content = b"" if version is None else self.path.read_bytes()
            if self._parsed is None or content != self._content:
                self._keep(version, content, self._parse(content))
            self._version = version
        if not isinstance(self._parsed, LabelledTable):
            raise DhdError(str(self._parsed))
        return self._parsed

    def _parse(self, content: bytes) -> LabelledTable | DhdError:
        if not content.strip():
            return LabelledTable.of_rows(self.path, self.rows)
        try:
            table = read_manifest_table(self.path, needs="path", empty_ok=True)
            return LabelledTable(table, self._match(local_rows(table)))
        except DhdError as error:
            return error

    def _keep(self, version: object, content: bytes, labelled: LabelledTable | DhdError) -> None:
        self._version, self._content, self._parsed = version, content, labelled
        self.__dict__.pop("_summary", None)


def overlap(a: Label, b: Label) -> float:
    """The intersection over union of two spans of one file. An open end matches only its like."""
    if a.end is None or b.end is None:
        return float(a.span == b.span)
    starts, ends = (a.start or 0, b.start or 0), (a.end, b.end)
    return max(min(ends) - max(starts), 0) / (max(ends) - min(starts))


def _locked(file: Path) -> ExitStack:
    held = ExitStack()
    try:
        held.enter_context(file_lock(file.with_name(f".{file.name}.lock"), wait=True))
    except OSError as error:
        raise DhdError(
            f"Labels cannot be saved in {file.parent} ({error.strerror}). "
            "Give --labels a file in a folder that you can write to."
        ) from error
    return held


def _find(labelled: LabelledTable, change: Change) -> Entry | None:
    """The row to change, if there is one."""
    label, in_file = change.label, labelled.of_file(change.label.path)
    entries = [entry for entry in in_file if entry.label.span == label.span]
    pairs = [entry.label.pair for entry in entries]
    entry: Entry | None
    if change.was is not None and change.was in pairs:
        entry = entries[pairs.index(change.was)]
    elif label.pair in pairs:  # another tab has done the same
        entry = entries[pairs.index(label.pair)]
    elif not any(pairs) and (change.was is None or label.pair is None):
        entry = next(iter(entries), None)
    elif change.restores and change.was is None:  # one of a clip's several labels was removed
        entry = next((entry for entry in entries if not entry.label.pair), None)
    else:
        now = next((repr(" ".join(pair)) for pair in pairs if pair), "removed")
        raise ConflictError(f"This label was changed elsewhere, and is now {now}. It is left so.")
    return entry


def _plan(labelled: LabelledTable, changes: Sequence[Change]) -> list[tuple[Entry | None, Label]]:
    """Held-out footage stays held out, unless it has a word that training could not do without."""
    entries = [_find(labelled, change) for change in changes]
    labels = [_completed(labelled, *both) for both in zip(entries, changes, strict=True)]
    changing, plans = set(entries), []
    for entry, label, change in zip(entries, labels, changes, strict=True):
        after = chain(labels, (other.label for other in labelled if other not in changing))
        is_held_out = label.pair and label.split in _HELD_OUT and not change.restores
        if is_held_out and not _is_trainable(after, label):
            label = label._replace(split="train")
        labelled.check(label)
        plans.append((entry, label))
    return plans


def _completed(labelled: LabelledTable, entry: Entry | None, change: Change) -> Label:
    """The new label, with its time and the split that its footage belongs to."""
    label, split = change.label, "" if entry is None else entry.label.split
    if change.restores:
        return label
    if label.pair is None:
        return label._replace(split=split if split in _HELD_OUT else "", labelled_at="")
    if entry and entry.label.labelled_at and split == "train":
        given = (other.label for other in labelled if not other.label.labelled_at)
        # Its old word, perhaps mistyped, may have moved it there.
        if not _is_trainable(given, entry.label):
            split = ""
    if not split:
        held_out = (e.label for e in labelled.of_file(label.path) if e.label.split in _HELD_OUT)
        split = next((other.split for other in held_out if overlap(other, label)), label.split)
    now = datetime.now().isoformat(" ", "seconds")
    return label._replace(split=split or "train", labelled_at=now)


def _is_trainable(others: Iterable[Label], label: Label) -> bool:
    """Whether the train rows among `others` have both words of `label`."""
    has_condition = has_object = False
    for other in others:
        if other.split == "train" and other.condition and other.object:
            has_condition |= other.condition == label.condition
            has_object |= other.object == label.object
            if has_condition and has_object:
                return True
    return False


def _apply(labelled: LabelledTable, entry: Entry | None, label: Label) -> tuple[Label, Label]:
    entry = entry or labelled.add(Label(*label[:3]))
    before = entry.label
    labelled.relabel(entry, label)
    if not (label.pair or label.split or labelled.has_other_cells(entry)):
        labelled.remove(entry)
    return before, label
