"""A second device without the hardware: CPU tensors that say they are elsewhere, and act so.

It goes by the name of Apple's MPS, which needs no streams or graphs. Like CUDA, it refuses to mix
its tensors with the CPU's or to give them to NumPy. Like MPS, it has no float64. Backward passes
run unchecked.
"""

import threading
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("mps", 0)
_CPU = torch.device("cpu")
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as"}


class WrongDeviceError(BaseException):
    """No `Exception`, so that no fallback in the code under test can hide it."""


@contextmanager
def fake_device():
    """It exists in this thread and in those that start. Yields a count of the calls made on it."""
    calls, start = Counter(), threading.Thread.start

    def start_with_device(thread):
        run = thread.run

        def run_with_device():
            with _Device(calls):
                run()

        thread.run = run_with_device
        start(thread)

    with (
        patch.object(torch.mps, "device_count", lambda: 1),
        patch.object(threading.Thread, "start", start_with_device),
        _Device(calls),
    ):
        yield calls


class _Device(TorchFunctionMode):
    def __init__(self, calls):
        super().__init__()
        self._calls = calls

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            name = function.__self__.__name__
            if name in ("device", "is_cpu") and _is_there(args[0]):
                return DEVICE if name == "device" else False
        elif name in ("__set__", "_parse_to"):
            return function(*args, **kwargs)
        elif name in ("to", "cpu", "type_as"):
            return _moved(name, *args, **kwargs)

        tensors = _tensors((args, kwargs))
        is_there = any(map(_is_there, tensors))
        if (asked := kwargs.get("device")) is not None:
            if torch.device(asked).type == DEVICE.type:
                kwargs["device"] = _CPU
            elif not is_there:
                return function(*args, **kwargs)
            # A copy, since `as_tensor` would share the memory of its input.
            return _placed(function(*args, **kwargs), torch.device(asked), kwargs)
        if not is_there:
            return function(*args, **kwargs)
        _check(name, args, tensors)
        result = function(*args, **kwargs)
        if name not in _MAY_MIX or _is_there(args[0]):
            self._calls[name] += 1
            _put_there(_tensors(result), kwargs)
        return result


def _check(name, args, tensors):
    if name in ("numpy", "__array__"):
        raise WrongDeviceError("NumPy got a tensor of the device")
    if name in ("__getitem__", "__setitem__"):
        if not _is_there(args[0]):
            tensors = [args[0], *_tensors(args[1])]  # a value is copied across
        else:  # indices may be the CPU's, and so may the value for a plain slice
            tensors = [args[0], *(_tensors(args[2:]) if _tensors(args[1]) else ())]
    # A scalar of the CPU may join in, unless it is a fused optimiser's count of steps.
    tensors = [t for t in tensors if t.ndim or _is_there(t)]
    tensors += _tensors(args) if name.startswith("_fused_") else []
    strays = [tuple(t.shape) for t in tensors if not _is_there(t)]
    if strays and name not in _MAY_MIX and any(map(_is_there, tensors)):
        raise WrongDeviceError(f"{name} got tensors of the device, and of the CPU: {strays}")
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in _MAY_MIX
    if is_in_place and not all(map(_is_there, _tensors(args[0]))):
        raise WrongDeviceError(f"{name} wrote from the device into a tensor of the CPU")


def _moved(name, tensor, *args, **kwargs):
    copy, other = kwargs.pop("copy", False), args[0] if args else None
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    if name == "cpu" or isinstance(other, Tensor):
        device = _CPU if name == "cpu" else _device_of(other)
    device = device or _device_of(tensor)
    result = tensor.to(dtype=dtype, copy=copy, memory_format=layout or torch.preserve_format)
    stays = result is tensor and device.type == _device_of(tensor).type
    return tensor if stays else _placed(result, device, {})


def _placed(tensor, device, kwargs):
    if device.type != DEVICE.type:
        return tensor.clone().to(device) if _is_there(tensor) else tensor.to(device)
    if not _is_there(tensor):
        is_leaf = tensor.is_leaf and kwargs.get("requires_grad")
        tensor = tensor.detach().clone().requires_grad_() if is_leaf else tensor.clone()
    _put_there([tensor], kwargs)
    return tensor


def _put_there(tensors, kwargs):
    if kwargs.get("generator") is not None:
        raise WrongDeviceError("A generator of the CPU was used on the device")
    for tensor in tensors:
        if tensor.dtype == torch.float64:
            raise WrongDeviceError("A float64 tensor was made on the device")
        _storage(tensor).is_on_fake_device = True


def _storage(tensor):
    """It carries the mark, which views and parameters then share."""
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _is_there(tensor):
    return hasattr(_storage(tensor), "is_on_fake_device")


def _device_of(tensor):
    return DEVICE if _is_there(tensor) else tensor.device


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]
