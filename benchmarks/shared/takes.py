"""Generated takes and seeded encoders, so that the extraction benchmarks download nothing."""

import csv
import json
import struct

import av
import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file

CLIPS_PER_MINUTE, CLIP_SECONDS = 38, 4

SMALL_CLIP = {
    "embed_dim": 512,
    "vision_cfg": {"image_size": 224, "patch_size": 32, "width": 64, "layers": 1},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}
"""Takes and gives what ViT-B-32 does, at almost no cost."""


def seeded_clip(folder, config=None):
    """Save a CLIP, by default of the ViT-B-32 architecture. Returns its name for `--encoder`."""
    config = config or open_clip.get_model_config("ViT-B-32")
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def write_take(path, *, seconds=60, fps=30, size=(796, 448), keyframe_interval=250):
    """H.264 of a swaying camera over a textured scene, with a thing that crosses it."""
    random, (width, height) = np.random.default_rng(0), size
    layers = (
        Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8))
        for cells in (8, 60, 400)
    )
    scene = np.mean([layer.resize((2 * width, 2 * height)) for layer in layers], 0).astype(np.uint8)
    side = height // 2
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "g": str(keyframe_interval), "crf": "20"}
        stream = container.add_stream("libx264", rate=fps, options=options)
        stream.width, stream.height, stream.thread_type = width, height, "FRAME"
        for number in range(seconds * fps):
            sway = (1 + np.sin(number / fps * np.array([0.7, 1.1, 1.9]))) / 2
            left, top, place = (sway * [width, height, width - side]).astype(int)
            pixels = scene[top : top + height, left : left + width].copy()
            pixels[side // 2 :][:side, place : place + side] = scene[top : top + side, :side]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


def copies(take, count):
    """Files that show the same but differ in an unused MP4 box, so each is extracted anew."""
    content = take.read_bytes()
    paths = [take.with_stem(f"{take.stem}-{number}") for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(content + struct.pack(">I4sQ", 16, b"free", number))
    return paths


def scattered_clips(takes, minutes=1):
    """(path, start, end) at random moments, as captions are: clips overlap and leave gaps."""
    random, count = np.random.default_rng(0), CLIPS_PER_MINUTE * minutes
    return [
        (take, start, start + CLIP_SECONDS)
        for take in takes
        for start in np.sort(random.uniform(0, 60 * minutes - CLIP_SECONDS, count)).tolist()
    ]


def write_clips(path, clips):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("path", "start", "end", "condition", "object", "split"))
        writer.writerows(
            (*clip, f"verb {number % 2}", f"thing {number // 2 % 2}", "train")
            for number, clip in enumerate(clips)
        )
    return path
