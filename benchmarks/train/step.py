"""One DHD step at the paper's C-EgoExo preset, against yardsticks timed in the same run.

    python -m benchmarks.train.step CACHE [--scale 0.1] [--device cuda] [--whole-run] [--small]

CACHE is made synthetically if it does not exist. From a tenth upward it has the full vocabulary,
so a step costs the same at any such scale. The batched plain step needs about 10 GB.
"""

import argparse
import logging
import statistics
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import torch

import dhd
from benchmarks.shared import plain_dhd
from benchmarks.shared.synthetic import make_cache
from dhd.base.device import denormals_flushed
from dhd.heads.dhd.model import DHD
from dhd.runs.config import resolve_config
from dhd.train.data import TrainingData
from dhd.train.loader import BatchLoader
from dhd.train.step import Trainer

PRESET = "c-egoexo"
SMALL = {"width": 64, "batch_size": 64, "epochs": 2}


def tuned_step(data, task, config, device):
    head = DHD(task, config.options).to(device)
    loader = BatchLoader(data, config.training.batch_size, None, device)
    sample, *labels = loader.calibration_sample()
    head.calibrate(sample, *labels)
    trainer = Trainer(head, config.training, loader.steps)
    trainer.prepare(sample[: loader.batch_size], torch.stack(labels)[:, : loader.batch_size])
    rng = np.random.default_rng(0)
    batches = (batch for _ in iter(int, 1) for batch in loader.batches(rng))
    return lambda: trainer.step(*next(batches), config.training.learning_rate, 0)


def plain_step(data, task, config, device, copula):
    """The equations as printed, with a dense KDE, and an HDF5 read for each sample."""
    head = DHD(task, config.options).to(device)
    head.calibrate(torch.from_numpy(data.cache.features[:256]).to(device).float(), None, None)
    optimizer = torch.optim.AdamW(head.parameters(), config.training.learning_rate)
    places = {}
    for path in (data.cache.path / "shards").glob("*.h5"):
        shard = h5py.File(path)
        features = shard["features"]
        places |= {key: (features, slot) for slot, key in enumerate(shard["key"][:].tolist())}
    keys, rng = data.cache.keys[data.train.rows].tolist(), np.random.default_rng(0)

    def step():
        batch = rng.choice(len(keys), config.training.batch_size, replace=False)
        clips = [features[slot] for features, slot in (places[keys[i]] for i in batch)]
        labels = np.stack(np.divmod(data.train.pairs[batch], len(data.vocabulary.objects)))
        features = torch.from_numpy(np.stack(clips)).to(device).float()
        loss = plain_dhd.loss(head, features, *torch.from_numpy(labels).to(device), copula)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def matrix_product(side, device):
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32  # as the step's
    a, b, out = torch.randn(3, side, side, device=device, dtype=dtype)
    return lambda: torch.mm(a, b, out=out)


def frame_encoder(frames, device):
    """ViT-B-32 on frames that are already decoded and on the device, which flatters it."""
    import open_clip

    dtype = torch.float16 if device.type == "cuda" else torch.float32
    tower = open_clip.create_model("ViT-B-32").visual.to(device, dtype).eval()
    pixels = torch.randn(frames, 3, 224, 224, device=device, dtype=dtype)
    return torch.no_grad()(lambda: tower(pixels))


def seconds(call, repeats, device):
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / repeats


def whole_run(data, settings, device, step, plain):
    """Times `dhd.fit` from the cache on disk. `step` and `plain` are the seconds of one step."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dhd").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run = dhd.fit(data.cache.path, folder, preset=PRESET, config=settings, device=str(device))
        taken = time.perf_counter() - started
        steps = len(run.history) * (len(data.train) // run.config["batch_size"])
        print(
            f"dhd.fit, {len(run.history)} epochs of {len(data.train):,} clips, each validated on "
            f"{len(data.val):,}: {taken:.1f} s; val AUC {run.validation['closed']['auc']:.1f}"
        )
        for name, each in (("dhd steps", step), ("of the faster plain steps", plain)):
            alone = steps * each
            print(f"{steps:,} {name} would take {alone:,.1f} s, {alone / taken:.2f} x dhd.fit")
        started = time.perf_counter()
        run.evaluate(world="open")
        print(f"open-world evaluation of the test split: {time.perf_counter() - started:.1f} s")


@denormals_flushed()  # as dhd.fit does; the baselines gain from it too
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--whole-run", action="store_true", help="also train all 50 epochs")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see that it runs")
    arguments = parser.parse_args()
    device, on_cuda = arguments.device, arguments.device.type == "cuda"
    data = TrainingData(make_cache(arguments.cache, arguments.scale))
    task = data.task
    settings, side, cpu_frames = (SMALL, 512, 2) if arguments.small else ({}, 4096, 32)
    config = resolve_config(DHD, task, PRESET, settings)
    step_frames = config.training.batch_size * task.frames
    timed_frames = step_frames if on_cuda else cpu_frames
    cases = {
        "tuned": (tuned_step(data, task, config, device), 200 if on_cuda else 3),
        "product": (matrix_product(side, device), 200 if on_cuda else 3),
        "plain": (plain_step(data, task, config, device, plain_dhd.dense_log_copula), 1),
        "looped": (plain_step(data, task, config, device, plain_dhd.dense_log_copula_by_sample), 1),
    }
    if find_spec("open_clip"):
        cases["encoder"] = frame_encoder(timed_frames, device), 1
    else:
        print("Without open_clip, the step that re-encodes its frames is left out.")
    # The cases take turns, so that a busy moment does not fall on one of them. One round warms up.
    rounds = [
        {name: seconds(call, repeats, device) for name, (call, repeats) in cases.items()}
        for _ in range(arguments.rounds + 1)
    ]
    median = {name: statistics.median(times[name] for times in rounds[1:]) for name in cases}
    step = median["tuned"]
    where = torch.cuda.get_device_name(device) if on_cuda else f"{torch.get_num_threads()} threads"
    print(f"{where}, torch {torch.__version__}, vocabulary {data.vocabulary.shape}")
    rows = {
        "dhd step": step,
        "plain, KDE for the whole batch": median["plain"],
        "plain, KDE a sample at a time": median["looped"],
        "100 GFLOP of matrix products": median["product"] * 100e9 / (2 * side**3),
    }
    if "encoder" in median:
        encoding = median["encoder"] * step_frames / timed_frames
        rows["step that re-encodes its frames"] = step + encoding
    for name, taken in rows.items():
        print(f"{name:32} {1000 * taken:10.2f} ms {taken / step:8.2f} x the dhd step")
    if arguments.whole_run:
        whole_run(data, settings, device, step, min(median["plain"], median["looped"]))


if __name__ == "__main__":
    main()
