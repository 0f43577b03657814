"""Options and printing that the commands share."""

import json
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from dhd.base.errors import DhdError

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
device_option = click.option(
    "--device", metavar="DEVICE", help="cpu, cuda or cuda:N.  [default: CUDA when present]"
)
own_head_option = click.option(
    "--head",
    metavar="MODULE:CLASS",
    help="The class of a run trained with your own head. It is imported only when named here. "
    "`stored` runs the run's own copy of the code.",
)
own_heads_option = click.option(
    "--head",
    "heads",
    metavar="MODULE:CLASS",
    multiple=True,
    help="The class of runs trained with your own head. It is imported only when named here. "
    "`stored` runs each run's own copy of the code.",
)
length_option = click.option(
    "--length",
    type=float,
    metavar="SECONDS",
    help="How long a moment in a timeline typically lasts.  [default: a run's clips' length, or 8]",
)


def is_cache(path: Path, **for_runs: object) -> bool:
    """Whether a CACHE_OR_RUN is a cache. Then it refuses the given options, which need a run."""
    if not (path / "cache.json").is_file():
        return False
    for name, value in for_runs.items():
        if value is not None:
            raise DhdError(
                f"--{name.replace('_', '-')} needs a trained run, but {path} is a cache. "
                "Leave it out, or give a run."
            )
    return True


def rate(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ArithmeticError, ValueError):
        raise click.BadParameter(f"{text!r} is not a rate such as 30 or 30/16") from None


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print cells as plain text: brackets in a label are never read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    if title:
        click.echo(title)
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # a pipe gets one line a row
    console.print(table)
