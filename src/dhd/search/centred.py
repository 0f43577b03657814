"""A cache's clips or steps, and sentences, as centred unit vectors.

All features of one encoder share a large part, and so do all of its texts. A cosine says more once
that part is taken away.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from dhd.base.checkpoints import checkpoint
from dhd.base.errors import DhdError
from dhd.base.progress import progress
from dhd.cache.reader import FeatureCache
from dhd.manifest.prompts import ANY_FOOTAGE
from dhd.search.filters import ClipTable

RESIDENT_VALUES = 64 << 20
"""A cache with no more than this many, after pooling, stays in memory once it is scanned."""
_VALUES_AT_ONCE = 1 << 21
_SAMPLE = 4096
_ROUNDING = 0.02  # this near to the centre, as in still footage, a direction is only noise


class CentredVectors:
    """An id is a row of a cache of clips, or a step of a timeline."""

    def __init__(self, clips: ClipTable, centre: Tensor | None = None) -> None:
        if centre is not None:
            self.centre = centre
        self._cache = cache = clips.cache.with_grid(False)
        self._resident: Tensor | None = None
        if cache.timeline is None:
            self._positions, self._ids = cache.features.first_positions, clips.select().rows
        else:
            self._positions = cache.timeline.positions
            self._ids = np.flatnonzero(self._positions >= 0)
        self._size = len(self._positions)
        self.sampled = self._ids[:: -(-len(self._ids) // _SAMPLE)]
        """Other samples are taken near these ids too, which a disk has then read already."""

    def __len__(self) -> int:
        return len(self._ids)

    def embed(self, features: Tensor) -> Tensor:
        """(n, frames, dim) or (n, dim) -> (n, dim)"""
        return normalize(
            _pooled(features[..., : len(self.centre)]).sub_(self.centre), dim=1, eps=_ROUNDING
        )

    def cosines(self, features: Tensor, query: Tensor) -> Tensor:
        """`embed(features) @ query`, without making those vectors. `query` is (dim, ...)."""
        features, centre = features[..., : len(self.centre)], self.centre  # without any grid
        features = features if features.ndim == 2 else _pooled(features)
        lengths = torch.linalg.vector_norm(features, dim=1)
        along = torch.column_stack([query, centre]).T.contiguous() @ features.T / (lengths + 1e-12)
        squares = lengths.sign() - 2 * along[-1] + centre @ centre
        cosines = (along[:-1].T - centre @ query) * squares.clamp_min_(_ROUNDING**2).rsqrt_()[
            :, None
        ]
        return cosines.reshape(len(features), *query.shape[1:])

    def read(self, ids: NDArray[np.int64]) -> Iterator[Tensor]:
        """The vectors, a block at a time."""
        return map(self.embed, self._features(ids))

    def at(self, ids: NDArray[np.int64]) -> Tensor:
        return torch.cat([torch.empty(0, len(self.centre)), *self.read(ids)])

    def scores(self, ids: NDArray[np.int64], query: Tensor) -> NDArray[np.float32]:
        if self._resident is not None:
            if 4 * len(ids) > self._size:
                return (self._resident @ query).numpy()[ids]
            return (self._resident[ids] @ query).numpy()
        scores, done = np.empty((len(ids), *query.shape[1:]), np.float32), 0
        order = np.argsort(self._positions[ids], kind="stable")
        with progress("Scoring", len(ids)) as advance:
            for block in self._features(ids[order]):
                scores[order[done : done + len(block)]] = self.cosines(block, query).numpy()
                done += len(block)
                advance(len(block))
        return self._checked(scores)

    def load_if_small(self) -> None:
        dim = self._cache.identity.dim
        if self._resident is None and self._size * dim <= RESIDENT_VALUES:
            resident, done = torch.zeros(self._size, dim), 0
            for block in self.read(self._ids):
                resident[self._ids[done : done + len(block)]] = block
                done += len(block)
            self._checked(resident.sum(1).numpy())
            self._resident = resident

    @cached_property
    def centre(self) -> Tensor:
        """The mean of an even sample, shrunk so that a cache of a few clips keeps a direction."""
        return self._unit_sample.sum(0) / (len(self._unit_sample) + 1)

    @cached_property
    def sample(self) -> Tensor:
        """(n, dim) vectors from all over the cache, which show what is usual in it."""
        return normalize(self._unit_sample - self.centre, dim=1, eps=_ROUNDING)

    @cached_property
    def covariance(self) -> Tensor:
        return self.sample.T @ self.sample / len(self.sample)

    @cached_property
    def _unit_sample(self) -> Tensor:
        sample = torch.cat([_pooled(block) for block in self._features(self.sampled)])
        self._checked(sample.sum(1).numpy())
        return sample

    def _features(self, ids: NDArray[np.int64]) -> Iterator[Tensor]:
        cache = self._cache
        read = cache.features.__getitem__ if cache.timeline is None else cache.read_steps
        frames = cache.identity.frames if cache.timeline is None else 1
        size = max(1, _VALUES_AT_ONCE // (frames * cache.identity.dim))
        for first in range(0, len(ids), size):
            checkpoint()
            yield torch.from_numpy(read(ids[first : first + size])).float()

    def _checked(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        if not np.isfinite(scores).all():
            path = self._cache.path
            raise DhdError(f"The features hold NaN or infinity. Run `dhd cache verify {path}`.")
        return scores


def sentence_vectors(cache: FeatureCache, sentences: list[str], device: torch.device) -> Tensor:
    """(n, dim) each in the pair prompts, less the mean of sentences that fit any footage."""
    if not cache.identity.aligned:
        raise DhdError(
            f"The features of {cache.path} are not in a text encoder's space, so a sentence cannot "
            "be compared with them. Search with --like; or train on labels and search the run; or "
            + (
                "import them with --aligned and the --text-encoder that they were trained with."
                if cache.imported
                else "extract with an image-text model, such as --encoder "
                "hf:google/siglip2-base-patch16-224."
            )
        )
    return centred_text(cache, torch.from_numpy(cache.embed_text("pair", sentences, str(device))))


def centred_text(cache: FeatureCache, embeddings: Tensor) -> Tensor:
    own = normalize(embeddings, dim=1)
    if not cache.identity.text_encoder:
        return own
    common = normalize(torch.from_numpy(cache.embed_text("pair", ANY_FOOTAGE, "cpu")), dim=1)
    return normalize(own - common.mean(0), dim=1)


def _pooled(features: Tensor) -> Tensor:
    unit = normalize(features, dim=-1)
    return unit if unit.ndim == 2 else normalize(unit.mean(1), dim=1)
