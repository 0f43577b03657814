"""A small learnable cache with no media: objects shift the features, conditions make them drift."""

import numpy as np

from benchmarks.shared.write_cache import write_cache
from dhd.manifest.rows import Rows

CONDITIONS = ("close", "lift", "open", "peel", "wash")
OBJECTS = ("book", "box", "cup", "door", "lemon", "tap")
QUICK = {"epochs": 6, "batch_size": 32, "learning_rate": 0.01}
"""Settings with which any head learns this cache in well under a second."""
SMALL = {
    "dhd": {"width": 32, "attention_heads": 4},
    "tmn": {"modules": 16, "module_width": 32, "input_dropout": 0, "learning_rate": 0.002},
    "cge": {"width": 32, "graph_width": 64, "dropout": 0, "graph_dropout": 0, "input_dropout": 0},
    "oadis": {"width": 32, "cell_width": 64},
    "ade": {"width": 32, "dropout": 0.1},
    "canet": {"width": 32, "dropout": 0.1},
}


def quick_config(head="dhd", **settings):
    return QUICK | SMALL.get(head, {}) | settings


def grid_for(head):
    """The `grid` of a cache on which this head can train."""
    return 2 if head in ("oadis", "ade") else 0


def labels(conditions=CONDITIONS, objects=OBJECTS):
    """(condition, object, split) rows. Each condition keeps one object for val and one for test."""
    rows = []
    for i, condition in enumerate(conditions):
        for j, obj in enumerate(objects):
            held_for = {0: "val", 1: "test"}.get((j - i) % len(objects))
            counts = {held_for: 6} if held_for else {"train": 8, "val": 2, "test": 2}
            rows += [(condition, obj, split) for split, n in counts.items() for _ in range(n)]
    return rows


def word_vector(word, dim):
    return np.random.default_rng(list(word.encode())).normal(size=dim).astype(np.float32)


def clip(condition, obj, frames, dim, reversals):
    ramp = np.linspace(-1, 1, frames)[:, None]
    if reversals:
        pair, backwards = divmod(CONDITIONS.index(condition), 2)
        return word_vector(obj, dim) + (-ramp if backwards else ramp) * word_vector(str(pair), dim)
    return word_vector(obj, dim) + (1 + ramp - ramp.mean()) * word_vector(condition, dim)


def make_cache(
    path,
    rows=None,
    *,
    frames=4,
    dim=16,
    noise=0.7,
    aligned=False,
    pairs=None,
    seed=0,
    reversals=False,
    grid=0,
):
    """A word has the same vector in every cache, so runs carry over between caches.

    With `reversals`, every second condition is the one before it played backwards. With a `grid`,
    each cell is the frame under noise of its own.
    """
    rows = labels() if rows is None else rows
    condition, obj, split = (list(column) for column in zip(*rows, strict=True))
    features = np.stack([clip(c, o, frames, dim, reversals) for c, o, _ in rows])
    noises = np.random.default_rng(seed).normal(size=(1 + grid**2, *features.shape))
    features = np.concatenate(features + noise * noises, 2)
    listed = [pair for of_split in (pairs or {}).values() for pair in of_split]
    conditions = {*condition, *(c for c, _ in listed)} - {""}
    objects = {*obj, *(o for _, o in listed)} - {""}
    text = {
        "condition": {c: word_vector(c, dim) for c in conditions},
        "object": {o: word_vector(o, dim) for o in objects},
        "pair": {
            f"{c} {o}": word_vector(c, dim) + word_vector(o, dim) + word_vector(c + o, dim) / 10
            for c in conditions
            for o in objects
        },
    }
    count = len(rows)
    table = Rows(
        source="synthetic.csv",
        lines=np.arange(2, count + 2),
        path=[f"/footage/take{i // 10}.mp4" for i in range(count)],
        start=np.arange(count) % 10 * 1.0,
        end=np.arange(count) % 10 + 1.0,
        condition=condition,
        object=obj,
        split=split,
        id=[f"clip{i}" for i in range(count)],
        extra={"domain": [("Cooking", "Music", "Soccer")[i % 3] for i in range(count)]},
        pairs=pairs or {},
    )
    return write_cache(path, table, [features], text, aligned=aligned, grid=grid)
