"""The extraction loop: decode workers feed the encoder, and finished clips go into shards."""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from rich.filesize import decimal

from dhd.base.progress import log, progress
from dhd.base.threads import batch_threads
from dhd.cache.shards import ShardWriter, to_float16
from dhd.encoders.identity import Identity
from dhd.encoders.runner import EncoderRunner
from dhd.extract.encoder_inputs import EncoderInputs
from dhd.extract.launch import Launch
from dhd.extract.settings import Settings
from dhd.extract.summary import ExtractionSummary
from dhd.media.fingerprints import Source
from dhd.media.pool import DecodePool
from dhd.media.preprocessing import Preprocessing
from dhd.media.sampling import FrameSlot, MediaFile
from dhd.media.segments import warn_of_long_videos
from dhd.media.tasks import plan_tasks

_MAX_WORKERS = 32
_TICK_SECONDS = 0.5


def run_job(
    files: list[MediaFile],
    sources: dict[str, Source],
    cache: Path,
    runner: EncoderRunner,
    identity: Identity,
    settings: Settings,
    summary: ExtractionSummary,
) -> dict[int, str]:
    """Extract the files' clips. Returns why the others could not be, by key."""
    on_cpu, cores = runner.device.type == "cpu", summary.launch.cores
    by_step = bool(settings.timeline) and not runner.takes_clips
    # Where a scene is still, a CPU does little but decode. Workers that are not needed wait.
    usual_workers = cores - 1 if not on_cpu else cores if by_step else (cores + 2) // 3
    workers = settings.workers or min(_MAX_WORKERS, max(1, usual_workers))
    frames, preprocessing = identity.sampled_frames, Preprocessing(**identity.preprocessing)
    tasks = plan_tasks(
        files, frames, preprocessing, settings.decoder or "av", workers, preprocessing.least_side
    )
    tasks = [replace(t, sources={f.path: sources[f.path] for f in t.files}) for t in tasks]
    lengths = {
        c.key: 1 if file.kind == "image" else c.missing_steps or frames
        for file in files
        for c in file.clips
    }
    inputs = EncoderInputs(lengths, frames if runner.takes_clips else None)
    failures: dict[int, str] = {}
    backlog = 2 * workers + runner.inputs_per_batch * runner.frames_per_input // 16
    parts = dict.fromkeys(lengths, 1) if runner.takes_clips else lengths
    is_pooled = bool(settings.timeline) and runner.takes_clips
    if identity.grid:
        steps_each = identity.frames if runner.takes_clips and not is_pooled else 1
        _say_disk_cost(cache, identity.grid, 2 * identity.dim * steps_each * sum(parts.values()))
    total = sum(parts.values()) if by_step else len(parts)
    whole_seconds: dict[str, float] = {}
    title = "Extracting" if settings.fps else "Extracting clips"
    shared_cores = cores if on_cpu and not runner.is_compiled else None
    with (
        progress(title, total, settings.fps) as advance,
        _own_threads(summary.launch, on_cpu),
        batch_threads(shared_cores) as (executor, parallel),
        DecodePool(tasks, workers=workers, timeout=settings.timeout, backlog=backlog) as pool,
        # Last, so that it saves before a slow batch is waited for.
        ShardWriter(cache, identity.grid) as shards,
    ):
        assembler = _Assembler(dict(parts), by_step, is_pooled, shards, failures, advance)
        batches = _BatchEncoder(runner, executor, parallel, assembler.add, shards.save_if_due)
        for _, answer in pool.answers(while_waiting=batches.collect_finished):
            failures |= answer.failures
            whole_seconds |= answer.whole_seconds
            summary.decode_cpu_seconds += answer.cpu_seconds
            for pixels, uses in zip(answer.pixels, answer.uses, strict=True):
                for whole in inputs.add(pixels, uses):
                    batches.add(*whole)
                    summary.frames_encoded += runner.frames_per_input
            inputs.discard(answer.failures)
            batches.collect_finished()
        batches.finish()
    summary.precision, summary.redone_batches = runner.precision, runner.redone_batches
    warn_of_long_videos(whole_seconds, frames)
    summary.extracted += assembler.stored
    summary.device, summary.workers = str(runner.device), min(workers, len(tasks))
    summary.seconds["waiting_for_decoders"] += pool.waited_seconds
    summary.seconds["writing"] += shards.seconds
    return {key: failures[key] for key in assembler.unfinished}


