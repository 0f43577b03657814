"""Kills, full disks and dying decoders. benchmarks/extract/faults.py has more."""

import itertools
import json
import math
import multiprocessing
import os
import re
import resource
import signal
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from PIL import Image
from support.media import numbered_frame, write_video

import dhd
from dhd.cache import shards
from dhd.encoders.runner import EncoderRunner
from dhd.extract.embed import embed_clips
from dhd.media import clips, pool
from dhd.media.thumbnails import clip_frames

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


def start(job):
    """A forked process, which need not import torch again."""
    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    return process


def slow_down_the_encoder(monkeypatch, seconds):
    encode = EncoderRunner._encode
    monkeypatch.setattr(EncoderRunner, "_encode", lambda *a: time.sleep(seconds) or encode(*a))


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_a_rerun_completes(extract, manifest, cache, unbroken):
    kept = dhd.FeatureCache(cache).present.sum()
    assert json.loads(extract(manifest, "--json").stdout)["extracted"] == 12 - kept
    np.testing.assert_array_equal(dhd.FeatureCache(cache).features[:], unbroken)
    return kept


def test_sigkill_loses_only_what_was_not_saved(tmp_path, extract, manifest, unbroken, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shards, "SAVE_EVERY_SECONDS", 0)
        slow_down_the_encoder(patch, 0.3)
        for saved in range(2):
            process = start(lambda: extract(manifest))
            wait_for(lambda: len(list(tmp_path.glob("cache/shards/*.h5"))) > saved)  # noqa: B023
            process.kill()
            process.join()
    assert 0 < assert_a_rerun_completes(extract, manifest, tmp_path / "cache", unbroken) < 12


@pytest.mark.usefixtures("surveyed")
def test_finished_clips_are_saved_while_a_slow_batch_runs(tmp_path, extract, manifest, monkeypatch):
    encode, calls = EncoderRunner._encode, itertools.count()

    def stall_until_saved(*arguments):
        if next(calls):
            wait_for(lambda: list(tmp_path.glob("cache/shards/*.h5")))
        return encode(*arguments)

    monkeypatch.setattr(shards, "SAVE_EVERY_SECONDS", 1.5)
    monkeypatch.setattr(EncoderRunner, "_encode", stall_until_saved)
    assert json.loads(extract(manifest, "--json").stdout)["extracted"] == 12


@pytest.mark.usefixtures("surveyed")
def test_the_summary_counts_batches_that_overflowed(extract, manifest, monkeypatch):
    run = EncoderRunner._run

    def overflow_in_half(runner, forward, frames, precision):
        return run(runner, forward, frames, "float32") * (1 if precision == "float32" else np.inf)

    monkeypatch.setattr(EncoderRunner, "_run", overflow_in_half)
    assert "6 batches overflowed" in extract(manifest, "--precision", "float16").stdout


@pytest.mark.usefixtures("surveyed")
def test_ctrl_c_saves_finished_clips(tmp_path, extract, manifest, unbroken, monkeypatch):
    add, added = shards.ShardWriter.add, []

    def add_then_interrupt(writer, key, features):
        add(writer, key, features)
        added.append(key)
        if len(added) == 5:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(shards.ShardWriter, "add", add_then_interrupt)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        assert "Aborted" in extract(manifest, fails=True).stderr
    finally:
        signal.signal(signal.SIGINT, before)
    assert assert_a_rerun_completes(extract, manifest, tmp_path / "cache", unbroken) == 5


@pytest.mark.usefixtures("surveyed")
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, extract, manifest, unbroken, monkeypatch):
    def job():
        write_shard = shards.write_shard

        def write_then_fill_the_disk(*arguments):
            write_shard(*arguments)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        monkeypatch.setattr(shards, "SAVE_EVERY_SECONDS", 0)
        monkeypatch.setattr(shards, "write_shard", write_then_fill_the_disk)
        sys.exit("disk is full" not in extract(manifest, fails=True).stderr)

    process = start(job)
    process.join()
    assert process.exitcode == 0
    assert not list((tmp_path / "cache").rglob("*.partial"))
    assert 0 < assert_a_rerun_completes(extract, manifest, tmp_path / "cache", unbroken) < 12


