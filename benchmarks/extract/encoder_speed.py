"""Time whole extractions with a published transformers encoder on the CPU, against two baselines.

- The bare encoder: the library's own model on input that is ready, at dhd's precision, in the
  fastest of several ways to run it.
- A script that uses transformers as the model's card shows, a clip at a time.

Each job is a process of its own, timed from its start to its exit. Videos are repeated until
there are --clips. The script does the same job, unless --baseline-clips makes it shorter: its
time is then scaled from the difference to a job of four clips, so that it starts only once too.
"""

import argparse
import copy
import json
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from transformers import AutoModel

from benchmarks.shared.takes import copies
from dhd.encoders.runner import choose_precision
from dhd.extract.launch import detect_launch

FRAMES = 8

MODEL_CARD = """
import sys, pathlib, av, numpy as np, torch
from transformers import AutoModel, AutoProcessor
model = AutoModel.from_pretrained(sys.argv[1])
processor = AutoProcessor.from_pretrained(sys.argv[1])
for path in pathlib.Path(sys.argv[2]).glob("*.mp4"):
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    images = [frames[(2 * i + 1) * len(frames) // 16].to_image() for i in range(8)]
    with torch.no_grad():
        output = model.get_image_features(**processor(images=images, return_tensors="pt"))
    np.save(path.with_suffix(".npy"), output.pooler_output.numpy())
"""


def repeated(videos, count, folder):
    folder.mkdir()
    for number, video in enumerate(videos):
        original = Path(shutil.copyfile(video, folder / f"{number}.mp4"))
        copies(original, len(range(number, count, len(videos))))
        original.unlink()
    return folder


def run(*arguments):
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began, done.stdout


def bare_rate(repository, precision, cores):
    full, dtype = AutoModel.from_pretrained(repository).eval(), getattr(torch, precision)
    cast, side = copy.deepcopy(full).to(dtype), full.config.vision_config.image_size

    def encode(model, batch):
        casts = model is full and dtype != torch.float32
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, casts):
            model.get_image_features(pixel_values=batch.to(model.dtype))

    rates = []
    for model, lanes, size in [(cast, 1, 16), (cast, cores, 4), (cast, cores, 16), (full, 1, 32)]:
        batches = [torch.randn(size, 3, side, side)] * (32 * cores // size)
        with ThreadPoolExecutor(lanes, "", torch.set_num_threads, (cores // lanes,)) as pool:
            list(pool.map(encode, [model] * lanes, batches[:lanes]))
            began = time.perf_counter()
            list(pool.map(encode, [model] * len(batches), batches))
        rates.append(size * len(batches) / (time.perf_counter() - began))
        how = "cast weights" if model is cast else "autocast"
        print(f"  bare encoder, {how}, {lanes} x batches of {size}: {rates[-1]:.2f} frames/s")
    return max(rates)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder of MP4 files")
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--clips", type=int, default=240)
    parser.add_argument("--baseline-clips", type=int)
    options = parser.parse_args()
    videos, frames = sorted(options.videos.glob("*.mp4")), FRAMES * options.clips

    with tempfile.TemporaryDirectory() as scratch:

        def job(name, clips, arguments):
            folder = repeated(videos, clips, Path(scratch, f"{name}-{clips}"))
            return run(*arguments(folder))

        def extract(encoder, *flags):
            flags += "--encoder", encoder, "--device", "cpu", "--json"
            return lambda folder: ("-m", "dhd", "extract", folder, "-o", f"{folder}.cache", *flags)

        in_torch = "--precision", choose_precision(None, torch.device("cpu"))
        ours, output = job("dhd", options.clips, extract(f"hf:{options.model}", *in_torch))
        summary = json.loads(output)
        working = sum(
            summary["seconds"][s] for s in ("encoding", "waiting_for_decoders", "writing")
        )
        print(f"dhd in {summary['precision']}: {ours:.0f} s, {frames / ours:.2f} frames/s")
        bare = bare_rate(options.model, summary["precision"], detect_launch().cores)
        shares = (summary["frames_encoded"] / seconds / bare for seconds in (ours, working))
        print("dhd / the bare encoder: {:.0%}, or {:.0%} once the model is loaded".format(*shares))

        def model_card(folder):
            return "-c", MODEL_CARD, options.model, folder

        clips = options.baseline_clips or options.clips
        seconds, _ = job("card", clips, model_card)
        if clips != options.clips:
            least, _ = job("card", 4, model_card)
            seconds = least + (seconds - least) * (options.clips - 4) / (clips - 4)
        print(f"dhd / the model card ({frames / seconds:.2f} frames/s): {seconds / ours:.2f} x")


if __name__ == "__main__":
    main()
