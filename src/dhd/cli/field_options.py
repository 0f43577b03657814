"""The fields of a dataclass of options, as a command's flags."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

import click

from dhd.base.errors import DhdError
from dhd.cli.common import rate
from dhd.search.request import parse_filter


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
    "P": {"type": float, "show_default": True},
    "SECONDS": {"type": float, "show_default": True},
    "COUNT": {"type": int, "show_default": True},
    "COLUMN=VALUE": {"multiple": True, "callback": _filter},
    "FLAG": {"is_flag": True},
}


def flag(options: type[Any], name: str, help: str | None = None) -> Callable[[Any], Any]:
    (field,) = (field for field in fields(options) if field.name == name)
    kind, help = field.metadata["kind"], help or field.metadata["help"]
    spelling, settings = f"--{name.replace('_', '-')}", _SETTINGS.get(kind, {})
    if kind == "COLUMN=VALUE":
        help += " Repeat it for more columns, or for more values of one."
    elif field.metadata.get("repeats"):
        help, settings = f"{help} Repeatable.", settings | {"multiple": True}
    elif kind == "SWITCH":
        spelling += f"/--no-{spelling[2:]}"
    elif kind == "CHOICE":
        literal = field.type if get_origin(field.type) is Literal else get_args(field.type)[0]
        kind, settings = None, {"type": click.Choice(get_args(literal), case_sensitive=False)}
        settings["show_default"] = True
    return click.option(spelling, metavar=kind, default=field.default, help=help, **settings)


def flags(options: type[Any], *names: str) -> Callable[[Any], Any]:
    """The named fields, or else all that are keywords."""

    def add(command: Any) -> Any:
        for name in reversed(names or [field.name for field in fields(options) if field.kw_only]):
            command = flag(options, name)(command)
        return command

    return add
