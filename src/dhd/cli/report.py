"""`dhd report`."""

from pathlib import Path
from typing import Any

import click

from dhd.cli.common import PATH, device_option, json_option, own_heads_option, print_json
from dhd.cli.field_options import flags
from dhd.evaluate.options import EvalOptions


@click.command()
@click.argument("paths", metavar="RUN_SWEEP_OR_SCORES...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=PATH,
    multiple=True,
    default=["report"],
    help="A .html, .csv, .md, .tex or .pdf file, or a folder for all.  [default: report]",
)
@click.option(
    "--by",
    metavar="COLUMN",
    multiple=True,
    help="Break accuracy down by a manifest column.  [default: domain and the like]",
)
@click.option("--best", is_flag=True, help="Keep only each head's best setting on validation.")
@click.option(
    "--ci/--no-ci",
    default=True,
    help="Give intervals and mark leads within noise, which evaluates every seed.  [default: ci]",
)
@flags(EvalOptions, "group_by")
@click.option("--manifest", type=PATH, help="The labels and splits of files of scores.")
@own_heads_option
@device_option
@json_option
def report(paths: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Write an HTML page of runs, sweeps and files of scores, with their table and plots."""
    from dhd.report.models import Opener
    from dhd.report.write import write_report

    opener = Opener(options.pop("heads"), options.pop("device"), options.pop("manifest"))
    written = write_report(paths, opener, **options)
    if as_json:
        print_json(written)
    else:
        click.echo("\n".join(f"Wrote {file}" for file in written["files"]))
