"""Shows a search's `**options` as the keywords that they are, to `help()` and to editors."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from dhd.search.request import SearchRequest

F = TypeVar("F", bound=Callable[..., Any])


def with_request_keywords(method: F) -> F:
    """Spells out `**options` as `SearchRequest`'s fields, in the signature and the docstring."""
    signature = inspect.signature(method)
    parameters = {name: p for name, p in signature.parameters.items() if name != "options"}
    new = [field for field in fields(SearchRequest) if field.name not in parameters]
    parameters |= {f.name: inspect.signature(SearchRequest).parameters[f.name] for f in new}
    method.__signature__ = signature.replace(parameters=[*parameters.values()])  # type: ignore
    del method.__annotations__["options"]
    method.__annotations__ |= {field.name: field.type for field in new}
    described = "".join(f"    {field.name}: {field.metadata['help']}\n" for field in new)
    lines = (inspect.getdoc(method) or "").splitlines(keepends=True)
    method.__doc__ = "".join(line + described * ("**options:" in line) for line in lines)
    return method
