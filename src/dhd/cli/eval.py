"""`dhd eval`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cli.common import (
    PATH,
    device_option,
    is_cache,
    json_option,
    open_engine,
    own_head_option,
    print_json,
    print_table,
)
from dhd.cli.field_options import flag, flags
from dhd.evaluate.options import EvalOptions
from dhd.search.request import SearchRequest

FIGURE_TITLES = {
    "seen": "Seen",
    "unseen": "Unseen",
    "hm": "HM",
    "auc": "AUC",
    "condition_accuracy": "Condition",
    "object_accuracy": "Object",
    "accuracy": "Pair",
}
_COUNT_TITLES = {"seen_samples": "Seen samples", "unseen_samples": "Unseen samples"}


@click.command()
@click.argument("run", metavar="[CACHE_OR_RUN]", type=PATH, required=False)
@flags(EvalOptions)
@click.option(
    "--predictions",
    metavar="FILE",
    type=PATH,
    help="Write each sample's labels, rank and best pairs, as .csv, .tsv, .jsonl or .xlsx.",
)
@click.option(
    "--scores",
    metavar="FILE",
    type=PATH,
    help="In place of a run, evaluate another model's score matrix by --manifest.",
)
@click.option("--cache", type=PATH, help="Evaluate on another cache, with its own vocabulary.")
@click.option("--manifest", type=PATH, help="Other labels or splits for the cached clips.")
@click.option(
    "--moments",
    metavar="FILE",
    type=PATH,
    help="In place of those metrics, judge the search of a timeline by a table of path, start, "
    "end and text.",
)
@click.option(
    "--timeline",
    is_flag=True,
    help="In place of those metrics, judge `dhd predict --timeline` by frame mAP.",
)
@flag(SearchRequest, "length")
@own_head_option
@device_option
@json_option
def eval(
    run: Path | None, moments: Path | None, timeline: bool, as_json: bool, **options: Any
) -> None:
    """Give seen and unseen accuracy, harmonic mean and AUC; or the recall of moments."""
    if (run is None) == (options["scores"] is None):
        raise click.UsageError("Give a run, or else another model's scores with --scores.")
    length = options.pop("length")
    if timeline:
        from dhd.api.run import Run

        asked = {name: options.pop(name) for name in ("split", "cache", "manifest")}
        head, device = map(options.pop, ("head", "device"))
        _refuse([*options, "moments", "length"], "--timeline")
        assert run is not None
        result = Run.load(run, head=head, device=device).evaluate_timeline(**asked)
        (print_json if as_json else _print_frame_map)(result)
    elif moments is not None:
        from dhd.search.moment_recall import moment_recall

        split, *source = map(options.pop, ("split", "cache", "head", "device"))
        _refuse(options, "--moments")
        assert run is not None
        result = moment_recall(open_engine(run, *source), moments, split, length)
        (print_json if as_json else _print_moment_recall)(result)
    elif run is not None and is_cache(run):
        raise DhdError(
            f"{run} is a cache, not a run. Give a run, or judge its search with --moments."
        )
    elif run is not None and run.is_file():
        raise DhdError(f"{run} is a file, not a run. Give a file of scores with --scores.")
    elif length is not None:
        raise DhdError("--length is for a search for moments. Add --moments, or leave it out.")
    else:
        _evaluate(run, as_json, **options)


def _refuse(names: Iterable[str], reason: str) -> None:
    for name in names:
        if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
            raise DhdError(f"--{name.replace('_', '-')} has no use with {reason}. Leave it out.")


def _evaluate(run: Path | None, as_json: bool, **options: Any) -> None:
    from dhd.api.run import Run
    from dhd.evaluate.evaluation import check_columns, is_by_pair, measure
    from dhd.evaluate.score_file import open_score_file
    from dhd.manifest.table import write_table
    from dhd.report.outputs import check_predictions_output

    scores, head, device, table = map(options.pop, ("scores", "head", "device", "predictions"))
    if table is not None:
        check_predictions_output(table)
    if run is not None:
        loaded = Run.load(run, head=head, device=device)
        result = loaded.evaluate(predictions=table is not None, **options)
    else:
        _refuse(
            ("cache", "head", "feasibility", "retrieval", "drop_eps", "save_scores"), "--scores"
        )
        manifest, _ = map(options.pop, ("manifest", "cache"))
        asked = EvalOptions(**options)
        with open_score_file(scores, manifest, asked.split) as file:
            check_columns(file.rows, asked)
            scored = file.score(asked.split, asked.world, asked.top_k)
            result = measure(scored, asked, predictions=table is not None)
    if samples := result.predictions:
        write_table(table, list(samples[0]), (list(sample.values()) for sample in samples))
        log.info("Wrote %s.", table)
    if as_json:
        print_json(result.to_json())
    else:
        _print_evaluation(result.to_json(), by_pair=is_by_pair(options["by"]))


def _print_frame_map(result: dict[str, Any]) -> None:
    print_table(
        ("Pairs", "Count", "Frame mAP", "Chance"),
        [
            (
                kind,
                result[kind]["pairs"],
                percent(result[kind]["map"]),
                percent(result[kind]["chance"]),
            )
            for kind in ("seen", "unseen")
        ],
        title="{split}: {steps:,} steps; videos: {videos:,}".format(**result),
    )


def _print_moment_recall(result: dict[str, Any]) -> None:
    queries = f"{result['split'] or ''} queries".strip()
    recalls, collection = result["recall_at_iou"], result["collection"]
    if result["left_out"]:
        click.echo(f"{result['left_out']:,} moments overlap a training clip, and are left out.")
    print_table(
        (*(f"Recall at IoU {least}" for least in recalls), "Mean IoU"),
        [[*map(percent, recalls.values()), percent(result["mean_iou"])]],
        title=f"The best hit within the named video, for {result['queries']:,} {queries}",
    )
    names = {"moment_recall_at": "The moment, at IoU 0.5", "video_recall_at": "Its video"}
    print_table(
        ("Found", *(f"In the top {k}" for k in collection["video_recall_at"])),
        [(name, *map(percent, collection[key].values())) for key, name in names.items()],
        title=f"\nAmong all {result['videos']:,} videos",
    )


def _print_evaluation(result: dict[str, Any], *, by_pair: bool) -> None:
    click.echo(
        "{split}: {seen_samples:,} seen and {unseen_samples:,} unseen samples; {world} world of "
        "{candidates:,} pairs; top-{top_k}; {protocol} sweep".format(**result)
    )
    groups = {value or "(empty)": metrics for value, metrics in result.get("by", {}).items()}
    if by_pair:
        _print_pairs(groups)
        groups = {}
    print_metrics("", groups | {"(all)" if groups else "all": result})
    click.echo(
        "Seen, Unseen, HM and AUC come from sweeping a bias for unseen pairs.\n"
        f"Condition and Object are without a bias, and Pair is at {result['bias']:.3g}."
    )
    if "ci" in result:
        click.echo(describe_resampling(result["ci"]))
    for kind in ("seen", "unseen"):
        if not result[f"{kind}_samples"]:
            click.echo(f"There are no samples of {kind} pairs, so HM and AUC are undefined.")
    if any(m["seen"] is None and m["seen_samples"] for m in (result, *groups.values())):
        click.echo(
            "Seen is undefined where too few unseen samples are right for the standard sweep to "
            "measure it. --protocol exact gives it."
        )
    if result["missing_rows"]:
        click.echo(
            f"{result['missing_rows']:,} rows have no features or scores, and are not counted."
        )
    if trained_on := result.get("trained_on"):
        click.echo(
            "Of the clips whose footage the run trained on, {left_out:,} are left out and "
            "{counted:,} are counted.".format(**trained_on)
        )
    if feasibility := result.get("feasibility"):
        click.echo("Feasibility ({source}) masked {masked_pairs:,} pairs.".format(**feasibility))
    if transfer := result.get("transfer"):
        click.echo(
            "Seen pairs are those of the {seen_from}'s train split. {new_conditions:,} conditions "
            "and {new_objects:,} objects are new to the run; {unseen_samples_of_trained_pairs:,} "
            "unseen samples have a pair that it trained on.".format(**transfer)
        )
    if retrieval := result.get("retrieval"):
        keys = [key for key in retrieval["seen"] if key != "queries"]
        names = [key.replace("precision_at_", "P@").replace("map", "mAP") for key in keys]
        rows = [
            (kind, m["queries"], *(percent(m[k]) for k in keys)) for kind, m in retrieval.items()
        ]
        print_table(("Pairs", "Queries", *names), rows, title="\nRetrieval")


def print_metrics(corner: str, rows: dict[str, dict[str, Any]]) -> None:
    keys = [key for key in FIGURE_TITLES if all(key in metrics for metrics in rows.values())]
    counts = [key for key in _COUNT_TITLES if all(key in metrics for metrics in rows.values())]
    counts = counts if len(rows) > 1 else []  # a single row's are in the line above the table
    lines = []
    for name, metrics in rows.items():
        sizes = (f"{metrics[key]:,}" for key in counts)
        lines.append([name, *(percent(metrics[key]) for key in keys), *sizes])
        if ci := metrics.get("ci"):
            for end, title in enumerate(("  95% from", "  to")):
                lines.append([title, *(percent(ci[key] and ci[key][end]) for key in keys)])
    titles = FIGURE_TITLES | _COUNT_TITLES
    print_table((corner, *(titles[key] for key in keys + counts)), lines)


def _print_pairs(pairs: dict[str, dict[str, Any]]) -> None:
    def samples(name: str) -> int:
        return pairs[name]["seen_samples"] + pairs[name]["unseen_samples"]

    def line(name: str) -> list[str]:
        found, mistake = pairs[name], "{condition} {object} ({samples:,})"
        right = percent(found["accuracy"])
        if ends := found.get("ci", {}).get("accuracy"):
            right += " ({} to {})".format(*map(percent, ends))
        return [
            *(name, "seen" if found["seen_samples"] else "unseen", f"{samples(name):,}", right),
            *(percent(found[key]) for key in ("condition_accuracy", "object_accuracy")),
            ", ".join(mistake.format(**other) for other in found["taken_for"]),
        ]

    order = sorted(pairs, key=lambda name: (pairs[name]["accuracy"] - 100) * samples(name))
    header = "", "Kind", "Samples", "Pair", "Condition", "Object", "Taken for"
    print_table(header, map(line, order), title="\nBy pair, those with the most mistakes first")
    click.echo()


def describe_resampling(ci: dict[str, Any]) -> str:
    units = "samples" if ci["group_by"] is None else f"groups of {ci['group_by']}"
    return f"Intervals come from {ci['resamples']:,} resamples of the {ci['groups']:,} {units}."


def percent(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.2f}"
