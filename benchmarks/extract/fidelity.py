"""Check a folder's cache against a plain sequential decode and the libraries' own code.

Frames must be equal pixel for pixel, unless dhd converts them, as it does HDR. Features and text
are compared by cosine with those of the encoder's own documented pipeline, in float32.
"""

import argparse
import math
import tempfile
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from torch.nn.functional import cosine_similarity

import dhd
from benchmarks.shared.reference_encoders import reference
from benchmarks.shared.takes import seeded_clip
from dhd.media.sampling import Clip, MediaFile, sample

WORDS = ["open", "pick up", "Cutting Board", "crème brûlée"]


def sequential_frames(path, count):
    with av.open(path) as container:
        stream = container.streams.best("video")
        frames = list(container.decode(stream))
        starts = np.array([frame.time for frame in frames]) - frames[0].time
        last = frames[-1].duration * stream.time_base or 1 / stream.guessed_rate
        times = (starts[-1] + float(last)) * (np.arange(count) + 0.5) / count
        shown = [frames[number] for number in np.searchsorted(starts, times + 1e-6, "right") - 1]
        turns = round(frames[0].rotation / 90)
        return [Image.fromarray(np.rot90(f.to_ndarray(format="rgb24"), turns)) for f in shown]


def our_frames(path, count):
    file = MediaFile(path, "video", [Clip(0, math.nan, math.nan)])
    return [image for image, uses in sample(file, count) for _ in uses]


def lowest_cosine(ours, theirs):
    ours = torch.from_numpy(ours).double()
    ours = ours.mean(0, keepdim=True) if len(theirs) == 1 else ours
    return cosine_similarity(ours, theirs.double()).min().item()


def check(caches):
    """`caches` are one for each precision."""
    first = next(iter(caches.values()))
    identity, theirs = first.identity, reference(first.identity.encoder)
    equal, cosines = 0, {precision: [] for precision in caches}
    for row, path in enumerate(first.rows.path):
        frames = our_frames(path, identity.sampled_frames)
        if all(map(np.array_equal, sequential_frames(path, len(frames)), frames)):
            equal += 1
        else:
            print(f"Other frames: {path}")
        expected = theirs.clip(frames)
        for precision, cache in caches.items():
            cosines[precision].append(lowest_cosine(cache.features[row], expected))
    words = (theirs.texts or reference(identity.text_encoder).texts)(WORDS)
    print(f"{identity.encoder}: {equal} of {len(first)} videos have a sequential decode's frames")
    for precision, found in cosines.items():
        print(f"  features in {precision}: lowest cosine {min(found):.5f}")
    print(f"  text: lowest cosine {lowest_cosine(first.embed_text('object', WORDS), words):.5f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder, or a manifest of whole videos")
    parser.add_argument("--encoder", help="default: ViT-B-32 with seeded weights")
    parser.add_argument("--frames", type=int)
    parser.add_argument("--precisions", default="float32,auto")
    parser.add_argument("--device", default="cpu", help="for dhd; the reference runs on the CPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        encoder = options.encoder or seeded_clip(Path(folder, "model"))
        settings = {"encoder": encoder, "frames": options.frames, "device": options.device}
        settings["timeline"] = False
        check(
            {
                name: dhd.build_cache(
                    options.videos, Path(folder, name), precision=name, **settings
                )
                for name in options.precisions.split(",")
            }
        )


if __name__ == "__main__":
    main()
