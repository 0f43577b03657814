"""Inputs and commands that make one of everything that release 0.1 stores, and readers of it.

Commands are run in the folder that holds the inputs. Nothing here goes past the public API.
"""

import json
import logging
import shlex
from itertools import product

import numpy as np
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import load_file, save_file
from support.encoders import tiny_clip, tiny_sentences
from support.media import write_manifest, write_video

import dhd
from dhd.cli import main

CONDITIONS, OBJECTS = ("close", "lift", "open"), ("door", "jar", "mug")
HEADS = {
    "dhd": "--set width=8 --set attention_heads=2",
    "dhd-plus": "--set width=8",
    "zero-shot": "",
    "linear": "",
    "compcos": "--set width=8",
    "c2c": "--set width=8",
}
"""The built-in heads, with settings that keep them small."""

QUICK = "--set epochs=3 --set lr=0.02 --set precision=fp32 --device cpu"
_OWN_HEAD = "--head stored_head:StoredHead"

EXTRACT = (
    "extract videos.csv -o extracted --encoder local-dir:clip --frames 2 --skip-missing "
    "--workers 1 --device cpu"
)
"""It ends with an error status, because one of the manifest's files does not exist."""
COMMANDS = [
    EXTRACT,
    "cache import images.csv images.npy -o imported --text-encoder ./sentences --device cpu",
    *(f"train extracted -o runs/{h} --head {h} {small} {QUICK}" for h, small in HEADS.items()),
    *(
        f"train imported -o runs/{h}-images --head {h} {HEADS[h]} {QUICK}"
        for h in ("dhd", "dhd-plus", "compcos")
    ),
    f"train extracted -o runs/relabelled --head linear --manifest relabelled.csv {QUICK}",
    f"train extracted -o runs/own {_OWN_HEAD} {QUICK}",
    "index runs/dhd-images --device cpu",
    "index runs/compcos-images --device cpu",
    f"sweep extracted -o sweep --head linear --grid input_dropout=0,0.2 --seeds 0,1 {QUICK}",
]

# One batch an epoch and no dropout, so that the losses do not depend on a random generator.
STEADY = f"--set batch_size=64 --set dropout=0 {QUICK}"
INTERRUPTED = [
    f"train extracted -o unfinished/dhd --head dhd {HEADS['dhd']} {STEADY}",
    "train extracted -o unfinished/dhd-plus --head dhd-plus --set input_dropout=0 "
    f"{HEADS['dhd-plus']} {STEADY}",
]

_OWN_HEAD_SOURCE = """\
from dataclasses import dataclass

import torch

import dhd


class StoredHead(dhd.Head):
    @dataclass(frozen=True)
    class Options:
        scale: float = 2.0

    def __init__(self, task, options):
        super().__init__(task, options)
        self.project = torch.nn.Linear(task.dim, task.text_dim)

    def factors(self, features, words):
        clips = self.options.scale * self.project(features.mean(1))[:, None]
        sides = (words.conditions, words.objects)
        return dhd.Factors(*(clips @ side.embeddings.T for side in sides))

    def loss(self, features, condition, object):
        scores = self.scores(features, self.lexicon)
        pairs = condition * scores.shape[2] + object
        return torch.nn.functional.cross_entropy(scores.flatten(1), pairs)
"""


def ask(cli, command):
    """What the command prints with `--json`."""
    result = cli(*shlex.split(command), "--json", fails=command.startswith("extract videos.csv"))
    return json.loads(result.stdout)


def output_of(command):
    words = shlex.split(command)
    return words[words.index("-o") + 1]


def interrupt(command):
    """Train until the first epoch is logged, and stop there as Ctrl-C would."""

    def stop(record):
        if record.getMessage().startswith("Epoch 1/"):
            raise KeyboardInterrupt
        return True

    logger = logging.getLogger("dhd")
    logger.addFilter(stop)
    try:
        result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    finally:
        logger.removeFilter(stop)
    assert "Aborted" in result.output, result.output


def read_cache(path):
    """All that the Python API shows of a cache, as JSON."""
    cache = dhd.FeatureCache(path)
    rows = cache.rows
    columns = ("path", "condition", "object", "split", "id")
    return {
        "length": len(cache),
        "present": cache.present.tolist(),
        "features": cache.features[cache.present].tolist(),
        "grid": None if cache.grid is None else cache.grid[cache.present].tolist(),
        **{name: list(getattr(rows, name)) for name in columns},
        **{
            name: [None if np.isnan(time) else float(time) for time in getattr(rows, name)]
            for name in ("start", "end")
        },
        "view": list(rows.column("view")),
        "conditions": cache.embed_text("condition", CONDITIONS).tolist(),
        "objects": cache.embed_text("object", OBJECTS).tolist(),
    }