@contextmanager
def _own_threads(launch: Launch, on_cpu: bool) -> Iterator[None]:
    """Give torch the rank's share of the cores, where torchrun has left it one thread."""
    before = torch.get_num_threads()
    if on_cpu and launch.has_one_thread:
        torch.set_num_threads(launch.cores)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _say_disk_cost(cache: Path, size: int, plain_bytes: int) -> None:
    free = shutil.disk_usage(cache).free
    cost = (
        f"The {size} x {size} grid will take {decimal(plain_bytes * size**2)} on disk, beside "
        f"{decimal(plain_bytes)} for the frames' features. {decimal(free)} is free."
    )
    if plain_bytes * (1 + size**2) > free:
        log.warning("%s Make room, or choose a smaller grid.", cost)
    else:
        log.info("%s", cost)


@dataclass
class _Batch:
    frames: torch.Tensor
    uses: list[list[FrameSlot]]


class _BatchEncoder:
    """Fills one batch, across files, while the encoder's threads run those before it.

    `tick` is called at least every second of waiting, however slow a batch is.
    """

    def __init__(
        self,
        runner: EncoderRunner,
        executor: ThreadPoolExecutor,
        parallel: int,
        deliver: Callable[[NDArray[np.float32], list[list[FrameSlot]]], None],
        tick: Callable[[], None],
    ) -> None:
        self._runner, self._executor, self._deliver, self._tick = runner, executor, deliver, tick
        self._most_running = parallel + 1  # one more, so that no thread waits for the next
        self._running: dict[Future[NDArray[np.float32]], _Batch] = {}
        self._spare: list[torch.Tensor] = []
        self._begin()

    def add(self, frames: list[bytes], uses: list[FrameSlot]) -> None:
        for place, pixels in enumerate(frames):
            self._rows[len(self._filling.uses), place] = np.frombuffer(pixels, np.uint8)
        self._filling.uses.append(uses)
        if len(self._filling.uses) == len(self._rows):
            self._submit()
            self._begin()

    def collect_finished(self, seconds: float = 0) -> None:
        finished, _ = wait(self._running, seconds, FIRST_COMPLETED)
        for future in [future for future in self._running if future in finished]:
            batch = self._running.pop(future)
            self._deliver(future.result()[: len(batch.uses)], batch.uses)
            self._spare.append(batch.frames)
        self._tick()

    def finish(self) -> None:
        if self._filling.uses:
            self._submit()
        while self._running:
            self.collect_finished(_TICK_SECONDS)

    def _begin(self) -> None:
        self._filling = _Batch(self._spare.pop() if self._spare else self._runner.new_batch(), [])
        self._rows = self._filling.frames.flatten(2).numpy()

    def _submit(self) -> None:
        # The last batch runs at full size too: kernels round differently for other sizes, and a
        # clip's features should not depend on where a run was interrupted.
        self._running[self._executor.submit(self._runner, self._filling.frames)] = self._filling
        while len(self._running) > self._most_running:
            self.collect_finished(_TICK_SECONDS)


@dataclass
class _Assembler:
    """Stores a clip once it has all its time steps or, `by_step`, each under the next key.

    If it `is_pooled`, the mean of a clip encoder's output is one step of a timeline.
    """

    unfinished: dict[int, int]
    by_step: bool
    is_pooled: bool
    shards: ShardWriter
    failures: dict[int, str]
    advance: Callable[[int], None]
    stored: int = 0
    _gathered: dict[int, dict[int, NDArray[np.float16]]] = field(default_factory=dict)

    def add(self, features: NDArray[np.float32], uses: list[list[FrameSlot]]) -> None:
        half, finite = to_float16(features)
        before = self.stored
        for feature, is_finite, frame_uses in zip(half, finite.tolist(), uses, strict=True):
            for key, place in frame_uses:
                if is_finite:
                    self._add(key, place, feature)
                else:
                    self.failures[key] = "the encoder gave NaN or a value beyond float16"
        self.advance(self.stored - before)

    def _add(self, key: int, place: int, feature: NDArray[np.float16]) -> None:
        self.unfinished[key] -= 1
        if is_last := not self.unfinished[key]:
            del self.unfinished[key]
        if self.by_step:
            self.shards.add((key + place) % 2**64, feature)
        else:
            self._gathered.setdefault(key, {})[place] = feature
            if not is_last:
                return
            frames = self._gathered.pop(key)
            clip = np.concatenate([frames[i] for i in range(len(frames))])
            self.shards.add(key, clip.mean(0, keepdims=True) if self.is_pooled else clip)
        self.stored += 1
