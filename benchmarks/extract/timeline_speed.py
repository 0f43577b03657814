"""`dhd extract VIDEOS -o CACHE` against float32 and against a peer, and a cold `dhd search`.

python -m benchmarks.extract.timeline_speed VIDEO FOLDER [--peer COMMAND]

VIDEO is any real one that moves throughout. A peer's COMMAND embeds {video} into the folder
{output}, and prints its seconds of work, loading apart.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from huggingface_hub.constants import HF_HOME

from benchmarks.shared.footage import SEGMENT_SECONDS, joined, segment

SENTENCE = "someone opens the fridge"


def dhd(*arguments):
    """The seconds that a new process took, and its JSON."""
    command, began = [sys.executable, "-m", "dhd", *map(str, arguments), "--json"], time.monotonic()
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return time.monotonic() - began, json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND")
    options = parser.parse_args()
    work = options.folder / "work"
    shutil.rmtree(work, ignore_errors=True)
    os.environ |= {"HF_HOME": HF_HOME, "XDG_CACHE_HOME": str(work / "home")}  # nothing prepared

    def extract(name, parts, *flags):
        video = joined(parts, work / name / "videos/video.mp4")
        whole, summary = dhd("extract", video.parent, "-o", work / name / "cache", *flags)
        stages = summary["seconds"]
        working = stages["encoding"] + stages["waiting_for_decoders"] + stages["writing"]
        rate = len(parts) * SEGMENT_SECONDS / working
        print(
            f"{name}: {rate:.2f}x real time. "
            f"{summary['frames_encoded']} frames in {summary['precision']} took {working:.1f} s, "
            f"and starting {whole - working:.1f} s.",
            flush=True,
        )
        return rate

    moving = segment(options.video, options.folder)
    extract("a first start", [moving] * 4)
    exact = "--precision", "float32"
    extract("float32 at 2 a second", [moving] * 16, *exact, "--fps", 2)
    baseline = extract("float32", [moving] * 16, *exact)
    ours = extract("no flags", [moving] * 48)
    print(f"With no flags it is {ours / baseline:.2f} times as fast as in float32.")
    for command in options.peer:
        names = {"video": joined([moving] * 16, work / "peer/video.mp4"), "output": work / "peer"}
        words = [word.format(**names) for word in shlex.split(command)]
        seconds = float(subprocess.check_output(words).split()[-1])
        rate = 16 * SEGMENT_SECONDS / seconds
        print(f"{command}: {rate:.2f}x real time. dhd is {ours / rate:.2f} times as fast.")

    for name, steady_rate in (("nine tenths still", False), ("the same at 4 Mbit/s", True)):
        still = segment(options.video, options.folder, still=True, steady_rate=steady_rate)
        parts = [still] * 5 + [moving] + [still] * 4
        extract(name, parts * 8)

    cold = median(dhd("search", work / "no flags/cache", SENTENCE)[0] for _ in range(3))
    print(f"A cold search: {cold:.1f} s.")


if __name__ == "__main__":
    main()
