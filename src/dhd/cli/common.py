"""Options and printing that the commands share."""

import json
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dhd.base.errors import DhdError

if TYPE_CHECKING:
    from dhd.search.engine import Engine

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
html_option = click.option(
    "--html",
    metavar="FILE",
    type=click.Path(path_type=Path, dir_okay=False),
    callback=lambda _context, _parameter, path: _page_path(path),
    help="Also write the results, with frames, as one self-contained page.",
)


def _page_path(path: Path | None) -> Path | None:
    # `--html a.mp4 b.mp4` would otherwise write over a video.
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} is where the page would go. End its name in .html.")
    return path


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


def open_engine(source: Path, cache: Path | None, head: str | None, device: str | None) -> "Engine":
    """The search engine of a CACHE_OR_RUN."""
    from dhd.base.device import choose_device
    from dhd.cache.reader import FeatureCache
    from dhd.runs.trained import TrainedRun
    from dhd.search.engine import Engine

    if is_cache(source, cache=cache, head=head):
        return Engine(FeatureCache(source), choose_device(device))
    run = TrainedRun.load(source, head=head, device=device)
    return Engine(run.open_footage(cache), run.device, run)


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
