"""The fields of a search, an extraction and an evaluation as flags, which other commands share."""

from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any, Literal, get_args, get_origin

import click

from dhd.base.errors import DhdError
from dhd.cli.common import rate
from dhd.extract.options import Options
from dhd.search.request import SearchRequest, parse_filter

_SEARCH = {field.name: field for field in fields(SearchRequest) if field.kw_only}
_EXTRACT = {field.name: field for field in fields(Options)}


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


_SETTINGS: dict[str, dict[str, Any]] = {
    "ROW": {"type": int},
    "N": {"type": int},
    "TIME": {"type": _time},
    "RATE": {"type": rate},
    "SECONDS": {"type": float, "show_default": True},
    "COUNT": {"type": int, "show_default": True},
    "COLUMN=VALUE": {"multiple": True, "callback": _filter},
    "PATTERN": {"multiple": True},
    "FLAG": {"is_flag": True},
}


def field_option(field: Field[Any], help: str | None = None) -> Callable[[Any], Any]:
    kind, help = field.metadata["kind"], help or field.metadata["help"]
    flag, settings = f"--{field.name.replace('_', '-')}", _SETTINGS.get(kind, {})
    if kind == "COLUMN=VALUE":
        help += " Repeat it for more columns, or for more values of one."
    elif kind == "SWITCH":
        flag += f"/--no-{flag[2:]}"
    elif kind == "CHOICE":
        literal = field.type if get_origin(field.type) is Literal else get_args(field.type)[0]
        kind, settings = None, {"type": click.Choice(get_args(literal), case_sensitive=False)}
        settings["show_default"] = True
    return click.option(flag, metavar=kind, default=field.default, help=help, **settings)


def search_option(name: str, help: str | None = None) -> Callable[[Any], Any]:
    return field_option(_SEARCH[name], help)


def extract_option(name: str, help: str | None = None) -> Callable[[Any], Any]:
    return field_option(_EXTRACT[name], help)


def search_options(command: Any) -> Any:
    for name in reversed(_SEARCH):
        command = search_option(name)(command)
    return command


def extract_options(command: Any) -> Any:
    for name in reversed(_EXTRACT):
        command = extract_option(name)(command)
    return command
