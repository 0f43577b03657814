"""The fields of a `SearchRequest` as flags, some of which other commands share."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from dhd.base.errors import DhdError
from dhd.search.request import Kind, SearchRequest, parse_filter

_FIELDS = {field.name: field for field in fields(SearchRequest) if field.kw_only}


def _time(text: str) -> float:
    from dhd.manifest.times import parse_seconds

    try:
        return parse_seconds(text.strip())
    except ValueError as error:
        raise click.BadParameter(f"{text[:60]!r} {error}") from None


def _filter(_context: click.Context, _option: click.Option, terms: tuple[str, ...]) -> Any:
    try:
        return parse_filter(terms)
    except DhdError as error:
        raise click.BadParameter(str(error)) from None


_SETTINGS: dict[Kind, dict[str, Any]] = {
    "ROW": {"type": int},
    "TIME": {"type": _time},
    "SECONDS": {"type": float},
    "COUNT": {"type": int, "show_default": True},
    "COLUMN=VALUE": {"multiple": True, "callback": _filter},
    "FLAG": {"is_flag": True},
}


def search_option(name: str, help: str | None = None) -> Callable[[Any], Any]:
    field = _FIELDS[name]
    kind, help = field.metadata["kind"], help or field.metadata["help"]
    settings = _SETTINGS.get(kind, {})
    if settings.get("multiple"):
        help += " Repeat it for more columns, or for more values of one."
    flag = f"--{name.replace('_', '-')}"
    return click.option(flag, metavar=kind, default=field.default, help=help, **settings)


def search_options(command: Any) -> Any:
    for name in reversed(_FIELDS):
        command = search_option(name)(command)
    return command
