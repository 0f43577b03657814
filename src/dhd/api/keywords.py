"""Shows a function's `**options` as the keywords that they are, to `help()` and in the manual."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def with_keywords(options: type[Any]) -> Callable[[F], F]:
    """Spells out `**options` as a dataclass's fields, in the signature and the docstring."""

    def spell_out(function: F) -> F:
        signature, text = inspect.signature(function), inspect.getdoc(function) or ""
        own = {name: p for name, p in signature.parameters.items() if name != "options"}
        new = [p for name, p in inspect.signature(options).parameters.items() if name not in own]
        function.__signature__ = signature.replace(parameters=[*own.values(), *new])  # type: ignore
        del function.__annotations__["options"]
        function.__annotations__ |= {p.name: p.annotation for p in new}
        undescribed = (field for field in fields(options) if f"    {field.name}: " not in text)
        described = "".join(f"    {f.name}: {f.metadata['help']}\n" for f in undescribed)
        lines = text.splitlines(keepends=True)
        function.__doc__ = "".join(line + described * ("**options:" in line) for line in lines)
        return function

    return spell_out
