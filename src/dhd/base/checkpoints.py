"""Places in long loops where whoever started the work can pause it, or stop it by raising."""

from collections.abc import Callable
from contextvars import ContextVar

at_checkpoint: ContextVar[Callable[[], None]] = ContextVar("at_checkpoint", default=lambda: None)


def checkpoint() -> None:
    at_checkpoint.get()()
