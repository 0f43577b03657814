"""Reading a cache. Imports no torch, decoder or encoder."""

import copy
import math
import os
import shlex
from collections import ChainMap, deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dhd.base.errors import DhdError, check_choice, some
from dhd.base.progress import log
from dhd.cache.changed_media import changed_paths
from dhd.cache.features import Features, JoinedReader, ShardReader
from dhd.cache.layout import REBUILD, read_header
from dhd.cache.relabel import match_rows
from dhd.cache.shards import Catalogue
from dhd.cache.stored_rows import KeyedRows, read_rows
from dhd.cache.text import read_text
from dhd.cache.timeline import Timeline
from dhd.encoders.identity import TEXT_KINDS, TextEmbeddings
from dhd.manifest.in_memory import ManifestSource
from dhd.manifest.read_write import read_manifest
from dhd.manifest.rows import Rows
from dhd.media.fingerprints import clip_keys

_WINDOWS_IN_A_SEGMENT = 8
_EMBEDDINGS_REMEMBERED = 64  # calls with new texts, of which a server makes no end


class FeatureCache:
    """A feature cache on disk: the frozen encoder's embeddings of a manifest's rows.

    `dhd.build_cache`, `dhd extract` and `dhd cache import` make one, and `dhd.fit` trains on it.
    The object is read-only, and shows the rows that the cache had when it was opened.
    `len(cache)` is their number.

    Args:
        path: The cache's folder.

    Attributes:
        path: The cache's folder.
        features: A float16 array of (rows, frames, dim) in manifest order, read from disk on
            demand. Index it with a row, a slice, a list of rows or a mask, to get a NumPy array.
            Reading a row that is not present raises `DhdError`. In a timeline, a row's frames are
            cut out of its video's steps.
        grid: Like `features`, but (rows, frames, N, N, dim): the local features that `--grid N`
            stored, from the top left. None without them.
        present: A boolean for each row: False where the media could not be read or are not
            extracted yet.
        rows: The manifest's columns `path`, `start`, `end`, `condition`, `object`, `split` and
            `id`. `rows.column(name)` gives any other. Missing text is "", and a missing time NaN.

    Raises:
        DhdError: The folder is not a cache, is unfinished, or has a damaged description.

    Examples:
        ```python
        cache = dhd.FeatureCache("cache")
        clip = cache.features[0]  # (frames, dim)
        pooled = cache.features[cache.present].mean(axis=1)
        print(cache.rows.condition[0], cache.rows.object[0])
        ```
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._folder = self.path.absolute()
        self._header = read_header(self.path)
        self.identity, self.imported = self._header.identity.without_grid(), self._header.imported
        self.grid_size = size = self._header.identity.grid
        self._stored = read_rows(self.path)
        self._catalogue = Catalogue(self.path)
        fps, (frames, dim) = self._header.fps, (self.identity.frames, self.identity.dim)
        self._frame_reader, self._grid_reader = (
            ShardReader(self._folder, self._catalogue, (1 if fps else frames, *shape))
            for shape in ((dim,), (size, size, dim))
        )
        self.timeline = None if fps is None else Timeline(self._stored, fps, self._catalogue)
        self._text: TextEmbeddings | None = None
        self._embedded: dict[str, deque[dict[str, NDArray[np.float32]]]] = {
            kind: deque(maxlen=_EMBEDDINGS_REMEMBERED) for kind in TEXT_KINDS
        }
        self._set_rows(self._stored)
        lost = [] if self.complete.all() else self._catalogue.lost
        for shard in sorted({*self._catalogue.damaged, *lost}):
            log.warning("%s is damaged or lost. %s", shard, REBUILD)

    def _set_rows(self, keyed: KeyedRows) -> None:
        self.keyed, self.rows, self.keys = keyed, keyed.rows, keyed.keys
        rows, frames = keyed.rows, self.identity.frames
        if self.timeline is None:
            positions = self._catalogue.locate(keyed.keys)
        else:
            self.keys = clip_keys(keyed.keys, rows.start, rows.end)
            # A clip encoder would have seen the whole segment, however few steps it gives.
            each = math.ceil(_WINDOWS_IN_A_SEGMENT / frames) if self.identity.clip_frames else 1
            steps = self.timeline.cut(self.videos, rows.start, rows.end, frames * each)
            positions = self.timeline.positions[steps].reshape(len(rows), frames, each)
        self._twin: FeatureCache | None = None  # the same rows, with or without the grid
        self._reader = self._frame_reader
        if self.identity.grid:
            self._reader = JoinedReader(self._frame_reader, self._grid_reader)
        self.features = Features(self._reader, rows, positions)
        self.grid = Features(self._grid_reader, rows, positions) if self.grid_size else None
        self.present: NDArray[np.bool_] = self.features.first_positions >= 0

    @property
    def videos(self) -> NDArray[np.int64]:
        """Each row's video in the `timeline`."""
        assert self.timeline is not None
        return self.timeline.videos_of(self.keyed.keys)

    @property
    def complete(self) -> NDArray[np.bool_]:
        """Like `present`, but a timeline's row needs every step of its video."""
        return self.present if self.timeline is None else self.timeline.is_whole[self.videos]

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"FeatureCache({str(self.path)!r}, shape={self.features.shape})"

    def read_steps(self, steps: NDArray[np.int64]) -> NDArray[np.float16]:
        """(n, dim) features of stored steps of the `timeline`."""
        assert self.timeline is not None
        return self._reader.read(self.timeline.positions[steps])[:, 0]

    def steps(
        self, video: int | str | os.PathLike[str]
    ) -> tuple[NDArray[np.float64], NDArray[np.float16]]:
        """Read every step of one of a timeline's videos.

        Args:
            video: A row, whose whole video is read whatever its times, or the video's path. The
                end of the path is enough.

        Returns:
            The second at which each step begins, and their float16 features of (steps, dim). A
                step lasts until the next.

        Raises:
            DhdError: The cache holds clips, has no such video, or lacks some of its steps.
        """
        if self.timeline is None:
            raise DhdError(f"{self.path} holds clips, not a timeline. Read them from `features`.")
        row = self._row_of(os.fspath(video)) if isinstance(video, str | os.PathLike) else video
        if not (isinstance(row, int | np.integer) and -len(self) <= row < len(self)):
            raise DhdError(f"{self.path} has no row {row!r}. Its rows are 0 to {len(self) - 1}.")
        (number,) = self.timeline.videos_of(self.keyed.keys[[row]])
        if not self.timeline.is_whole[number]:
            raise DhdError(f"{self.path} lacks steps of {self.rows.path[row]}. {REBUILD}")
        steps = np.arange(*self.timeline.starts[number : number + 2])
        return np.arange(len(steps)) / self.timeline.fps, self.read_steps(steps)

    def _row_of(self, path: str) -> int:
        paths, ending = dict.fromkeys(self.rows.path), os.sep + os.path.normpath(path)
        whole = [p for p in (os.path.abspath(path), os.path.realpath(path)) if p in paths]  # noqa: PTH100
        found = whole[:1] or [p for p in paths if p.endswith(ending)]
        if len(found) > 1:
            raise DhdError(f"{path} could be any of {some(found)}. Give more of its path.")
        if not found:
            raise DhdError(f"{self.path} has no video {path}. It has {some(list(paths))}.")
        return self.rows.path.index(found[0])

    def has_changed(self, row: int) -> bool:
        """Whether the row's file is there, but is not the one that its features are of.

        It costs a `stat`, and reading at most 8 MB of a video the first time.
        """
        keyed = self.keyed.take([row])
        if self.timeline is None:
            is_stored = self.present[row]
        else:
            (video,) = self.timeline.videos_of(keyed.keys)
            positions = self.timeline.positions[slice(*self.timeline.starts[video : video + 2])]
            is_stored = positions.max() >= 0
        return bool(is_stored and changed_paths(self._header, keyed, {}))

    def check_media(self, row: int) -> None:
        """Refuse a row whose file is gone or `has_changed`. Call it before showing the file."""
        path, cache = self.rows.path[row], shlex.quote(str(self.path))
        if not os.path.exists(path):  # noqa: PTH110 (a name that is too long must not raise)
            cure = (
                "import the features again with a manifest of the new paths"
                if self.imported
                else f"run `dhd extract NEW -o {cache} --add`, where NEW is its folder or "
                "manifest in the new place"
            )
            raise DhdError(f"{path} is not there. If it has moved, {cure}.")
        if self.has_changed(row):
            raise DhdError(
                f"{path} has changed since it was extracted, so it no longer shows what was found "
                f"in it. Run `dhd extract` into {cache} again."
            )

    def row_steps(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each row's first step in the `timeline`, and the one after its last."""
        assert self.timeline is not None
        return self.timeline.steps_of(self.videos[rows], self.rows.start[rows], self.rows.end[rows])

    def storage_order(self, rows: ArrayLike) -> NDArray[np.int64]:
        """The given row numbers, sorted by their features' position on disk."""
        numbers = np.asarray(rows, np.int64)
        return numbers[np.argsort(self.features.first_positions[numbers], kind="stable")]

    def holds_any(self, keys: NDArray[np.uint64]) -> bool:
        """Whether any of these clips is stored. An imported clip's key covers its features."""
        return bool((self._catalogue.locate(keys) >= 0).any() or np.isin(keys, self.keys).any())

    def embed_text(
        self, kind: str, texts: Sequence[str], device: str | None = None
    ) -> NDArray[np.float32]:
        """Embed labels with the cache's text encoder and prompts.

        The manifest's own labels are stored. Any other text loads the encoder.

        Args:
            kind: "condition", "object" or "pair", which chooses the prompts.
            texts: Words such as "door", or pairs such as "open door".
            device: Where the encoder runs. By default CUDA when present.

        Returns:
            Float32 unit vectors of (len(texts), text_dim).
        """
        check_choice("kind of text", kind, TEXT_KINDS)
        if self._text is None:
            self._text = read_text(self._folder)
        known = ChainMap(self._text[kind], *self._embedded[kind])
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            from dhd.encoders.stored import embed_text  # which imports torch

            embedded = dict(zip(new, embed_text(self.identity, kind, new, device), strict=True))
            known.maps.append(embedded)
            self._embedded[kind].append(embedded)
        vectors = np.array([known[text] for text in texts], np.float32)
        return vectors.reshape(len(texts), self.identity.text_dim)

    def relabelled(self, manifest: ManifestSource | Rows) -> "FeatureCache":
        """The same features under another manifest's labels, splits and order. Writes nothing."""
        rows = manifest if isinstance(manifest, Rows) else read_manifest(manifest)
        return self.view(
            match_rows(self._folder, self._header, self._stored, self._catalogue, rows)
        )

    def with_other_clips(self) -> "FeatureCache":
        """After a relabelled cache's rows, those of its other clips or videos, without a split."""
        others = np.flatnonzero(~np.isin(self._stored.keys, self.keyed.keys)).tolist()
        if not others:
            return self
        more = self._stored.take(others)
        more = replace(more, rows=replace(more.rows, split=[""] * len(others), pairs={}))
        return self.view(self.keyed.followed_by(more))

    def view(self, keyed: KeyedRows, frames: int | None = None) -> "FeatureCache":
        """The same features under other rows. A timeline's can be cut to any number of frames."""
        view = copy.copy(self)
        view.identity = replace(self.identity, frames=frames or self.identity.frames)
        view._set_rows(keyed)
        return view

    def listing(self, keyed: KeyedRows) -> "FeatureCache":
        """A view only to filter any rows by their cells. All count as present."""
        view = copy.copy(self)
        view.timeline = None
        view._set_rows(keyed)
        view.present[:] = True
        return view

    def with_grid(self, wanted: bool = True) -> "FeatureCache":
        """A view whose `features` and `identity` include any grid, as some heads take them."""
        grid = self.grid_size if wanted else 0
        if grid == self.identity.grid:
            return self
        if self._twin is None:
            twin = copy.copy(self)
            twin.identity = replace(self.identity, grid=grid)
            twin._set_rows(self.keyed)
            self._twin, twin._twin = twin, self
        return self._twin
