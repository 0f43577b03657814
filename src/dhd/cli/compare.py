"""`dhd compare`."""

from typing import Any

import click

from dhd.cli.common import (
    PATH,
    device_option,
    json_option,
    own_heads_option,
    print_json,
    print_table,
)
from dhd.cli.eval import FIGURE_TITLES, describe_resampling, percent
from dhd.cli.field_options import flags
from dhd.evaluate.options import EvalOptions


@click.command()
@click.argument("a")
@click.argument("b")
@flags(EvalOptions, "split", "world", "protocol", "top_k", "group_by")
@click.option("--manifest", type=PATH, help="The labels and splits of a file of scores.")
@own_heads_option
@device_option
@json_option
def compare(a: str, b: str, heads: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Give A's lead over B on the same samples, with its 95% interval.

    Each is a run, a folder of runs, a file of scores, or a sweep's row as SWEEP:HEAD or
    "SWEEP:HEAD KEY=VALUE". Where several rows fit, validation chooses. Seeds are averaged.
    """
    from dhd.report import comparison
    from dhd.report.models import Opener

    opener = Opener(heads, options.pop("device"), options.pop("manifest"), options["split"])
    result = comparison.compare((a, b), opener, EvalOptions(ci=True, **options))
    if as_json:
        print_json(result)
        return
    for side in ("a", "b"):
        seeds = len(result[side]["runs"])
        click.echo(f"{side.upper()}: {result[side]['name']}" + f", {seeds} seeds" * (seeds > 1))
    click.echo(
        "{split}: {seen_samples:,} seen and {unseen_samples:,} unseen samples; {world} world; "
        "top-{top_k}; {protocol} sweep".format(**result)
    )
    print_table(
        ("", "A", "B", "A - B", "95% interval", "Lead"),
        [(title, *_cells(result, figure)) for figure, title in FIGURE_TITLES.items()],
    )
    click.echo(describe_resampling(result))


def _cells(result: dict[str, Any], figure: str) -> list[str]:
    a, b, lead = (result[key][figure] for key in ("a", "b", "difference"))
    cells = [percent(a), percent(b), "undefined" if lead is None else f"{lead:+.2f}"]
    if (interval := result["difference"]["ci"][figure]) is None:
        return [*cells, "undefined", ""]
    verdict = "within noise" if result["within_noise"][figure] else "A" if lead > 0 else "B"
    return [*cells, "[{:+.2f}, {:+.2f}]".format(*interval), verdict]
