"""`dhd sweep`."""

import math
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dhd.cli.common import PATH, device_option, json_option, print_json, print_table

if TYPE_CHECKING:
    from dhd.sweep.results import Result

_COLUMNS = {
    "Val AUC": ("val", "closed", "auc"),
    "Val open": ("val", "open", "auc"),
    "Test AUC": ("test", "closed", "auc"),
    "Test open": ("test", "open", "auc"),
}


@click.command()
@click.argument("cache", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The sweep folder.")
@click.option("--head", multiple=True, help="A head; repeat for more.  [default: dhd]")
@click.option("--grid", metavar="KEY=V1,V2", multiple=True, help="Try every combination.")
@click.option("--vary", metavar="KEY=V1,V2", multiple=True, help="Change one key at a time.")
@click.option(
    "--ablation",
    metavar="branches|losses|weights|all",
    multiple=True,
    help="The paper's ablations of DHD, one factor at a time.",
)
@click.option("--set", metavar="KEY=VALUE", multiple=True, help="For every run.")
@click.option("--seeds", metavar="S1,S2", help="[default: 0,1,2]")
@click.option("--preset", help="The paper's settings: ut-zappos, cgqa or c-egoexo.")
@click.option("--config", type=PATH, help="Settings for every run, as `dhd train` takes them.")
@click.option("--file", type=PATH, help="A sweep file in TOML, YAML or JSON. Flags override it.")
@click.option("--manifest", type=PATH, help="Other labels or splits for the cached clips.")
@click.option("--overwrite", is_flag=True, help="Train this command's runs again.")
@device_option
@json_option
def sweep(cache: Path, output: Path, as_json: bool, **flags: Any) -> None:
    """Train many heads, settings and seeds, and rank them on validation.

    The same command resumes. With more values or seeds, it trains only what is new.
    """
    from dhd.runs.config import parse_assignments, read_config
    from dhd.sweep.plan import Plan, parse_lists, read_plan
    from dhd.sweep.results import list_failures, read_results
    from dhd.sweep.runner import run_sweep

    plan = read_plan(flags["file"]) if flags["file"] else Plan()
    plan.shared = read_config(flags["config"]) | plan.shared
    plan.set(parse_assignments(flags["set"]))
    heads = ",".join(flags["head"]) or None
    axes = {"head": heads, "seed": flags["seeds"], "preset": flags["preset"]}
    plan.cross({key: values for key, values in axes.items() if values is not None})
    plan.cross(parse_lists(flags["grid"]))
    plan.vary(parse_lists(flags["vary"]))
    for names in flags["ablation"]:
        plan.ablate(names)
    how = {key: flags[key] for key in ("manifest", "device", "overwrite")}
    failed = run_sweep(cache, output, plan, **how)

    results = read_results(output)
    finished, failures = [result for result in results if result.runs], list_failures(results)
    if as_json:
        ranking = [result.to_json() for result in finished]
        print_json({"sweep": str(output), "results": ranking, "failed": failures})
    else:
        if finished:
            _print_ranking(finished)
        for failure in failures:
            click.echo("Failed: {head}, {label}, seed {seed}. {error}".format(**failure))
    if failed:
        raise click.ClickException(
            f"{failed} of the runs failed. The same command tries only those again."
        )


def _print_ranking(results: list["Result"]) -> None:
    from dhd.sweep.results import shared_settings

    columns = {
        "Head": [result.trial.head for result in results],
        "Settings": [result.label for result in results],
        "Seeds": [str(len(result.runs)) for result in results],
        **{name: [r.metric(*key).text() for r in results] for name, key in _COLUMNS.items()},
        "Train s": [result.train_seconds.text(1) for result in results],
    }
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    shown = fitting_columns(columns, width)
    print_table(list(shown), zip(*shown.values(), strict=True))
    click.echo("Closed world unless marked open; mean ± standard deviation over seeds.")
    if len(shown) < len(columns):
        click.echo("A wider terminal, or `dhd report`, shows more columns.")
    if shared := shared_settings(results):
        click.echo(shared)
    best = results[0]
    if best.val_score is None:
        click.echo("There are no val rows, so the settings are not ranked.")
    else:
        measure = "accuracy" if best.metric("val", "closed", "auc").mean is None else "AUC"
        click.echo(f"Best by val {measure}: {next(iter(best.runs)).parent}")


def fitting_columns(columns: dict[str, list[str]], width: float) -> dict[str, list[str]]:
    """Drop the least needed columns: a table that wraps every figure cannot be read."""
    kept = dict(columns)
    for name in ("Val open", "Test open", "Train s"):
        if sum(3 + max(map(len, [title, *cells])) for title, cells in kept.items()) - 1 > width:
            del kept[name]
    return kept
