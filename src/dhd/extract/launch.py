"""This process's rank under torchrun or SLURM, and its share of the files."""

import heapq
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dhd.base.errors import DhdError
from dhd.manifest.rows import Rows

_SECONDS_WORTH_A_CLIP = 4  # decoding this much video costs about as much as a clip's other work


@dataclass(frozen=True)
class Launch:
    """This process's rank among `size` processes."""

    rank: int = 0
    size: int = 1
    cores: int = 1
    """This process's share of the machine."""
    has_one_thread: bool = False
    """torchrun sets OMP_NUM_THREADS=1 for several ranks on a machine, however many cores it has."""
    array_size: int = 1
    """The tasks of a SLURM job array, of which each is a launch like this one."""


def detect_launch(environ: Mapping[str, str] = os.environ) -> Launch:
    def number(name: str, default: int) -> int:
        try:
            return int(environ.get(name) or default)
        except ValueError:
            raise DhdError(f"{name} is {environ[name]!r}, not a whole number. Unset it.") from None

    cores, rank, size, local_size = _usable_cores(), 0, 1, 1
    if "RANK" in environ and "WORLD_SIZE" in environ:
        rank, size = number("RANK", 0), number("WORLD_SIZE", 1)
        local_size = max(number("LOCAL_WORLD_SIZE", 1), 1)
        cores //= local_size
    elif "SLURM_PROCID" in environ:
        rank = number("SLURM_PROCID", 0)
        if rank or not _is_only_slurm_task(environ):
            size = number("SLURM_STEP_NUM_TASKS", number("SLURM_NTASKS", 1))
        cores = min(cores, number("SLURM_CPUS_PER_TASK", cores))
    if not 0 <= rank < size:
        raise DhdError(f"The environment makes this process number {rank} of {size}. Correct it.")
    has_one_thread = local_size > 1 and environ.get("OMP_NUM_THREADS") == "1"
    array_size = max(number("SLURM_ARRAY_TASK_COUNT", 1), 1)
    return Launch(rank, size, max(cores, 1), has_one_thread, array_size)


def _is_only_slurm_task(environ: Mapping[str, str]) -> bool:
    """Whether task 0 runs this command alone, however many tasks the variables count."""
    if "SLURM_PTY_PORT" in environ:
        # `srun --pty` gives only task 0 a shell to type into. An srun started in that shell
        # inherits the variable, but then this process is the task itself and not its child.
        return environ.get("SLURM_TASK_PID") != str(os.getpid())
    # A batch script sees the job's SLURM_NTASKS, but belongs to no step that srun started.
    return "SLURM_JOB_ID" in environ and "SLURM_STEP_ID" not in environ


def own_files(rows: Rows, launch: Launch) -> set[str]:
    """This process's files: each file, heaviest first, goes to whoever has least so far.

    It depends on the manifest alone, so processes agree without talking, whenever they start.
    """
    if launch.size == 1:
        return set(rows.path)
    costs = 1 + np.nan_to_num(rows.end - rows.start) / _SECONDS_WORTH_A_CLIP
    work: dict[str, float] = {}
    for path, cost in zip(rows.path, costs.tolist(), strict=True):
        work[path] = work.get(path, 0) + cost
    loads, own = [(0.0, rank) for rank in range(launch.size)], set()
    for path in sorted(work, key=work.__getitem__, reverse=True):
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + work[path], rank))
        if rank == launch.rank:
            own.add(path)
    return own


def _usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota, where it has one
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, -(-int(quota) // int(period)))
    return cores
