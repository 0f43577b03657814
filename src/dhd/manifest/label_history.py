"""Every save to a labels file, a JSON line each, to undo one and to notice what the file lost."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from dhd.base.errors import DhdError
from dhd.base.files import WriteError
from dhd.manifest.labels import Label
from dhd.manifest.paths import absolute_path, folder_of, path_cell
from dhd.manifest.row_patches import Patch

_FORMAT_VERSION = 1


class Step(NamedTuple):
    """What a save did to one row. A row that is not there has neither words nor a split."""

    before: Label
    after: Label
    cells: dict[str, str]
    """The row's other cells, with which it comes back."""


class LabelHistory:
    """The file is only ever appended to. Whoever reads or writes it holds the labels' lock."""

    def __init__(self, labels: Path) -> None:
        self.path = labels.with_name(f"{labels.name}.history")
        self._labels, self._folder = labels, folder_of(labels)
        self._forget()

    def read(self) -> None:
        self._forget()
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            try:
                record = json.loads(line)
            except ValueError:  # a kill cut it short, so its save was never made
                continue
            if record["format_version"] > _FORMAT_VERSION:
                raise DhdError(f"{self.path} was written by a later dhd. Upgrade dhd.")
            self._take(record)

    @contextmanager
    def saving(self, name: str, steps: Sequence[Step], patches: Sequence[Patch]) -> Iterator[None]:
        """The record comes first, so that a save which a kill interrupts can be completed."""
        rows = [
            {"before": self._written(before), "after": self._written(after), "cells": cells}
            for before, after, cells in steps
        ]
        texts = [(offset, *(b.decode("latin-1") for b in both)) for offset, *both in patches]
        with self._appending({"save": name, "steps": rows, "patches": texts}):
            yield

    def dismiss(self, ids: Sequence[str]) -> None:
        """The file is right about these labels."""
        with self._appending({"dismissed": list(ids)}):
            pass

    @contextmanager
    def _appending(self, record: dict[str, Any]) -> Iterator[None]:
        line = json.dumps({"format_version": _FORMAT_VERSION} | record)
        size = self.path.stat().st_size if self.path.exists() else 0
        try:
            self._append(f"\n{line}".encode())
            yield
        except Exception:
            with suppress(OSError):
                os.truncate(self.path, size)
            raise
        if not size:
            with suppress(OSError):
                shutil.copymode(self._labels, self.path)
        self._take(record)

    def _append(self, line: bytes) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise WriteError(error.errno, error.strerror, str(self.path)) from error

    def _forget(self) -> None:
        self.saves: dict[str, list[Step]] = {}
        self.latest: dict[str, Step] = {}
        """By label, the last step, which the file should reflect."""
        self.revisions: dict[str, int] = {}
        self.last_patches: list[Patch] = []

    def _take(self, record: dict[str, Any]) -> None:
        for name in record.get("dismissed", ()):
            self.latest.pop(name, None)
        self.last_patches = [
            Patch(offset, old.encode("latin-1"), new.encode("latin-1"))
            for offset, old, new in record.get("patches", ())
        ]
        for row in record.get("steps", ()):
            step = Step(self._label(row["before"]), self._label(row["after"]), row["cells"])
            self.saves.setdefault(record["save"], []).append(step)
            self.latest[step.after.id], self.revisions[step.after.id] = step, step.after.revision

    def _written(self, label: Label) -> dict[str, Any]:
        return label._asdict() | {"path": path_cell(label.path, self._folder)}

    def _label(self, written: dict[str, Any]) -> Label:
        return Label(**written)._replace(path=absolute_path(written["path"], self._folder))
