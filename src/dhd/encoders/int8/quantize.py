"""Converting an encoder for OpenVINO, with static int8 inputs and weights in its linear layers.

Each input channel gets a step of its own, which is folded into the weights. One step for a whole
tensor would not do: a few channels of a transformer reach a hundred times as far as the others.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cosine_similarity, normalize

from dhd.base.quiet import quiet_transformers
from dhd.encoders.base import Encoder
from dhd.encoders.int8.pictures import drawn_pictures
from dhd.encoders.int8.runtime import CompiledEncoder, convert_model, ops, ov

_CALIBRATION_PICTURES, _TEST_PICTURES = 32, 8
# Real footage wakes channels that no drawn picture does, so each gets the range of a wide one.
_WIDE_CHANNEL, _HEADROOM = 0.97, 1.3
# Not 127: without VNNI, a CPU adds each two products in 16 bits, and the sum would saturate.
_LARGEST_WEIGHT = 90
_FEWEST_TOKENS = 16
_LEAST_COSINE = 0.94

Array = NDArray[np.float32]


class UnsuitableEncoderError(Exception):
    """int8 would gain too little, or change the features too much."""


def quantized(
    encoder: Encoder, forward: Callable[[torch.Tensor], torch.Tensor], flops: int, cores: int
) -> Any:
    """The OpenVINO model of `forward`, for one frame, once it is seen to give nearly the same."""
    assert encoder.preprocessing
    size = encoder.preprocessing.height, encoder.preprocessing.width
    pictures = torch.from_numpy(drawn_pictures(_CALIBRATION_PICTURES + _TEST_PICTURES, *size))
    calibration, test = pictures[:, None].tensor_split([_CALIBRATION_PICTURES])
    model = _converted(encoder, forward, test[:1])
    groups = _linear_layers(model)
    covered = sum(_flops(layer) for layers in groups for layer in layers)
    if 2 * covered <= flops:
        raise UnsuitableEncoderError("most of its work is not in linear layers")
    for layers, ranges in zip(groups, _ranges(model, groups, calibration, cores), strict=True):
        _quantize(layers, *ranges)
    if has_only_avx2():
        _gelus_as_sigmoids(model)
    model.validate_nodes_and_infer_types()

    with torch.inference_mode():
        cosine = _centred_cosine(CompiledEncoder(model, cores)(test), forward(test))
    if not cosine >= _LEAST_COSINE:
        raise UnsuitableEncoderError(f"its features would change, to a cosine of {cosine:.2f}")
    return model


def _converted(encoder: Encoder, forward: Callable[..., Any], example: torch.Tensor) -> Any:
    with warnings.catch_warnings(action="ignore"), quiet_transformers(errors_only=True):
        with torch.no_grad():
            traced = torch.jit.trace(_Traced(encoder.model, forward), example, check_trace=False)
        return convert_model(traced, example)


class _Traced(torch.nn.Module):
    """Tracing looks for the weights among a module's children."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.function(frames)


def _linear_layers(model: Any) -> list[list[Any]]:
    """Products of many tokens with fixed weights, in groups that read one input."""
    groups: dict[Any, list[Any]] = {}
    for node in model.get_ordered_ops():
        if node.get_type_name() == "MatMul" and not node.get_attributes()["transpose_a"]:
            tokens, weights = node.input_values()
            if (
                weights.get_node().get_type_name() == "Constant"
                and len(weights.get_shape()) == 2
                and tokens.get_partial_shape().is_static
                and math.prod(list(tokens.get_shape())[:-1]) >= _FEWEST_TOKENS
            ):
                groups.setdefault(tokens, []).append(node)
    return list(groups.values())


def _flops(layer: Any) -> int:
    return 2 * math.prod(layer.get_output_shape(0)) * list(layer.input_value(0).get_shape())[-1]


