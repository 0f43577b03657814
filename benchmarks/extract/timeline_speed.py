"""`dhd extract VIDEOS -o CACHE` and a cold `dhd search`, against version 0.2 and against a peer.

python -m benchmarks.extract.timeline_speed VIDEO FOLDER --release SRC [--peer COMMAND]

VIDEO is any real one that moves throughout, and SRC the `src` folder of version 0.2. A peer's
COMMAND embeds {video} into the folder {output}, and prints its seconds of work, loading apart.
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

ENCODER = "hf:google/siglip2-base-patch16-224"
SENTENCE = "someone opens the fridge"


def dhd(*arguments, **environment):
    """The seconds that a new process took, and its JSON."""
    command, began = [sys.executable, "-m", "dhd", *map(str, arguments), "--json"], time.monotonic()
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
    return time.monotonic() - began, json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--release", required=True, metavar="SRC")
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND")
    options = parser.parse_args()
    work, release = options.folder / "work", {"PYTHONPATH": options.release}
    shutil.rmtree(work, ignore_errors=True)
    os.environ |= {"HF_HOME": HF_HOME, "XDG_CACHE_HOME": str(work / "home")}  # nothing prepared

    def extract(name, parts, *flags, against=None, **environment):
        video = joined(parts, work / name / "videos/video.mp4")
        whole, summary = dhd(
            "extract", video.parent, "-o", work / name / "cache", *flags, **environment
        )
        stages = summary["seconds"]
        working = stages["encoding"] + stages["waiting_for_decoders"] + stages["writing"]
        rate = len(parts) * SEGMENT_SECONDS / working
        print(
            f"{name}: {rate:.2f}x real time, {rate / (against or rate):.2f} times version 0.2. "
            f"{summary['frames_encoded']} frames in {summary['precision']} took {working:.1f} s, "
            f"and starting {whole - working:.1f} s.",
            flush=True,
        )
        return rate

    moving, as_readme = segment(options.video, options.folder), ("--timeline", "--encoder", ENCODER)
    before = extract("version 0.2", [moving] * 16, *as_readme, **release)
    extract("a first start", [moving] * 4, against=before)
    exact = "--precision", "float32"
    extract("float32 at 2 a second", [moving] * 16, *exact, "--fps", 2, against=before)
    extract("float32", [moving] * 16, *exact, against=before)
    ours = extract("no flags", [moving] * 48, against=before)
    for command in options.peer:
        names = {"video": joined([moving] * 16, work / "peer/video.mp4"), "output": work / "peer"}
        words = [word.format(**names) for word in shlex.split(command)]
        seconds = float(subprocess.check_output(words).split()[-1])
        rate = 16 * SEGMENT_SECONDS / seconds
        print(f"{command}: {rate:.2f}x real time. dhd is {ours / rate:.2f} times as fast.")

    for name, steady_rate in (("nine tenths still", False), ("the same at 4 Mbit/s", True)):
        still = segment(options.video, options.folder, still=True, steady_rate=steady_rate)
        parts = [still] * 5 + [moving] + [still] * 4
        before = extract(f"{name}, version 0.2", parts, *as_readme, **release)
        extract(name, parts * 8, against=before)

    rounds = [
        [
            dhd("search", work / name / "cache", SENTENCE, **environment)[0]
            for name, environment in (("no flags", {}), ("version 0.2", release))
        ]
        for _ in range(3)
    ]
    now, then = map(median, zip(*rounds, strict=True))
    print(f"A cold search: {now:.1f} s, against {then:.1f} s ({now / then:.2f}).")


if __name__ == "__main__":
    main()
