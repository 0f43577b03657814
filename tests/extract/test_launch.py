"""Many processes, one cache."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import torch
from support.media import DecodesInThisProcess, write_manifest

import dhd
from dhd.base import threads
from dhd.extract import job, launch
from dhd.extract.launch import Launch, detect_launch, own_files
from dhd.manifest.read_write import read_manifest

# As env_array_for_job, env_array_for_batch_job and env_array_for_step in SLURM's env.c set them.
SALLOC = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_NPROCS": "4"}
SBATCH = SALLOC | {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "ENVIRONMENT": "BATCH"}
STEP = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
SRUN = SBATCH | STEP | {"SLURM_TASK_PID": str(os.getpid())}
PTY_SHELL = SALLOC | STEP | {"SLURM_PTY_PORT": "45418", "SLURM_TASK_PID": str(os.getppid())}
INTERACTIVE_STEP = PTY_SHELL | {"SLURM_STEP_ID": "4294967290", "SLURM_STEP_NUM_TASKS": "1"}
TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, (0, 1)),
        (TORCHRUN, (5, 8)),
        (SRUN | TORCHRUN, (5, 8)),
        (SRUN, (0, 4)),
        (SRUN | {"SLURM_PROCID": "3", "SLURM_LOCALID": "1"}, (3, 4)),
        (SRUN | {"SLURM_STEP_NUM_TASKS": "2"}, (0, 2)),
        (SRUN | {"RANK": "0", "WORLD_SIZE": "1"}, (0, 1)),
        (SBATCH, (0, 1)),
        (SALLOC, (0, 1)),
        (INTERACTIVE_STEP, (0, 1)),
        (PTY_SHELL, (0, 1)),
        (PTY_SHELL | SBATCH, (0, 1)),  # submitted from that shell, whose variables it inherits
        (PTY_SHELL | SRUN, (0, 4)),
        (PTY_SHELL | {"SLURM_PROCID": "2"}, (2, 4)),
        (PTY_SHELL | TORCHRUN, (5, 8)),
    ],
)
def test_the_launcher_is_recognised(environment, expected):
    launch = detect_launch(environment)
    assert (launch.rank, launch.size) == expected


def test_files_are_dealt_out_once_and_evenly(tmp_path):
    clips = np.random.default_rng(0).integers(1, 100, 60)
    rows = [{"path": f"{take}.mp4"} for take, count in enumerate(clips) for _ in range(count)]
    rows = read_manifest(write_manifest(tmp_path / "m.csv", rows))
    shares = [own_files(rows, Launch(rank, 7)) for rank in range(7)]
    assert Counter(path for share in shares for path in share) == Counter(set(rows.path))
    loads = [sum(path in share for path in rows.path) for share in shares]
    assert max(loads) < 1.03 * min(loads)


@pytest.fixture
def as_task(extract, manifest, monkeypatch):
    def run(rank, size, **options):
        for name, value in (SRUN | {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": size}).items():
            monkeypatch.setenv(name, str(value))
        return extract(manifest, "--json", **options)

    return run


def test_a_lost_task_is_made_up_by_another_number_of_them(tmp_path, as_task, unbroken):
    assert [json.loads(as_task(rank, 3).stdout)["extracted"] for rank in (2, 1)] == [4, 4]
    assert dhd.FeatureCache(tmp_path / "cache").present.sum() == 8
    assert sum(json.loads(as_task(rank, 2).stdout)["extracted"] for rank in (0, 1)) == 4
    np.testing.assert_array_equal(dhd.FeatureCache(tmp_path / "cache").features[:], unbroken)


def test_a_task_that_leaves_the_cache_incomplete_says_so(as_task, extract, manifest, monkeypatch):
    assert "incomplete: 8 of 12 rows have no features" in as_task(0, 4).stderr
    for name, value in PTY_SHELL.items():
        monkeypatch.setenv(name, value)
    result = extract(manifest)
    assert "holds 12 of 12 rows" in result.stdout
    assert "incomplete" not in result.stderr


def test_only_the_last_task_fails_for_unreadable_media(as_task, manifest):
    manifest.with_name("take0.mp4").write_text("not a video")
    for _ in range(2):  # any earlier failure would make the launcher kill the others
        assert "take0.mp4" in as_task(0, 2).stderr
        assert "take0.mp4" in as_task(1, 2, fails=True).stderr


@pytest.mark.slow
def test_torchrun_on_a_script_without_a_main_guard(tmp_path, manifest, clip, unbroken):
    script = tmp_path / "script.py"
    arguments = f"{str(manifest)!r}, {str(tmp_path / 'cache')!r}, encoder={clip!r}, device='cpu'"
    script.write_text(f"import dhd\ndhd.build_cache({arguments}, batch_size=16)\n")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    local = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    subprocess.run([*torchrun, *local, script], check=True, timeout=240)
    assert len(list(tmp_path.glob("cache/shards/*.h5"))) >= 2
    np.testing.assert_array_equal(dhd.FeatureCache(tmp_path / "cache").features[:], unbroken)


def test_a_rank_of_torchrun_uses_its_share_of_the_cores(extract, manifest, surveyed, monkeypatch):
    for name, value in (TORCHRUN | {"RANK": "0", "OMP_NUM_THREADS": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(launch, "_usable_cores", lambda: 12)
    monkeypatch.setattr(job, "DecodePool", DecodesInThisProcess)
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with patch.object(threads, "ThreadPoolExecutor", wraps=ThreadPoolExecutor) as executor:
            extract(manifest)
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)
    batches, _, _, (each,) = executor.call_args.args
    assert batches * each == 3


@pytest.mark.parametrize("own_caches", [False, True])
def test_the_tasks_of_a_job_array_do_the_work_of_each_cache_once(
    tmp_path, manifest, surveyed, clip, unbroken, monkeypatch, own_caches
):
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "2")
    both_began, seen, decoded = threading.Barrier(2, timeout=60), set(), []

    def pool(tasks, **_):
        decoded.extend(clip.key for task in tasks for file in task.files for clip in file.clips)
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            both_began.wait()
        return DecodesInThisProcess(tasks)

    def task(cache):
        return dhd.build_cache(manifest, cache, encoder=clip, device="cpu", batch_size=16)

    monkeypatch.setattr(job, "DecodePool", pool)
    caches = [tmp_path / "cache", tmp_path / ("other" if own_caches else "cache")]
    with ThreadPoolExecutor(2) as tasks:
        for cache in tasks.map(task, caches):
            np.testing.assert_array_equal(cache.features[:], unbroken)
    assert len(decoded) == len(unbroken) * len(set(caches))
