"""`dhd index`: build or update the search index of a cache or a run."""

from dataclasses import asdict
from pathlib import Path

import click

from dhd.cli.common import (
    PATH,
    device_option,
    is_cache,
    json_option,
    open_engine,
    own_head_option,
    print_json,
)
from dhd.cli.field_options import flag
from dhd.search.request import SearchRequest


@click.command()
@click.argument("run", metavar="CACHE_OR_RUN", type=PATH)
@click.option("--cache", type=PATH, help="For a run, index another cache, labelled or not.")
@click.option("--rebuild", is_flag=True, help="Start afresh rather than add new clips.")
@flag(SearchRequest, "length")
@own_head_option
@device_option
@json_option
def index(
    run: Path,
    cache: Path | None,
    rebuild: bool,
    length: float | None,
    head: str | None,
    device: str | None,
    as_json: bool,
) -> None:
    """Store an index that makes search fast, or add new clips to it."""
    is_cache(run, length=length)
    summary = open_engine(run, cache, head, device).update_index(rebuild=rebuild, length=length)
    if as_json:
        print_json(asdict(summary))
    else:
        change = f"{summary.added:,} added" if summary.added else "up to date"
        size = f"{summary.size_bytes / 1e6:,.1f} MB"
        click.echo(f"{summary.path}: {summary.clips:,} clips ({change}), {size}.")
