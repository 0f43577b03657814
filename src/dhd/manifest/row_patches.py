"""Changing single rows of a large CSV file where they stand, at a cost that ignores its size."""

import codecs
import csv
import errno
import operator
import os
from collections.abc import Sequence
from itertools import accumulate, takewhile
from pathlib import Path
from typing import NamedTuple

from dhd.base.files import WriteError
from dhd.manifest.table import Table, csv_bytes

_ROWS_WORTH_PATCHING = 2000  # fewer are written whole in a few milliseconds


class Patch(NamedTuple):
    """Bytes to write. Only at the end of the file are there more new ones than old."""

    offset: int
    old: bytes
    new: bytes


class CsvContent:
    """A table's file as it was read or written, and where each row of its grid lies in it."""

    def __init__(self, content: bytes, table: Table) -> None:
        self.content, self._table = bytearray(content), table
        self.newline = "\n" if content.strip() and b"\r" not in content else "\r\n"
        self.has_bom = content.startswith(codecs.BOM_UTF8)
        self._header = list(table.grid[table.header_index])
        self._places: dict[int, tuple[int, int]] = {}
        """By the `id` of its cells, from the line break before a row up to the one after it."""
        if len(table.grid) > _ROWS_WORTH_PATCHING and table.grid.count(self._header) == 1:
            self._find_places(content.splitlines(keepends=True))

    def can_be_patched(self) -> bool:
        return bool(self._places) and self._table.grid[self._table.header_index] == self._header

    def patches(
        self, changed: Sequence[list[str]], removed: Sequence[list[str]]
    ) -> list[Patch] | None:
        """A row that has grown moves to the end. None if the file must be written whole."""
        table, newline = self._table, self.newline.encode()
        lines = [
            csv_bytes(Path(table.source), [c], table.separator, "\r\n", False) for c in changed
        ]
        if not self.can_be_patched() or not (self.has_bom or all(map(bytes.isascii, lines))):
            return None
        size = len(self.content)
        tail = size - (2 if self.content.endswith(b"\r\n") else self.content[-1] in b"\r\n")
        patches, appended = [self._blank(cells) for cells in removed], b""
        for cells, line in zip(changed, lines, strict=True):
            row, (start, end) = newline + line[:-2], self._places.get(id(cells), (0, 0))
            if len(row) <= end - start and not row.endswith(b'"'):
                patches.append(self._patch(start, row.ljust(end - start)))
            else:
                patches += [self._blank(cells)] if end else []
                self._places[id(cells)] = (
                    tail + len(appended),
                    tail + len(appended := appended + row),
                )
        # The new rows are written first, so that a kill leaves none missing.
        return [self._patch(tail, appended + newline)] * bool(appended) + patches

    def write(self, path: Path, patches: Sequence[Patch]) -> None:
        _write(path, patches)
        for offset, old, new in patches:
            self.content[offset : offset + len(old)] = new

    def _blank(self, cells: list[str]) -> Patch:
        """Spaces, which readers drop, at the end of the row above: an empty row would split the
        table for a spreadsheet's sorting. They cannot follow a quotation mark or the header."""
        start, end = self._places.pop(id(cells))
        header = self._places[id(self._table.grid[self._table.header_index])]
        is_apart = start == header[1] or self.content[start - 1] == ord('"')
        kept = self.newline.encode() if is_apart else b""
        return self._patch(start, kept.ljust(end - start))

    def _patch(self, offset: int, new: bytes) -> Patch:
        return Patch(offset, bytes(self.content[offset : offset + len(new)]), new)

    def _find_places(self, lines: list[bytes]) -> None:
        table = self._table
        # A cell may hold line breaks.
        heights = (len(f"{','.join(cells)},".encode().splitlines()) for cells in table.grid)
        last_lines = list(accumulate(heights, initial=-1))[1:]
        if last_lines[-1] != len(lines) - 1:
            return
        header = lines[last_lines[table.header_index]].decode("utf-8-sig", "replace")
        written = next(csv.reader([header], delimiter=table.separator), [])
        if list(map(str.strip, written)) == list(map(str.strip, self._header)):
            starts = list(accumulate(map(len, lines), initial=0))
            ends = [starts[line] + len(lines[line].rstrip(b"\r\n")) for line in last_lines]
            places = zip([0, *ends], ends, strict=False)
            self._places = dict(zip(map(id, table.grid), places, strict=True))


def read_patched(path: Path, patches: Sequence[Patch]) -> list[bytes]:
    """What the file has in the patches' places."""
    found = []
    with path.open("rb") as file:
        for offset, _, new in patches:
            file.seek(offset)
            found.append(file.read(len(new)))
    return found


def finish_patches(path: Path, patches: Sequence[Patch]) -> None:
    """Write the rest of them, if a kill came after their first byte and before their last."""
    found = read_patched(path, patches)
    for there, (_, old, new) in zip(found, patches, strict=True):
        done = sum(takewhile(bool, map(operator.eq, there, new)))
        if there[done:] != old[done:]:
            return  # another program has saved the file since
    if found[0] != patches[0].old and found != [patch.new for patch in patches]:
        _write(path, patches)


def _write(path: Path, patches: Sequence[Patch]) -> None:
    try:
        with path.open("r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            for offset, _, new in patches:
                file.seek(offset)
                if file.write(new) < len(new):
                    file.truncate(size)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os.fsync(file.fileno())
    except OSError as error:
        raise WriteError(error.errno, error.strerror, str(path)) from error
