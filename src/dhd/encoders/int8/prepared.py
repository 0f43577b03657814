"""The int8 models of this machine's user: each is made once, and kept in ~/.cache/dhd."""

import hashlib
import json
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from dhd.base.files import user_cache, write_json
from dhd.base.locks import file_lock
from dhd.base.progress import log
from dhd.encoders.encoder_set import EncoderSet
from dhd.encoders.identity import probes_differ
from dhd.encoders.int8.quantize import UnsuitableEncoderError, has_only_avx2, quantized
from dhd.encoders.int8.runtime import CompiledEncoder, ov
from dhd.encoders.runner import pixel_function

_RECIPE = 1  # raise it when the quantisation changes
_VERDICT, _FILES = "verdict.json", ("model.xml", "model.bin")


def prepared_encoder(encoders: EncoderSet, cores: int) -> CompiledEncoder | str:
    """The image encoder in int8, or why it cannot be."""
    folder = _folder(encoders)
    with ExitStack() as stack:  # ranks that start together wait for one of them
        with suppress(OSError):  # a read-only home may still hold the model
            stack.enter_context(file_lock(folder / ".lock", wait=True))
        model = _read(folder, encoders)
        if model is None:
            made = _prepare(folder, encoders, cores)
            model = _read(folder, encoders) or made  # the stored form can round differently
    return model if isinstance(model, str) else CompiledEncoder(model, cores)


def _folder(encoders: EncoderSet) -> Path:
    pixels = encoders.image_encoder.preprocessing
    assert pixels
    inputs = pixels.height, pixels.width, pixels.mean, pixels.std
    recipe = _RECIPE, ov.__version__, has_only_avx2()
    key = json.dumps([*recipe, encoders.image_digest, encoders.grid, *inputs])
    return user_cache() / "int8" / hashlib.sha256(key.encode()).hexdigest()[:16]


def _read(folder: Path, encoders: EncoderSet) -> Any:
    """The stored model or refusal. None if it is missing, damaged or of another computation."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        verdict = json.loads((folder / _VERDICT).read_bytes())
        if not probes_differ(verdict["probe"], encoders.probe.values):
            if "refusal" in verdict:
                return str(verdict["refusal"])
            graph, weights, digest = _contents(folder)
            if verdict["digest"] == digest:
                return ov.Core().read_model(graph, weights)
    return None


def _contents(folder: Path) -> tuple[bytes, bytes, str]:
    graph, weights = ((folder / name).read_bytes() for name in _FILES)
    return graph, weights, hashlib.sha256(graph + weights).hexdigest()


def _prepare(folder: Path, encoders: EncoderSet, cores: int) -> Any:
    log.info(
        "Preparing the encoder for int8, which takes up to a minute or two, once on this machine."
    )
    began, encoder = time.perf_counter(), encoders.image_encoder
    forward = pixel_function(encoder, torch.device("cpu"), encoders.grid)
    verdict: dict[str, Any] = {"probe": encoders.probe.values}
    try:
        model = quantized(encoder, forward, encoders.probe.flops, cores)
    except UnsuitableEncoderError as error:
        model = verdict["refusal"] = str(error)
    except Exception as error:  # not stored: it may pass, as a lack of memory does
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        return f"OpenVINO cannot convert it ({cause})"
    try:
        if "refusal" not in verdict:
            ov.serialize(model, *(folder / name for name in _FILES))
            verdict["digest"] = _contents(folder)[2]
        write_json(folder / _VERDICT, verdict)
        log.info("Preparing took %.0f s. The result is in %s.", time.perf_counter() - began, folder)
    except (OSError, RuntimeError):
        log.warning(
            "%s cannot be written, so each extraction prepares the encoder anew. Set "
            "XDG_CACHE_HOME to a folder that has room.",
            folder,
        )
    return model
