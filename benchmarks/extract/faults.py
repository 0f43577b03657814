"""Break extractions in many ways, run them again, and compare with an unbroken run, bit for bit.

A small encoder that sleeps 2 s a batch stands in for a large one, so that the real saving interval
is put to the test at little cost. It takes about 15 minutes, most of them asleep. Linux only.
"""

import argparse
import multiprocessing
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

import dhd
from benchmarks.shared.takes import SMALL_CLIP, copies, seeded_clip, write_clips, write_take
from dhd.cache import shards
from dhd.cache.verify import verify
from dhd.cli import main as dhd_main
from dhd.encoders.runner import EncoderRunner

TAKES, CLIPS_PER_TAKE = 16, 50
BATCH_SECONDS, CLIPS_PER_BATCH = 2, 2
FORKING = multiprocessing.get_context("fork")  # a forked job need not import torch again


class Bench:
    def __init__(self, folder):
        take = write_take(folder / "take.mp4", seconds=CLIPS_PER_TAKE, fps=10, size=(64, 48))
        # Each take is cut at other times, so that features in the wrong row would show.
        clips = [
            (path, second + number / 100, second + 0.8 + number / 100)
            for number, path in enumerate(copies(take, TAKES))
            for second in range(CLIPS_PER_TAKE)
        ]
        vision = SMALL_CLIP["vision_cfg"] | {"image_size": 32, "patch_size": 8}
        encoder = seeded_clip(folder / "model", SMALL_CLIP | {"vision_cfg": vision})
        self.cache, self.rows = folder / "cache", len(clips)
        self.command = ["extract", str(write_clips(folder / "manifest.csv", clips))]
        self.command += ["-o", str(self.cache), "--encoder", encoder, "--device", "cpu"]
        self.command += ["--batch-size", str(8 * CLIPS_PER_BATCH)]
        self.batches = FORKING.RawValue("i")
        began = time.monotonic()
        self.start().join()
        self.unbroken_seconds = time.monotonic() - began
        self.unbroken = dhd.FeatureCache(self.cache).features[:]
        shutil.rmtree(self.cache)

    def start(self, batch_seconds=0, save_every=shards.SAVE_EVERY_SECONDS):
        def slowly(runner, frames):
            time.sleep(batch_seconds)
            self.batches.value += 1
            return encode(runner, frames)

        def job():
            sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
            signal.signal(signal.SIGINT, signal.default_int_handler)
            EncoderRunner.__call__, shards.SAVE_EVERY_SECONDS = slowly, save_every
            dhd_main(self.command)

        encode, self.batches.value = EncoderRunner.__call__, 0
        process = FORKING.Process(target=job)
        process.start()
        return process

    def held(self):
        return dhd.FeatureCache(self.cache).present.sum() if self.has("rows.h5") else 0

    def has(self, pattern):
        return any(self.cache.glob(pattern))

    def lost_to(self, harm, after_seconds):
        """Seconds of the encoder's work that were done but not kept."""
        before, process = self.held(), self.start(BATCH_SECONDS)
        time.sleep(after_seconds)
        harm(process.pid)
        process.join()
        assert process.exitcode, "the job ended before it was harmed"
        return BATCH_SECONDS * (self.batches.value - (self.held() - before) / CLIPS_PER_BATCH)

    def rerun_and_compare(self):
        to_do, process = self.rows - self.held(), self.start()
        process.join()
        assert process.exitcode == 0
        assert self.batches.value == -(-to_do // CLIPS_PER_BATCH), "finished work was done again"
        assert verify(self.cache).ok
        np.testing.assert_array_equal(dhd.FeatureCache(self.cache).features[:], self.unbroken)
        shutil.rmtree(self.cache)


def kills(bench, moments):
    def kill(pid):
        os.kill(pid, signal.SIGKILL)

    lost = [bench.lost_to(kill, moments.uniform(0, 60)) for _ in range(20)]
    return f"20 kills, each of which lost at most {max(lost):.0f} s (mean {np.mean(lost):.0f} s)"


def kills_while_writing(bench, moments):
    count = 0
    while count < 20:
        process = bench.start(save_every=0)
        process.join(moments.uniform(0, bench.unbroken_seconds / 2))
        process.kill()
        process.join()
        count += process.exitcode != 0
        if bench.held() == bench.rows:
            bench.rerun_and_compare()
    return "20 kills with a shard written after every batch"


def ctrl_c(bench, _):
    return f"lost {bench.lost_to(lambda pid: os.kill(pid, signal.SIGINT), 45):.0f} s"


def full_disk(bench, _):
    def refuse_writes(pid):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (1000, 1000))

    return f"lost {bench.lost_to(refuse_writes, 50):.0f} s"


def twice_at_once(bench, _):
    processes = [bench.start(save_every=0.2) for _ in range(2)]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    assert bench.held() == bench.rows
    return "both succeeded"


def lost_node(bench, _):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

    def node(rank):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
        place = [f"--node-rank={rank}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        command = [*torchrun, *place, "--local-addr=127.0.0.1", "-m", "dhd", *bench.command]
        return psutil.Popen(command, stdout=subprocess.DEVNULL)

    def wait_for(pattern):
        while not bench.has(pattern):
            assert first.poll() is None
            time.sleep(0.02)

    first, second = node(0), node(1)
    wait_for("rows.h5")
    for process in (second, *second.children()):
        process.kill()
    wait_for("reports/0-of-2.finished")
    held = bench.held()
    assert held < bench.rows
    assert (node(1).wait(), first.wait()) == (0, 0)
    assert bench.held() == bench.rows
    return f"one of two torchrun nodes was killed, leaving {held} of {bench.rows} rows, and rerun"


def main():
    faults = (kills, kills_while_writing, ctrl_c, full_disk, twice_at_once, lost_node)
    by_name = {fault.__name__: fault for fault in faults}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name)
    names = parser.parse_args().only
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)  # a thread pool does not survive a fork
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for name in names:
            outcome = by_name[name](bench, random.Random(0))
            bench.rerun_and_compare()
            print(f"{name}: {outcome}; the features equal the unbroken run's", flush=True)


if __name__ == "__main__":
    main()
