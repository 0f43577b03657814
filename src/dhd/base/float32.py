"""Float32 with all its bits. By default cuDNN rounds it to TF32, and a program can ask for less."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter

import torch

_OPERATIONS = attrgetter(
    "cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"
)
_lock, _restore, _blocks = threading.Lock(), ExitStack(), 0


@contextmanager
def full_float32() -> Iterator[None]:
    """The settings are the whole process's, so the last thread to leave restores them."""
    global _blocks
    with _lock:
        if not _blocks:
            _switch()
        _blocks += 1
    try:
        yield
    finally:
        with _lock:
            _blocks -= 1
            if not _blocks:
                _restore.close()


def _switch() -> None:
    operations, cudnn = _OPERATIONS(torch.backends), torch.backends.cudnn
    for operation in operations:
        _restore.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    # torch also has older settings, and refuses to read one that disagrees with the newer.
    with suppress(RuntimeError):
        _restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
    with suppress(RuntimeError):
        _restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for operation in operations:
        operation.fp32_precision = "ieee"
