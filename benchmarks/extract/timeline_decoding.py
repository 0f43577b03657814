"""Decoding alone for the default timeline, against `ffmpeg -vf fps` on the same cores.

python -m benchmarks.extract.timeline_decoding VIDEO FOLDER

Both give a 224 x 224 RGB frame a second. VIDEO is any real one that moves throughout.
"""

import argparse
import os
import time
from pathlib import Path

from benchmarks.shared.footage import SEGMENT_SECONDS, ffmpeg, joined, segment
from dhd.media.pool import DecodePool
from dhd.media.preprocessing import Preprocessing
from dhd.media.sampling import Clip, MediaFile
from dhd.media.tasks import plan_tasks

CASES = {
    "1080p H.264": {"height": 1080},
    "1080p H.264 without B-frames": {"height": 1080, "b_frames": False},
    "1080p H.264, a keyframe every 1 s": {"height": 1080, "keyframes": 1},
    "1080p H.264, a keyframe every 8 s": {"height": 1080, "keyframes": 8},
    "1080p H.264, still": {"height": 1080, "still": True},
    "1080p HEVC": {"height": 1080, "codec": "hevc"},
    "4K H.264": {"height": 2160},
    "4K HEVC": {"height": 2160, "codec": "hevc"},
}
SIGLIP = Preprocessing(
    resize="squash", height=224, width=224, interpolation="bilinear", mean=[0] * 3, std=[1] * 3
)
CORES, STRETCH = len(os.sched_getaffinity(0)), 64


def with_dhd(path, seconds):
    stretches = [
        Clip(first, first, first + STRETCH, STRETCH) for first in range(0, seconds, STRETCH)
    ]
    file = MediaFile(str(path), "video", stretches)
    tasks = plan_tasks([file], 8, SIGLIP, "av", CORES, SIGLIP.least_side)
    with DecodePool(tasks, workers=CORES, timeout=60, backlog=8) as pool:
        steps = sum(len(uses) for _, answer in pool.answers() for uses in answer.uses)
    assert steps == seconds


def with_ffmpeg(path, seconds):
    filters = "fps=1,scale=224:224:flags=bilinear,format=rgb24"
    ffmpeg("-i", path, "-vf", filters, "-f", "rawvideo", os.devnull)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments, seconds = parser.parse_args(), STRETCH * CORES
    for name in arguments.cases:
        part = segment(arguments.video, arguments.folder, **CASES[name])
        path = joined([part] * (seconds // SEGMENT_SECONDS), arguments.folder / "joined.mp4")
        rates = []
        for decode in (with_dhd, with_ffmpeg):
            began = time.perf_counter()
            decode(path, seconds)
            rates.append(seconds / (time.perf_counter() - began))
        ours, theirs = rates
        print(f"{name}: {ours:.1f}x real time, ffmpeg {theirs:.1f}x, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
