"""`dhd train`."""

from pathlib import Path
from typing import Any

import click

from dhd.cli.common import PATH, device_option, json_option, print_json
from dhd.cli.eval import print_metrics


@click.command()
@click.argument("cache", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The run folder.")
@click.option(
    "--head",
    help="dhd, dhd-plus, zero-shot, linear, compcos, c2c, tmn, cge, oadis, ade, canet, or "
    "MODULE:CLASS.  [default: dhd]",
)
@click.option("--preset", help="The paper's settings: ut-zappos, cgqa or c-egoexo.")
@click.option("--config", type=PATH, help="Settings in a TOML, YAML or JSON file.")
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="One setting.")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--manifest", type=PATH, help="Other labels or splits for the cached clips.")
@click.option("--marks", type=PATH, help="For a timeline, also learn from the marks of searches.")
@click.option("--overwrite", is_flag=True, help="Replace the run in the output folder.")
@device_option
@json_option
def train(
    config: Path | None, assignments: tuple[str, ...], as_json: bool, **arguments: Any
) -> None:
    """Train a head on a cache. The same command resumes after an interruption."""
    from dhd.api.fit import fit
    from dhd.runs.config import parse_assignments, read_config

    run = fit(config=read_config(config) | parse_assignments(assignments), **arguments)
    if as_json:
        keys = ("config", "best_epoch", "train_seconds", "bias", "validation")
        summary = {"run": str(run.path), "head": run.head_name}
        print_json(summary | {key: getattr(run, key) for key in keys})
        return
    kept = f"Kept epoch {run.best_epoch} of {len(run.history)}" if run.history else "Saved the head"
    click.echo(f"{kept} in {run.path}.")
    if run.validation:
        print_metrics("val", {f"{world} world": m for world, m in run.validation.items()})
