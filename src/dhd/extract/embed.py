"""Embedding new media exactly as a cache's were, given only its identity."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from dhd.base.device import choose_device
from dhd.base.errors import DhdError
from dhd.cache.shards import to_float16
from dhd.encoders.identity import Identity
from dhd.encoders.runner import EncoderRunner
from dhd.encoders.stored import encoders_of
from dhd.extract.encoder_inputs import EncoderInputs
from dhd.media.clips import checked_files, read_frames
from dhd.media.preprocessing import Preprocessing
from dhd.media.sampling import FrameSlot


def embed_clips(
    identity: Identity,
    clips: Sequence[tuple[str, float, float]],
    *,
    device: str | torch.device | None = None,
) -> NDArray[np.float16]:
    """(n, time steps, width) for (path, start, end) clips, with NaN for an absent time."""
    if not identity.encoder:
        raise DhdError(
            "These features were imported without naming their encoder, so new media cannot be "
            "embedded to match. Use cached rows, or import with `dhd cache import --encoder`."
        )
    files, preprocessing = checked_files(clips), Preprocessing(**identity.preprocessing)
    # The worker starts and decodes while the encoder loads.
    with read_frames(files, identity.sampled_frames, preprocessing) as decoded:
        return _encode(identity, [path for path, _, _ in clips], decoded, choose_device(device))


def _encode(
    identity: Identity,
    paths: list[str],
    decoded: Iterator[tuple[bytes, list[FrameSlot]]],
    device: torch.device,
) -> NDArray[np.float16]:
    frames = identity.sampled_frames
    runner = EncoderRunner(
        encoders_of(identity).checked_image_encoder,
        device,
        frames=frames,
        grid=identity.grid,
        precision="float32" if device.type == "cpu" else "auto",  # the same answer on every CPU
    )
    inputs = EncoderInputs(dict.fromkeys(range(len(paths)), frames), identity.clip_frames or None)
    features = np.empty((len(paths), identity.frames, identity.width), np.float16)
    batch = runner.new_batch()
    ready = (whole for frame, uses in decoded for whole in inputs.add(frame, uses))
    while part := list(islice(ready, len(batch))):
        for row, (pixels, _) in zip(batch.flatten(1).numpy(), part, strict=False):
            row[:] = np.frombuffer(b"".join(pixels), np.uint8)
        half, finite = to_float16(runner(batch[: len(part)]))
        for steps, is_finite, (_, uses) in zip(half, finite, part, strict=True):
            for number, place in uses:
                if not is_finite:
                    path = paths[number]
                    raise DhdError(f"The encoder gave NaN or a value beyond float16 for {path}.")
                features[number, place : place + len(steps)] = steps
    return features
