"""Checks of a whole command line: repeated options, and outputs that would replace an input."""

import os
from collections.abc import Iterable, Sequence
from copy import copy
from fnmatch import fnmatchcase
from pathlib import Path

import click

from dhd.base.errors import DhdError, some
from dhd.base.files import refuse_overwrite
from dhd.base.progress import log

_OUTPUTS = {"output", "outputs", "html", "plot", "export", "predictions", "save_scores"}
# Whoever repeats one of these, or an input's path, may well mean all of the values.
_SELECTORS = {
    "by",
    "group_by",
    "condition",
    "object",
    "like_row",
    "start",
    "end",
    "key",
    "features",
    "lists",
}
_REWRITE_THEIR_MANIFEST = {"data label", "data split"}

# The files of a run, a sweep and a sweep's setting. The first marks the folder as one.
_STORED = (
    ("run.json", "*.json", "*.safetensors", "indexes"),
    ("sweep.json",),
    ("setting.json", "seed-*.json"),
)

_Values = dict[click.Parameter, tuple[str, ...]]


def check_command_line(ctx: click.Context, args: list[str]) -> None:
    """Check the words after `dhd`. Any that click cannot parse are left for it to report."""
    command, words = ctx.command, 0
    while isinstance(command, click.Group):
        if words == len(args) or (inner := command.get_command(ctx, args[words])) is None:
            return
        command, words = inner, words + 1
    try:
        given = _all_values(command, args[words:])
    except click.UsageError:  # also for --help
        return
    for parameter, values in given.items():
        if isinstance(parameter, click.Option) and not parameter.multiple:
            _check_repeats(parameter, values)
            given[parameter] = values[-1:]
    _check_outputs(" ".join(args[:words]), given)


def _all_values(command: click.Command, args: list[str]) -> _Values:
    """Parse with a copy of the command that keeps every value, as text."""
    copies = [copy(parameter) for parameter in command.params]
    for parameter in copies:
        if isinstance(parameter, click.Option):
            parameter.multiple = not parameter.is_flag
    keeper = click.Command(command.name, params=list(copies), add_help_option=False)
    parsed, _, _ = keeper.make_parser(click.Context(keeper)).parse_args(list(args))
    return {
        parameter: (values,) if isinstance(values, str) else tuple(values)
        for parameter in command.params
        if isinstance(values := parsed.get(str(parameter.name)), str | tuple | list)
    }


def _is_input(parameter: click.Parameter) -> bool:
    is_path = isinstance(parameter.type, click.Path) or "FILE" in (parameter.metavar or "")
    return is_path and parameter.name not in _OUTPUTS


def _check_repeats(option: click.Option, values: tuple[str, ...]) -> None:
    distinct = set(map(os.path.realpath, values) if _is_input(option) else values)
    if len(distinct) < 2:
        return
    repeat = f"{option.opts[-1]} takes one value, but is given {some(values)}."
    if _is_input(option) or option.name in _SELECTORS:
        raise DhdError(f"{repeat} Give one, and run the command again for each of the others.")
    log.warning("%s Using the last.", repeat)


def _check_outputs(command: str, given: _Values) -> None:
    outputs = [Path(value) for p, values in given.items() if p.name in _OUTPUTS for value in values]
    inputs = [(p, Path(value)) for p, values in given.items() if _is_input(p) for value in values]
    for output in outputs:
        from dhd.cache.layout import OWN_NAMES  # which imports NumPy

        target = _resolved(output)
        for parameter, path in inputs:
            source = _resolved(path)
            if command in _REWRITE_THEIR_MANIFEST and parameter.name == "manifest":
                continue
            refuse_overwrite([target], [source])
            if _is_stored_in(source, target, (OWN_NAMES, *_STORED)):
                fault = f"The output {output} is among the files that dhd keeps in {path}"
            elif command == "cache import" and _is_among(source, target, OWN_NAMES):
                fault = f"The input {path} is where the cache {output} keeps its own files"
            else:
                continue
            raise DhdError(f"{fault}. Choose another output.")


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it bears a loop of links


def _is_stored_in(folder: Path, path: Path, layouts: Iterable[Sequence[str]]) -> bool:
    """Whether `path` belongs to the cache, run or sweep `folder`, or to one inside it."""
    return any(
        (parent / names[0]).is_file() and _is_among(path, parent, names)
        for parent in path.parents
        if parent.is_relative_to(folder)
        for names in layouts
    )


def _is_among(path: Path, folder: Path, names: Iterable[str]) -> bool:
    inside = path.relative_to(folder).parts if folder in path.parents else ()
    return bool(inside) and any(fnmatchcase(inside[0], name) for name in names)
