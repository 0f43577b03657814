"""Peak memory of `dhd extract` on a 1-minute and a 60-minute take, 38 clips a minute.

The encoder is small, so that its own memory does not hide the rest.
"""

import argparse
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import av
import psutil

from benchmarks.shared.takes import (
    SMALL_CLIP,
    scattered_clips,
    seeded_clip,
    write_clips,
    write_take,
)


def repeated(take, path, times):
    """The take played `times` times over, without encoding it again."""
    with av.open(str(path), "w") as target:
        for number in range(times):
            with av.open(str(take)) as source:
                video = source.streams.video[0]
                if number == 0:
                    stream = target.add_stream_from_template(video)
                for packet in (packet for packet in source.demux(video) if packet.size):
                    packet.pts += number * video.duration
                    packet.dts += number * video.duration
                    packet.stream = stream
                    target.mux(packet)
    return path


def peak_megabytes(*arguments):
    """The highest resident memory of the command's own process, and of its decode workers."""
    job = psutil.Popen([sys.executable, "-m", "dhd", *map(str, arguments)], stdout=sys.stderr)
    own = workers = 0
    while job.poll() is None:
        with suppress(psutil.Error):
            own = max(own, job.memory_info().rss)
            # Until it starts its own program, a new child shows its parent's memory.
            started = (child for child in job.children() if child.cmdline() != job.cmdline())
            workers = max(workers, sum(child.memory_info().rss for child in started))
        time.sleep(0.1)
    if job.returncode:
        raise SystemExit(job.returncode)
    return own / 1e6, workers / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--height", type=int, default=448)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        encoder = seeded_clip(folder / "model", SMALL_CLIP)
        options = ("--encoder", encoder, "--device", "cpu", "--workers", 1)
        size = (chosen.height * 8 // 9 * 2, chosen.height)
        scene = write_take(folder / "scene.mp4", seconds=20, size=size)
        for minutes in (1, chosen.minutes):
            take = repeated(scene, folder / f"{minutes}.mp4", 3 * minutes)
            manifest = write_clips(take.with_suffix(".csv"), scattered_clips([take], minutes))
            own, worker = peak_megabytes("extract", manifest, "-o", take.with_suffix(""), *options)
            print(
                f"{minutes:3} min ({take.stat().st_size / 1e6:,.0f} MB): {own:,.0f} MB, "
                f"and {worker:,.0f} MB in the decode worker",
                flush=True,
            )


if __name__ == "__main__":
    main()