def read_run(path):
    """All that the Python API shows of a run, as JSON."""
    name = json.loads((path / "run.json").read_bytes())["head"]
    run = dhd.Run.load(path, head=name if ":" in name else None, device="cpu")
    caches = {"images": "imported", "grid": "grid", "takes": "takes"}
    cache = dhd.FeatureCache(caches.get(path.name.split("-")[-1], "extracted"))
    features = torch.from_numpy(cache.features[:2]).float()
    if run.head.needs_grid(run.head.options):
        features = torch.cat([features, torch.from_numpy(cache.grid[:2]).flatten(2)], 2)
    members = ("head_name", "config", "history", "best_epoch", "train_seconds", "validation")
    return {
        **{member: getattr(run, member) for member in (*members, "bias")},
        "conditions": list(run.vocabulary.conditions),
        "objects": list(run.vocabulary.objects),
        "scores": run.head.scores(features, run.head.encode_words(run.head.lexicon)).tolist(),
    }


def write_inputs(folder):
    """Encoders, media, features, manifests and a user's head."""
    rng = np.random.default_rng(0)
    tiny_sentences(folder / "sentences")
    tiny_clip(folder / "clip")
    weights = load_file(file := folder / "clip/open_clip_model.safetensors")
    tokens = weights["token_embedding.weight"]
    weights["token_embedding.weight"] = tokens[torch.arange(len(tokens)) % 61]  # 3 MB that zip well
    save_file(weights, file)
    (folder / "stored_head.py").write_text(_OWN_HEAD_SOURCE)
    _write_videos(folder, rng)
    _write_image_features(folder, rng)


def _labels(copies):
    """Training lacks three pairs: one is kept for val, and two for test."""
    rows = []
    for (i, condition), (j, thing) in product(enumerate(CONDITIONS), enumerate(OBJECTS)):
        held_for = {(0, 0): "val", (1, 1): "test", (2, 2): "test"}.get((i, j))
        splits = [held_for] * 3 if held_for else ["train", "train", "val", "test"]
        rows += [{"condition": condition, "object": thing, "split": s} for s in splits * copies]
    return [
        row | {"id": f"clip{number}", "view": ("ego", "exo")[number % 2]}
        for number, row in enumerate(rows)
    ]


def _frames(condition, thing, rng):
    """Two frames of four blocks: the object colours them, and the condition lights one."""
    blocks = rng.integers(0, 70, (2, 2, 2, 3))
    blocks[..., OBJECTS.index(thing)] += 100
    blocks.reshape(2, 4, 3)[1, CONDITIONS.index(condition)] += 80
    return list(blocks.repeat(16, 1).repeat(16, 2).astype(np.uint8))


def _write_videos(folder, rng):
    """Segments of a take, an image, a folder of frames and a file that does not exist."""
    rows = _labels(1)
    frames = [frame for row in rows for frame in _frames(row["condition"], row["object"], rng)]
    write_video(folder / "take.mp4", frames, fps=2)
    write_video(folder / "new.mp4", _frames("open", "mug", rng), fps=2)
    rows = [{"path": "take.mp4", "start": i, "end": i + 1} | row for i, row in enumerate(rows)]
    rows[-1]["end"] = ""
    (folder / "frames").mkdir()
    stills = _frames("open", "door", rng) + _frames("open", "door", rng)
    names = ("café.png", "frames/1.png", "frames/2.png", "frames/10.png")
    for name, pixels in zip(names, stills, strict=True):
        Image.fromarray(pixels).save(folder / name)
    labels = {"condition": "open", "object": "door", "split": "train"}
    others = [{"path": path} | labels for path in ("café.png", "frames", "gone.mp4")]
    write_manifest(folder / "videos.csv", rows + others)
    other_way = {"val": "test", "test": "val", "train": "train"}
    write_manifest(folder / "relabelled.csv", [r | {"split": other_way[r["split"]]} for r in rows])


def _write_image_features(folder, rng):
    """Enough rows that a search goes through the index, and pair lists with a pair that none has.

    An imported clip's key depends on its path, so the paths are absolute.
    """
    rows = _labels(12)
    vectors = {word: rng.normal(size=8) for word in (*CONDITIONS, *OBJECTS)}
    features = np.array([vectors[row["condition"]] + vectors[row["object"]] for row in rows])
    np.save(folder / "images.npy", (features + rng.normal(size=features.shape)).astype(np.float16))
    pairs = dict.fromkeys((row["condition"], row["object"], row["split"]) for row in rows)
    write_manifest(
        folder / "images.pairs.csv",
        [
            dict(zip(("condition", "object", "split"), pair, strict=True))
            for pair in (*pairs, ("lift", "box", "test"))
        ],
    )
    write_manifest(
        folder / "images.csv",
        [{"path": f"/images/{r['id']}.jpg", "pair_lists": "images.pairs.csv"} | r for r in rows],
    )
