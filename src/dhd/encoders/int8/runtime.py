"""OpenVINO without its telemetry, and a converted encoder that runs on it."""

import logging
import sys
import threading
from typing import Any

import numpy as np
import torch

# Importing OpenVINO reports to its makers, and so does each conversion. Where it cannot import this
# package, it takes a stub of its own that sends nothing.
_telemetry = sys.modules.get("openvino_telemetry")
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
try:
    import openvino as ov
    from openvino import opset13 as ops
finally:
    del sys.modules["openvino_telemetry"]
    if _telemetry is not None:
        sys.modules["openvino_telemetry"] = _telemetry

__all__ = ["CompiledEncoder", "convert_model", "ops", "ov"]


def convert_model(traced: Any, example: torch.Tensor) -> Any:
    root = logging.getLogger()
    level, root_state = root.level, (root.filters[:], root.handlers[:])
    try:
        return ov.convert_model(traced, example_input=example, input=list(example.shape))
    finally:  # a conversion that fails leaves the program's warnings switched off
        root.setLevel(level)
        root.filters, root.handlers = root_state


class CompiledEncoder:
    """Encodes each frame on one core, so that its features depend on no batch or thread count.

    Several threads may call it at once.
    """

    def __init__(self, model: Any, cores: int, *, exact: bool = False) -> None:
        """With `exact`, what is not in int8 stays in float32 on a CPU that has bfloat16 too."""
        options = {
            "NUM_STREAMS": str(cores),
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # the decoders and other ranks share these cores
        } | ({"INFERENCE_PRECISION_HINT": "f32"} if exact else {})
        self._model = ov.Core().compile_model(model, "CPU", options)
        self._own = threading.local()

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        """(n, 1, height, width, 3) uint8 -> the model's n outputs, joined on their first axis."""
        requests = vars(self._own).setdefault("requests", [])
        requests += [self._model.create_infer_request() for _ in frames[len(requests) :]]
        for request, frame in zip(requests, frames.numpy(), strict=False):
            request.start_async(frame[None])
        used = requests[: len(frames)]
        for request in used:
            request.wait()
        return torch.from_numpy(np.concatenate([r.get_output_tensor().data for r in used]))
