"""A cache made straight from arrays, with no media and no encoder, for benchmarks and tests."""

from itertools import chain
from pathlib import Path

import numpy as np

from dhd.cache.writer import write_blocks
from dhd.encoders.identity import Identity


def write_cache(path, rows, features, text, *, aligned=False, grid=0):
    """`features` are (n, frames, dim) blocks in row order, and `text` vectors by kind and word.

    With a `grid`, each time step also holds its cells, as `Identity.width` says.
    """
    blocks = iter(features)
    first = next(blocks)
    frames, dim = first.shape[1], first.shape[2] // (1 + grid**2)
    text_dim = next((len(v) for vectors in text.values() for v in vectors.values()), dim)
    identity = Identity(frames=frames, dim=dim, grid=grid, text_dim=text_dim, aligned=aligned)

    def numbered():
        done = 0
        for block in chain([first], blocks):
            yield np.arange(done, done + len(block)), block
            done += len(block)
        assert done == len(rows)

    return write_blocks(Path(path), identity, rows, numbered(), text)
