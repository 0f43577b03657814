"""CPU time to convert a span of 1080p video for a browser, against `ffmpeg` on the same job.

python -m benchmarks.search.conversion VIDEO FOLDER

VIDEO is any real one that moves throughout. dhd is warm, as in a server; ffmpeg's start counts.
"""

import argparse
import os
import statistics
from pathlib import Path

from benchmarks.shared.footage import ffmpeg, segment
from dhd.media.export import PREVIEW_X264, export_clip

CASES = {"H.264 in MPEG-TS": ("h264", "ts"), "HEVC in Matroska": ("hevc", "mkv")}
START, SECONDS, WIDTH, ROUNDS = 1, 6, 960, 3


def with_dhd(source, output):
    export_clip(str(source), START, START + SECONDS, output, WIDTH)


def with_ffmpeg(source, output):
    ffmpeg(
        *("-ss", START, "-i", source, "-t", SECONDS, "-vf", f"scale={WIDTH}:-2:flags=bilinear"),
        *("-c:v", "libx264", *(a for k, v in PREVIEW_X264.items() for a in (f"-{k}", v))),
        *("-c:a", "aac", "-movflags", "+faststart", output),
    )


def cpu_seconds(convert, *arguments):
    """Of all threads, and of the programs that ended meanwhile."""
    before = sum(os.times()[:4])
    convert(*arguments)
    return sum(os.times()[:4]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    for name, (codec, suffix) in CASES.items():
        picture = segment(arguments.video, arguments.folder, height=1080, codec=codec)
        source, output = picture.with_suffix(f".{suffix}"), arguments.folder / "converted.mp4"
        noise = "-f", "lavfi", "-i", "anoisesrc=color=pink", "-ac", 2, "-c:a", "ac3", "-shortest"
        ffmpeg("-i", picture, *noise, "-map", "0:v", "-map", "1:a", "-c:v", "copy", source)
        rounds = [
            [cpu_seconds(convert, source, output) for convert in (with_dhd, with_ffmpeg)]
            for _ in range(ROUNDS)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: {ours:.2f} s of CPU, ffmpeg {theirs:.2f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
