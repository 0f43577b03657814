"""Running frozen encoders on a device."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from dhd.base.device import cpu_has
from dhd.base.errors import DhdError
from dhd.base.float32 import full_float32
from dhd.base.progress import log
from dhd.encoders.base import Encoder
from dhd.encoders.grid import encode_with_grid

_TEXTS_PER_BATCH = 128
_GPU_FRAMES, _MOST_CPU_FRAMES = 256, 32
_CPU_BATCH_FLOPS = 150e9

_Forward = Callable[[torch.Tensor], torch.Tensor]


class EncoderRunner:
    """Turns batches of uint8 inputs into features. Several threads may call it at once.

    An input is one frame or, for a clip encoder, the `frames` of one clip. `batch_size` counts
    frames, and `flops` is the cost of an input if that is known. `int8` stands in for the model.
    """

    def __init__(
        self,
        encoder: Encoder,
        device: torch.device,
        *,
        frames: int = 1,
        grid: int = 0,
        flops: int = 0,
        precision: str | None = None,
        compile: bool = False,
        batch_size: int | None = None,
        int8: _Forward | None = None,
    ) -> None:
        assert encoder.preprocessing
        self.device = device
        self.precision = "int8" if int8 else choose_precision(precision, device)
        self.takes_clips = encoder.frames is not None
        self.frames_per_input = frames if self.takes_clips else 1
        self.inputs_per_batch = self._largest_batch = max(1, self._inputs(batch_size, flops))
        self.redone_batches = 0
        """How many overflowed, and were encoded again in float32."""
        self._lock = threading.Lock()
        self._frame_shape = encoder.preprocessing.height, encoder.preprocessing.width, 3
        self._plain = pixel_function(encoder, device, grid)
        self.is_compiled = compile and not int8
        self._forward = _compiled(self._plain) if self.is_compiled else int8 or self._plain

    def _inputs(self, batch_size: int | None, flops: int) -> int:
        if batch_size or self.device.type == "cuda":
            return (batch_size or _GPU_FRAMES) // self.frames_per_input
        # A CPU is fastest on a few seconds of work a batch: larger activations are mapped anew
        # for every layer.
        return min(_MOST_CPU_FRAMES // self.frames_per_input, int(_CPU_BATCH_FLOPS / max(flops, 1)))

    def new_batch(self) -> torch.Tensor:
        """(inputs, frames, height, width, 3) uint8 to fill, pinned to reach a GPU quickly."""
        shape = self.inputs_per_batch, self.frames_per_input, *self._frame_shape
        with _working_on(self.device):
            return torch.zeros(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")

    def __call__(self, frames: torch.Tensor) -> NDArray[np.float32]:
        """(inputs, time steps, width). The device has finished by then, so `frames` is free."""
        with _working_on(self.device):
            return self._encode_in_parts_that_fit(frames)

    def _encode_in_parts_that_fit(self, frames: torch.Tensor) -> NDArray[np.float32]:
        while True:
            size = self._largest_batch
            try:
                return np.concatenate([self._encode(part) for part in frames.split(size)])
            except RuntimeError as error:
                if size == 1 or not _is_out_of_memory(error):
                    raise
            # Out here the exception no longer holds the failed batch's tensors.
            torch.cuda.empty_cache()
            with self._lock:
                if self._largest_batch == size:
                    self._largest_batch = size // 2
                    count = size // 2 * self.frames_per_input
                    log.warning("Out of memory. Going on with %d frames a batch.", count)

    def _encode(self, frames: torch.Tensor) -> NDArray[np.float32]:
        frames = frames.to(self.device, non_blocking=True)
        features = self._run(self._forward, frames, self.precision)
        if len(features) != len(frames):
            raise DhdError(
                f"The encoder turned a batch of {len(frames)} into {len(features)}. It must keep "
                "the first axis, and pool only over the others."
            )
        if self.precision != "float32" and not np.isfinite(features).all():
            features = self._run(self._plain, frames, "float32")
            self._note_overflow()
        return features

    def _note_overflow(self) -> None:
        with self._lock:
            self.redone_batches += 1
            if self.redone_batches == 1:
                log.warning(
                    "A batch overflowed in %s and was redone in float32. If many do, "
                    "--precision %s is faster.",
                    self.precision,
                    "bfloat16" if self.precision == "float16" else "float32",
                )

    def _run(self, forward: _Forward, frames: torch.Tensor, precision: str) -> NDArray[np.float32]:
        half = None if precision in ("float32", "int8") else getattr(torch, precision)
        with torch.inference_mode(), torch.autocast(self.device.type, half, half is not None):
            return forward(frames).float().cpu().numpy()


def choose_precision(asked: str | None, device: torch.device) -> str:
    """By default float16 on CUDA, bfloat16 on a CPU with instructions for it, else float32."""
    on_cpu = device.type == "cpu"
    if asked is None or asked == "auto":
        if device.type == "cuda":
            return "float16"
        return "bfloat16" if on_cpu and cpu_has("bfloat16") else "float32"
    if on_cpu and asked != "float32" and not cpu_has(asked):
        log.warning(
            "This CPU has no %s instructions, so the encoder will run several times more slowly "
            "than in float32. Use --precision auto.",
            asked,
        )
    return asked


def pixel_function(encoder: Encoder, device: torch.device, grid: int) -> _Forward:
    """(inputs, frames, height, width, 3) uint8 -> (inputs, time steps, width), on the device."""
    assert encoder.preprocessing
    with _working_on(device), torch.inference_mode(False):
        encoder.model.to(device)
        mean, std = (
            torch.tensor(values, dtype=torch.float32, device=device).view(3, 1, 1) * 255
            for values in (encoder.preprocessing.mean, encoder.preprocessing.std)
        )
    encode = encoder.encode_pixels or encoder.model
    if grid:
        encode = partial(encode_with_grid, encoder, grid)

    def forward(inputs: torch.Tensor) -> torch.Tensor:
        channels_first = inputs.permute(0, 1, 4, 2, 3).contiguous()
        pixels = channels_first.float().sub_(mean).div_(std)
        features = encode(pixels[:, 0] if encoder.frames is None else pixels)
        return features if features.ndim == 3 else features[:, None]

    return forward


@contextmanager
def _working_on(device: torch.device) -> Iterator[None]:
    try:
        # Each thread starts on GPU 0, where every process of a launch would otherwise take memory.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), full_float32():
            yield
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        raise DhdError(
            f"The encoder does not fit in the free memory of {device}. "
            "Free the device, or choose another device or a smaller encoder."
        ) from error


def _is_out_of_memory(error: RuntimeError) -> bool:
    """CUDA itself, cuBLAS and cuDNN allocate outside torch, and fail with plain errors."""
    signs = ("out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def _compiled(forward: _Forward) -> _Forward:
    from torch._dynamo.exc import TorchDynamoException

    compiled = torch.compile(forward, dynamic=False)

    def run(frames: torch.Tensor) -> torch.Tensor:
        try:
            return compiled(frames)
        except TorchDynamoException as error:
            if _is_out_of_memory(error):  # the compiler runs kernels, to choose among them
                raise
            cause = str(error).strip().partition("\n\n")[0].replace("\n", " ")[:300]
            raise DhdError(f"torch.compile failed ({cause}). Run without --compile.") from error

    return run


def encode_texts(
    encoder: Encoder, templates: Sequence[str], texts: Sequence[str], device: torch.device
) -> NDArray[np.float32]:
    """Unit vectors: each text's mean direction over the templates. `texts` must not be empty."""
    by_template = []
    with _working_on(device), torch.no_grad(), torch.autocast(device.type, enabled=False):
        with torch.inference_mode(False):
            encoder.model.to(device)
        for template in templates:
            batches = (
                _encode_whole(encoder, template, texts[first : first + _TEXTS_PER_BATCH], device)
                for first in range(0, len(texts), _TEXTS_PER_BATCH)
            )
            by_template.append(torch.cat(list(batches)))
    return normalize(torch.stack(by_template).sum(0)).numpy()


def _encode_whole(
    encoder: Encoder, template: str, texts: Sequence[str], device: torch.device
) -> torch.Tensor:
    """Unit vectors on the CPU. A text that overflows the context gets the mean of its halves."""
    assert encoder.encode_text
    prompts = [template.replace("{}", text) for text in texts]
    vectors = normalize(encoder.encode_text(prompts, device).float()).cpu()
    if encoder.tokenize:
        # Tokenizers cut in silence. The context is full if a further word changes no token.
        tokens, longer = encoder.tokenize(prompts + [f"{p} a" for p in prompts]).chunk(2)
        for row in (tokens == longer).all(1).nonzero().flatten().tolist():
            if len(halves := _halves(texts[row])) < 2:
                raise DhdError(f"The prompt {template!r} is too long for the encoder. Shorten it.")
            vectors[row] = normalize(_encode_whole(encoder, template, halves, device).sum(0), dim=0)
    return vectors


def _halves(text: str) -> list[str]:
    """Cut between words, or else between characters."""
    words = text.split()
    units, gap = (words, " ") if len(words) > 1 else (list(text.strip()), "")
    middle = len(units) // 2
    return [gap.join(half) for half in (units[:middle], units[middle:]) if half]