def _ranges(
    model: Any, groups: list[list[Any]], pictures: torch.Tensor, cores: int
) -> list[tuple[Array, Array, Array]]:
    """For each group, the lowest, highest and mean value of each channel of its input."""
    columns, widths = [], []
    for layers in groups:
        widths.append(list(layers[0].input_value(0).get_shape())[-1])
        tokens = ops.reshape(layers[0].input_value(0), [1, 1, -1, widths[-1]], False)
        reductions = ops.reduce_min, ops.reduce_max, ops.reduce_mean
        columns.append(ops.concat([reduce(tokens, 2) for reduce in reductions], 1))
    observer = ov.Model([ops.concat(columns, 2)], model.get_parameters())
    observe = CompiledEncoder(observer, cores, exact=True)
    seen = torch.cat([observe(part) for part in pictures.split(cores)])
    return [
        (part[:, 0].amin(0).numpy(), part[:, 1].amax(0).numpy(), part[:, 2].mean(0).numpy())
        for part in seen.split(widths, 2)
    ]


def _quantize(layers: list[Any], low: Array, high: Array, mean: Array) -> None:
    low, high = mean + _HEADROOM * (low - mean), mean + _HEADROOM * (high - mean)
    low = low.clip(max=np.quantile(low, 1 - _WIDE_CHANNEL)).clip(max=0)
    high = high.clip(min=np.quantile(high, _WIDE_CHANNEL)).clip(min=0)
    step = ((high - low) / 255 + 1e-8).astype(np.float32)
    # Zero must be a level: most outputs of a GELU lie there, and their errors would add up.
    zero = np.ceil(-low / step).astype(np.float32)
    axes = (None,) * (len(layers[0].input_value(0).get_shape()) - 1)
    levels = ops.add(ops.multiply(layers[0].input_value(0), (1 / step)[axes]), zero[axes])
    levels = ops.fake_quantize(levels, *np.array([0, 255, 0, 255], np.float32), 256)
    for layer in layers:
        weights = layer.input_value(1).get_node().data
        weights = weights if layer.get_attributes()["transpose_b"] else weights.T  # (out, in)
        scale = np.abs(weights * step).max(1, keepdims=True) / _LARGEST_WEIGHT + 1e-20
        rounded = np.rint(weights * step / scale)
        # This takes the zero level off again, and makes the output right for the mean input.
        bias = weights @ mean - (rounded * scale) @ (mean / step + zero)
        output = ops.add(_product(levels, rounded.astype(np.int8), scale), bias[axes])
        layer.output(0).replace(output.output(0))


def has_only_avx2() -> bool:
    flags = torch.cpu.get_capabilities()
    return not (flags.get("avx512_f") or flags.get("avx_vnni"))


def _product(levels: Any, weights: NDArray[np.int8], scale: Array) -> Any:
    """(..., in) levels times (out, in) weights, each row of which has a scale."""
    if convolve := has_only_avx2():  # there the int8 matrix product can be as slow as float32
        weights, scale = weights[..., None, None], scale[..., None, None]
    stored = ops.multiply(ops.convert(ops.constant(weights), "f32"), scale)
    if not convolve:
        return ops.matmul(levels, stored, False, True)
    *tokens, width = levels.get_output_shape(0)
    row = ops.transpose(ops.reshape(levels, [1, 1, -1, width], False), [0, 3, 1, 2])
    row = ops.convolution(row, stored, [1, 1], [0, 0], [0, 0], [1, 1])
    return ops.reshape(ops.transpose(row, [0, 2, 3, 1]), [*tokens, len(weights)], False)


def _gelus_as_sigmoids(model: Any) -> None:
    """The same function, since `1 + tanh(u) = 2 sigmoid(2 u)`, in a third of the time on AVX2."""
    linear, cubic = np.sqrt(8 / np.pi, dtype=np.float32) * np.array([1, 0.044715], np.float32)
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Gelu" and node.get_attributes()["approximation_mode"] == "TANH":
            x = node.input_value(0)
            slope = ops.add(ops.multiply(ops.multiply(x, x), cubic), linear)
            node.output(0).replace(ops.multiply(x, ops.sigmoid(ops.multiply(x, slope))).output(0))


def _centred_cosine(ours: torch.Tensor, exact: torch.Tensor) -> float:
    """All features of an encoder share a large part, which says nothing of a picture."""
    ours, exact = normalize(ours.flatten(1)), normalize(exact.flatten(1))
    return float(cosine_similarity(ours - exact.mean(0), exact - exact.mean(0)).mean())
