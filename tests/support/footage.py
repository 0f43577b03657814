"""Timelines with events planted at known times: as arrays, and as videos of coloured events."""

from itertools import pairwise

import numpy as np
import torch
from support.media import write_manifest, write_video
from support.synthetic import CONDITIONS, OBJECTS, labels, quick_config, word_vector

import dhd
from dhd.cache.writer import write_timelines
from dhd.encoders.identity import Identity
from dhd.manifest.read_write import read_manifest

DIM = 16
NEW_EVENTS = [
    (20, 28, "open door"),
    (60, 68, "peel lemon"),
    (68, 76, "wash cup"),
    (130, 138, "open door"),
]
COLOURS = {"red": (230, 20, 20), "green": (20, 230, 20), "blue": (20, 20, 230), "": (120, 120, 120)}


def planted(steps, events, seed=0, noise=0.3):
    """(steps, DIM). `events` are (first step, last step, text), as support.synthetic draws them."""
    features = word_vector("background", DIM) + noise * np.random.default_rng(seed).normal(
        size=(steps, DIM)
    )
    for first, last, text in events:
        condition, obj = text.split()
        ramp = np.linspace(0, 2, last - first)[:, None]
        features[first:last] += word_vector(obj, DIM) + ramp * word_vector(condition, DIM)
        features[first:last] -= word_vector("background", DIM)
    return features.astype(np.float32)


def timeline_cache(path, videos, *, fps=1, frames=4, rows=None, aligned=True, add=False):
    """`videos` are arrays by file name. Every pair of support.synthetic is a known sentence."""
    rows = read_manifest(rows or [{"path": f"/footage/{name}", "day": name[0]} for name in videos])
    text = {
        "condition": {c: word_vector(c, DIM) for c in CONDITIONS},
        "object": {o: word_vector(o, DIM) for o in OBJECTS},
        "pair": {
            f"{c} {o}": word_vector(c, DIM) + word_vector(o, DIM)
            for c in CONDITIONS
            for o in OBJECTS
        },
    }
    identity = Identity(frames=frames, dim=DIM, text_dim=DIM, aligned=aligned)

    def read(row):
        return [videos[rows.path[row].rpartition("/")[2]]]

    return write_timelines(path, identity, fps, rows, read, text, add=add)


def run_on_a_timeline(folder, head="linear"):
    """Trained on 4 s segments of old.mp4, in a timeline whose new.mp4 has `NEW_EVENTS`."""
    listed = labels()
    events = [(12 * i, 12 * i + 8, f"{c} {o}") for i, (c, o, _) in enumerate(listed)]
    videos = {"old.mp4": planted(12 * len(events), events), "new.mp4": planted(160, NEW_EVENTS, 1)}
    cache = timeline_cache(folder / "cache", videos, fps=2)
    rows = [
        {"path": "/footage/old.mp4", "start": 6 * i, "end": 6 * i + 4}
        | {"condition": c, "object": o, "split": split}
        for i, (c, o, split) in enumerate(listed)
    ]
    manifest = write_manifest(folder / "labels.csv", rows)
    return dhd.fit(cache, folder / "run", head=head, manifest=manifest, config=quick_config(head))


def colour_video(path, stretches, **options):
    """`stretches` are (colour, seconds), at 10 frames a second."""
    frames = [
        np.full((48, 64, 3), COLOURS[c], np.uint8) for c, s in stretches for _ in range(10 * s)
    ]
    return write_video(path, frames, **options)


def _colour_text(texts, device):
    named = [next(colour for colour in COLOURS if colour in text) for text in texts]
    return torch.tensor([[*COLOURS[colour], 60.0] for colour in named])


COLOUR_ENCODER = dhd.Encoder(
    model=torch.nn.Identity(),
    preprocessing=dhd.Preprocessing(height=8, width=8, mean=[0] * 3, std=[1] * 3),
    encode_pixels=lambda x: torch.nn.functional.pad(x.mean((2, 3)), (0, 1), value=60 / 255),
    encode_text=_colour_text,
)
"""An image-text encoder that knows three colours."""


def spans(hits):
    return [(hit.path.rpartition("/")[2], hit.start, hit.end) for hit in hits]


def assert_apart(hits):
    ordered = sorted(spans(hits))
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(ordered))
