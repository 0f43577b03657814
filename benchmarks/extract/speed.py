"""Time extraction against the usual loop and against the encoder alone.

The takes are a minute of 448p H.264 with 38 four-second clips each; the encoder has the ViT-B-32
architecture and seeded weights. The usual loop opens the take with decord for every clip, applies
open_clip's PIL transform and encodes one clip a batch. It is left out if decord is not installed.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import open_clip
import torch
from PIL import Image

from benchmarks.shared.takes import (
    CLIPS_PER_MINUTE,
    SMALL_CLIP,
    copies,
    scattered_clips,
    seeded_clip,
    write_clips,
    write_take,
)
from dhd.encoders.encoder_set import EncoderSet
from dhd.extract.launch import detect_launch
from dhd.extract.pipeline import extract
from dhd.extract.settings import Settings
from dhd.manifest.read_write import read_manifest

FRAMES = 8


@dataclass
class Rate:
    wall: float = 0.0
    per_core: float = 0.0
    """Frames for each second of CPU, in this process and its children."""


@contextmanager
def timed(name, frames):
    rate, began, cpu = Rate(), time.perf_counter(), sum(os.times()[:4])
    yield rate
    rate.wall = frames / (time.perf_counter() - began)
    rate.per_core = frames / (sum(os.times()[:4]) - cpu)
    print(f"  {name:46}{rate.wall:9,.1f} frames/s {rate.per_core:9,.1f} per core", flush=True)


def usual_batches(clips, transform, threads=0):
    import decord  # only now: imported before CUDA starts, it can crash

    for path, start, end in clips:
        reader = decord.VideoReader(str(path), num_threads=threads)
        times = start + (end - start) * (np.arange(FRAMES) + 0.5) / FRAMES
        frames = reader.get_batch((times * reader.get_avg_fps()).astype(int)).asnumpy()
        yield torch.stack([transform(Image.fromarray(frame)) for frame in frames])


@contextmanager
def torch_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(before)


def encode(model, batch):
    on_gpu = batch.is_cuda
    with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=on_gpu):
        return model.encode_image(batch).float().cpu()


def encoder_alone(model, device, cores):
    """The best way to run open_clip's model on input that is ready and in place."""
    on_cpu = device == "cpu"
    ways = [(1, 64, 1), (cores, 32, 2 * cores)] if on_cpu else [(1, 256, 40)]
    rates = []
    for lanes, size, count in ways:
        batch = torch.randn(size, 3, 224, 224, device=device)
        with (
            torch_threads(cores),
            ThreadPoolExecutor(lanes, "", torch.set_num_threads, (cores // lanes,)) as pool,
        ):
            list(pool.map(encode, [model] * lanes, [batch[:8] if on_cpu else batch] * lanes))
            with timed(f"encoder alone, {lanes} x batches of {size}", size * count) as rate:
                list(pool.map(encode, [model] * count, [batch] * count))
        rates.append(rate.wall)
    return max(rates)


class Corner(torch.nn.Module):
    def forward(self, images):
        return images.flatten(2)[:, 0, :512]


def compare_decoding(manifest, settings, usual_clips, transform, cores):
    print("Decoding and preprocessing (frames that clips share count for each)")
    usual = []
    for name, threads in (("all threads", 0), ("one thread", 1)) if usual_clips else ():
        with (
            torch_threads(threads or cores),
            timed(f"usual loop, {name}", FRAMES * len(usual_clips)) as rate,
        ):
            for _ in usual_batches(usual_clips, transform, threads):
                pass
        usual.append(rate)
    # All of dhd's job but the model: checks, workers, transfer, normalisation and writing.
    encoder = EncoderSet(settings).image_encoder
    blank = {"encode_pixels": None, "encode_text": lambda texts, _: torch.ones(len(texts), 512)}
    with (
        patch.object(EncoderSet, "image_encoder", replace(encoder, model=Corner(), **blank)),
        timed("dhd", FRAMES * len(read_manifest(manifest))) as ours,
    ):
        extract(manifest, manifest.with_name("decoded"), replace(settings, workers=cores))
    if usual:
        print(
            f"dhd / the better usual loop: {ours.per_core / max(r.per_core for r in usual):.1f} x "
            f"per core, {ours.wall / max(r.wall for r in usual):.1f} x by the clock"
        )


def compare_whole_job(manifest, settings, usual_clips, transform, model, cores):
    print("With the encoder")
    alone = encoder_alone(model, settings.device, cores)
    if usual_clips:
        with timed("usual loop", FRAMES * len(usual_clips)) as usual:
            for batch in usual_batches(usual_clips, transform):
                encode(model, batch.to(settings.device))
    frames, began = FRAMES * len(read_manifest(manifest)), time.perf_counter()
    with timed("dhd, from loading the model to the last shard", frames) as ours:
        summary = extract(manifest, manifest.with_name("cache"), settings)
    seconds = time.perf_counter() - began
    print(*summary.lines(), sep="\n")
    with_loading, without = (
        summary.frames_encoded / span / alone
        for span in (seconds, seconds - summary.seconds["loading"])
    )
    print(
        f"dhd / the best encoder-alone rate, in distinct frames: {with_loading:.0%}, "
        f"or {without:.0%} once the model is loaded"
    )
    decoded = summary.frames_encoded / summary.decode_cpu_seconds
    print(f"Decode workers: {decoded:.0f} distinct frames a second per core")
    if usual_clips:
        print(f"dhd / the usual loop: {ours.wall / usual.wall:.1f} x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--takes", type=int, help="default: 2 a core on the CPU, else about 4")
    parser.add_argument("--keyframe-interval", type=int, default=250, help="250 is x264's default")
    parser.add_argument("--only", choices=("decoding", "encoding"))
    parser.add_argument("--no-usual-loop", action="store_true")
    parser.add_argument("--small", action="store_true", help="tiny takes and model, as a check")
    options = parser.parse_args()
    device, cores = options.device, detect_launch().cores
    count = options.takes or (2 * cores if device == "cpu" else 4 * max(cores - 1, 1))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sizes, config = ({"fps": 2, "size": (64, 48)}, SMALL_CLIP) if options.small else ({}, None)
        take = write_take(folder / "take.mp4", keyframe_interval=options.keyframe_interval, **sizes)
        clips = scattered_clips(copies(take, 1 if options.small else count))
        manifest = write_clips(folder / "manifest.csv", clips)
        encoder = seeded_clip(folder / "model", config)
        precision = "float32" if device == "cpu" else "float16"  # as the baselines run
        settings = Settings(encoder=encoder, device=device, frames=FRAMES, precision=precision)
        model, _, transform = open_clip.create_model_and_transforms(settings.encoder, device=device)
        with_usual_loop = find_spec("decord") and not options.no_usual_loop
        usual_clips = clips[:CLIPS_PER_MINUTE:2] if with_usual_loop else []
        print(
            f"{len(clips)} clips in takes of {take.stat().st_size * 8 / 60e6:.1f} Mbit/s,",
            f"{cores} cores, {'CPU' if device == 'cpu' else torch.cuda.get_device_name(device)}",
        )
        if options.only != "encoding":
            compare_decoding(manifest, settings, usual_clips, transform, cores)
        if options.only != "decoding":
            compare_whole_job(manifest, settings, usual_clips, transform, model.eval(), cores)


if __name__ == "__main__":
    main()