def test_the_same_command_twice_at_once(tmp_path, cli, extract, manifest, unbroken):
    processes = [start(lambda: extract(manifest)) for _ in range(2)]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    cli("cache", "verify", tmp_path / "cache")
    assert assert_a_rerun_completes(extract, manifest, tmp_path / "cache", unbroken) == 12


FAULTS = [
    ("os.kill(os.getpid(), 9)", "crashed (Killed"),
    ("time.sleep(600)", "no progress for 2 s"),
]


def sabotage(monkeypatch, fault):
    """New decode workers run `fault` on reading a file named bad.*."""
    script = f"""
import os, time
from dhd.media import worker
from dhd.media.decoders import pyav  # on a busy machine, importing it could look like a hang
def faulty(read):
    def run(file, *arguments):
        if "/bad." in getattr(file, "path", file):
            {fault}
        return read(file, *arguments)
    return run
worker.sample, worker.video_duration = faulty(worker.sample), faulty(worker.video_duration)
"""
    monkeypatch.setattr(pool, "_START", script + pool._START)
    pool.end_idle_worker()


@pytest.mark.parametrize(("fault", "message"), FAULTS)
@pytest.mark.slow
def test_a_decoder_that_crashes_or_hangs_costs_one_file(
    tmp_path, extract, manifest, monkeypatch, fault, message
):
    for number, name in enumerate(["a", "bad", "c"]):
        Image.fromarray(numbered_frame(number)).save(manifest.with_name(f"{name}.png"))
    with monkeypatch.context() as patch:
        sabotage(patch, fault)
        result = extract(manifest.parent, "--timeout", 2, fails=True)
    assert f"bad.png: the decoder {message}" in result.stderr.replace("made ", "")
    assert dhd.FeatureCache(tmp_path / "cache").present.tolist() == [True, False, *[True] * 4]
    assert json.loads(extract(manifest.parent, "--json").stdout)["extracted"] == 1


@pytest.mark.parametrize(("fault", "message"), FAULTS)
@pytest.mark.slow
def test_new_media_are_decoded_under_the_same_watchdog(
    tmp_path, unbroken_cache, monkeypatch, fault, message
):
    video = str(write_video(tmp_path / "bad.mp4"))
    sabotage(monkeypatch, fault)
    monkeypatch.setattr(clips, "TIMEOUT_SECONDS", 2)
    for end in (math.nan, 1):  # a segment's video is measured first
        with pytest.raises(dhd.DhdError, match=rf"bad\.mp4: the decoder .*{re.escape(message)}"):
            embed_clips(unbroken_cache.identity, [(video, 0, end)])


def test_new_media_share_one_worker_while_it_lives(manifest):
    def read():
        clip_frames(str(manifest.with_name("take0.mp4")), 0, 1, count=1, height=8)
        return pool._idle_workers[os.getpid()].process

    first = read()
    assert read() is first
    first.kill()
    first.wait()
    assert read() is not first


def test_decode_workers_end_when_their_parent_is_killed(tmp_path, monkeypatch):
    note, image = tmp_path / "pid", tmp_path / "bad.png"
    image.touch()
    sabotage(monkeypatch, f"os.symlink(str(os.getpid()), {str(note)!r}); time.sleep(600)")
    parent = start(lambda: clip_frames(str(image), math.nan, math.nan, count=1, height=8))
    wait_for(note.is_symlink)
    worker = psutil.Process(int(note.readlink().name))  # stuck in its decoder
    parent.kill()

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    try:
        wait_for(has_ended, seconds=10)
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
        parent.join()


@pytest.mark.usefixtures("surveyed")
def test_features_that_are_not_finite_are_never_stored(tmp_path, extract, manifest, monkeypatch):
    encode = EncoderRunner._encode
    monkeypatch.setattr(EncoderRunner, "_encode", lambda *arguments: encode(*arguments) * 1e9)
    assert "beyond float16" in extract(manifest, fails=True).stderr
    assert not dhd.FeatureCache(tmp_path / "cache").present.any()
