"""Embedding new media exactly as a cache's were, given only its identity."""

from collections.abc import Sequence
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
    frames, preprocessing = identity.sampled_frames, Preprocessing(**identity.preprocessing)
    inputs = EncoderInputs(dict.fromkeys(range(len(clips)), frames), identity.clip_frames or None)
    features = np.empty((len(clips), identity.frames, identity.width), np.float16)
    # The worker starts and decodes while the encoder loads.
    with read_frames(checked_files(clips), frames, preprocessing) as decoded:
        device = choose_device(device)
        precision = "float32" if device.type == "cpu" else "auto"  # the same answer on every CPU
        encoder = encoders_of(identity).checked_image_encoder
        runner = EncoderRunner(
            encoder, device, frames=frames, grid=identity.grid, precision=precision
        )
        batch = runner.new_batch()
        ready = (whole for frame, uses in decoded for whole in inputs.add(frame, uses))
        while part := list(islice(ready, len(batch))):
            for row, (pixels, _) in zip(batch.flatten(1).numpy(), part, strict=False):
                row[:] = np.frombuffer(b"".join(pixels), np.uint8)
            half, finite = to_float16(runner(batch[: len(part)]))
            if not finite.all():
                _, uses = part[finite.argmin()]
                path, _, _ = clips[uses[0][0]]
                raise DhdError(f"The encoder gave NaN or a value beyond float16 for {path}.")
            for steps, (_, uses) in zip(half, part, strict=True):
                for number, place in uses:
                    features[number, place : place + len(steps)] = steps
    return features
