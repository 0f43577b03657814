"""Options that are declared once, as a dataclass's fields, and become flags and keywords."""

from dataclasses import field
from typing import Any


def option(kind: str, help: str, default: object = None, *, repeats: bool = False) -> Any:
    """`kind` is the flag's metavar. It tells the command and the server how to read the value."""
    return field(default=default, metadata={"kind": kind, "help": help, "repeats": repeats})
