"""Clustered synthetic features with the counts of C-EgoExo, for benchmarks of speed and memory.

    python -m benchmarks.shared.synthetic CACHE [--scale 0.1]

Words come in families and have Zipf frequencies. A word's look follows partly from its text
embedding, so unseen pairs and new words can be learnt. A clip is its object, its verb drifting
over time, its pair's quirk, the scene of its take, and noise. Accuracy here says nothing about
real footage.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.shared.write_cache import write_cache
from dhd.cache.layout import ROWS
from dhd.cache.reader import FeatureCache
from dhd.manifest.rows import Rows

FRAMES, DIM = 8, 512
CLIPS = {"train": 186_970, "val": 95_584, "test": 104_446}
DOMAINS = ("Cooking", "Health", "Bike", "Music", "Basketball", "Climbing", "Soccer", "Dance")
NEW_CONDITIONS = tuple(f"newverb{i}" for i in range(100))
NEW_OBJECTS = tuple(f"newobject{i}" for i in range(20_000))
"""Words that the cache has text embeddings for, but no clip is labelled with."""

_CLIPS_PER_TAKE = 76
_FAMILIES = 64


def make_cache(path: str | os.PathLike[str], scale: float = 1.0) -> FeatureCache:
    """`scale` times 387,000 clips. Below a tenth the vocabulary shrinks too."""
    counts = {split: round(count * scale) for split, count in CLIPS.items()}
    if (Path(path) / ROWS).exists():
        cache = FeatureCache(path)
        if len(cache) != sum(counts.values()):
            raise SystemExit(f"{path} has {len(cache):,} clips: not scale {scale}. Use another.")
        return cache
    rng, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
    share = min(1.0, 10 * scale)
    shape = round(575 * share**0.5), round(1042 * share**0.5)
    labels, splits = _labels(rng, shape, share, counts)
    conditions = [f"verb{i}" for i in range(shape[0])]
    objects = [f"object{i}" for i in range(shape[1])]
    verb_text = _text(generator, shape[0] + len(NEW_CONDITIONS))
    object_text = _text(generator, shape[1] + len(NEW_OBJECTS))
    text = {
        "condition": dict(zip((*conditions, *NEW_CONDITIONS), verb_text.numpy(), strict=True)),
        "object": dict(zip((*objects, *NEW_OBJECTS), object_text.numpy(), strict=True)),
    }
    takes, place = np.divmod(np.arange(len(labels)), _CLIPS_PER_TAKE)
    rows = Rows(
        source="synthetic.csv",
        lines=np.arange(2, len(labels) + 2),
        path=[f"/synthetic/take{take}.mp4" for take in takes],
        start=2.0 * place,
        end=2.0 * place + 2,
        condition=[conditions[c] for c in labels[:, 0]],
        object=[objects[o] for o in labels[:, 1]],
        split=splits,
        id=[""] * len(labels),
        extra={"domain": [DOMAINS[take % len(DOMAINS)] for take in takes]},
    )
    features = _features(generator, labels, takes, verb_text[: shape[0]], object_text[: shape[1]])
    return write_cache(path, rows, features, text)


def _zipf(count: int) -> np.ndarray:
    weights = 1 / (np.arange(count) + 3)
    return weights / weights.sum()


def _labels(
    rng: np.random.Generator, shape: tuple[int, int], share: float, counts: dict[str, int]
) -> tuple[np.ndarray, list[str]]:
    """(N, 2) word numbers in random order, and each clip's split."""
    seen, val_unseen, test_unseen, val_seen, test_seen = (
        round(count * share) for count in (6709, 1450, 1934, 1401, 1905)
    )
    covering = np.arange(shape[1])
    covering = rng.permutation(covering) % shape[0] * shape[1] + covering
    popularity = np.outer(_zipf(shape[0]), _zipf(shape[1])).ravel()
    odds = popularity.copy()
    odds[covering] = 0
    others = seen + val_unseen + test_unseen - len(covering)
    drawn = rng.permutation(rng.choice(len(odds), others, replace=False, p=odds / odds.sum()))
    val, test, train = np.split(drawn, [val_unseen, val_unseen + test_unseen])
    train = np.append(train, covering)
    pairs = {
        "train": train,
        "val": np.append(val, rng.choice(train, val_seen, replace=False)),
        "test": np.append(test, rng.choice(train, test_seen, replace=False)),
    }
    clips = []
    for split, listed in pairs.items():
        weights = popularity[listed] ** 0.7
        clips += [
            listed,
            rng.choice(listed, counts[split] - len(listed), p=weights / weights.sum()),
        ]
    order = rng.permutation(sum(counts.values()))
    splits = np.repeat(list(counts), list(counts.values()))[order].tolist()
    return np.stack(np.divmod(np.concatenate(clips)[order], shape[1]), 1), splits


def _normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(*shape, generator=generator)


def _text(generator: torch.Generator, count: int) -> Tensor:
    family = torch.randint(_FAMILIES, (count,), generator=generator)
    vectors = _normal(generator, _FAMILIES, DIM)[family] + _normal(generator, count, DIM)
    return torch.nn.functional.normalize(vectors, dim=1)


def _looks(generator: torch.Generator, text: Tensor) -> Tensor:
    """Unit variance, of which the text explains 64%."""
    return 0.8 * text @ _normal(generator, DIM, DIM) + 0.6 * _normal(generator, len(text), DIM)


def _features(
    generator: torch.Generator, labels: np.ndarray, takes: np.ndarray, verbs: Tensor, things: Tensor
) -> Iterator[np.ndarray]:
    still, moving, objects = (_looks(generator, text) for text in (verbs, verbs, things))
    distinct, pair_of_clip = np.unique(labels, axis=0, return_inverse=True)
    quirks = _normal(generator, len(distinct), DIM)
    scenes = _normal(generator, int(takes[-1]) + 1, DIM)
    scenes += _normal(generator, len(DOMAINS), DIM)[torch.arange(len(scenes)) % len(DOMAINS)]
    ramp = torch.linspace(-1, 1, FRAMES)[:, None]
    for first in range(0, len(labels), 512):
        part = slice(first, first + 512)
        c, o = labels[part].T
        # Clips differ in how plainly they show each primitive.
        clarity = 0.2 + torch.rand(2, len(c), 1, generator=generator)
        mean = 0.5 * clarity[0] * objects[o] + 0.25 * clarity[1] * still[c]
        mean += 0.15 * quirks[pair_of_clip.ravel()[part]] + 0.4 * scenes[takes[part]]
        mean += 0.8 * _normal(generator, len(c), DIM)
        motion = 0.4 * clarity[1] * moving[c] + 0.6 * _normal(generator, len(c), DIM)
        frames = 0.3 * _normal(generator, len(c), FRAMES, DIM) + mean[:, None]
        yield frames.addcmul_(ramp, motion[:, None]).half().numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache")
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    print(make_cache(arguments.cache, arguments.scale))
