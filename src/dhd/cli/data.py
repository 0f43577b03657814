"""`dhd data`: import, label, split and describe data sets."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from dhd.base.errors import DhdError
from dhd.cli.common import PATH, json_option, print_json, print_table


def _checked_output(context: click.Context, option: click.Parameter, path: Path) -> Path:
    from dhd.manifest.read_write import check_output

    check_output(path)
    return path


_manifest_argument = click.argument("manifest", type=PATH)
_output_option = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    required=True,
    callback=_checked_output,
    help="The manifest to write: .csv, .tsv, .jsonl or .xlsx.",
)
_media_option = click.option("--media", type=PATH, help="The videos' folder.  [default: SOURCE]")


@click.group()
def data() -> None:
    """Import, label, split and describe data sets."""


@data.group("import")
def import_() -> None:
    """Write the manifest of a downloaded data set."""


def _importer(read: Callable[..., Any]) -> click.Command:
    """The command that writes what `read` makes of SOURCE and of its own options."""

    @import_.command()
    @click.argument("source", type=PATH)
    @_output_option
    @json_option
    @wraps(read)
    def command(output: Path, as_json: bool, **options: Any) -> None:
        from dhd.datasets.importers.common import write_imported

        summary = write_imported(read(**options), output)
        if as_json:
            return print_json(summary)
        splits = ", ".join(f"{count:,} {split}" for split, count in summary["splits"].items())
        click.echo(f"Wrote {output}: {summary['samples']:,} rows{splits and f' ({splits})'}.")
        if left_out := summary["left_out"]:
            print_table(["Left out", "Count"], [(why, f"{n:,}") for why, n in left_out.items()])

    return command


@_importer
@click.option(
    "--lists",
    default="compositional-split-natural",
    show_default=True,
    help="The folder of pair lists in SOURCE.",
)
def czsl(**options: Any) -> Any:
    """UT-Zappos, C-GQA or MIT-States, in the usual CZSL layout."""
    from dhd.datasets.importers.czsl import import_czsl

    return import_czsl(**options)


@_importer
@_media_option
def sth_com(**options: Any) -> Any:
    """Sth-com. SOURCE holds its {train,val,test}_pairs.json."""
    from dhd.datasets.importers.sth_com import import_sth_com

    return import_sth_com(**options)


@_importer
@click.option("--annotations", type=PATH, help="The folder of EPIC_100_*.csv.  [default: SOURCE]")
@_media_option
def epic(**options: Any) -> Any:
    """EPIC-KITCHENS-100, or EK100-com if SOURCE holds its {train,val,test}_pairs.json."""
    from dhd.datasets.importers.epic import import_epic

    return import_epic(**options)


@_importer
@click.option(
    "--window",
    "window_seconds",
    default=4.0,
    show_default=True,
    metavar="SECONDS",
    help="The length of a clip, centred on its timestamp.",
)
@click.option("--prefer-448", is_flag=True, help="Use the 448 px files even beside full-size ones.")
@click.option(
    "--features",
    metavar="NAME",
    help="Point at the ready-made features in features/NAME, for `dhd cache import`.",
)
def egoexo(**options: Any) -> Any:
    """Ego-Exo4D's atomic descriptions, as captioned clips to label and split."""
    from dhd.datasets.importers.egoexo import import_egoexo

    return import_egoexo(**options)


@data.command()
@_manifest_argument
@_output_option
@click.option(
    "--review",
    type=PATH,
    help="An edited review file to apply.  [default: OUTPUT's own, NAME.review.csv, if it exists]",
)
@click.option(
    "--second",
    type=click.Choice(["rules", "stanza"]),
    default="rules",
    show_default=True,
    help="The labeller that checks spaCy.",
)
@click.option("--keep-words", type=PATH, help="A list of words that are never to be corrected.")
@click.option(
    "--assist",
    metavar="MODEL",
    help="The name at --assist-url of a chat model, which proposes labels for captions that are "
    "disputed or may be misspelt.",
)
@click.option(
    "--assist-url",
    metavar="URL",
    help="An OpenAI-compatible address that serves MODEL, such as http://localhost:8000/v1. "
    "A key is read from DHD_ASSIST_KEY.",
)
@json_option
def label(as_json: bool, **options: Any) -> None:
    """Turn the captions in `text` or `narration` into `condition` and `object`.

    Captions on which two labellers disagree go to NAME.review.csv. Edit it in a spreadsheet and
    run the same command again.
    """
    needs = ["spacy", "spellchecker", "symspellpy", *(["openai"] if options["assist"] else [])]
    if missing := [name for name in needs if find_spec(name) is None]:
        raise DhdError(
            f"Labelling needs {', '.join(missing)}. Install dhd's extra `label`: "
            "pip install '.[label]' in its checkout."
        )
    from dhd.datasets.captions.pipeline import label_manifest

    summary = label_manifest(**options)
    if as_json:
        print_json(summary)
        return
    by_model = f", {count:,} model-labelled" if (count := summary["model_labelled"]) else ""
    click.echo(
        "Wrote {manifest}: {samples:,} rows, of which {agreed:,} agreed, {disputed:,} disputed{} "
        "and {reviewed:,} reviewed. {unlabelled:,} have no object, and so no labels.".format(
            by_model, **summary
        )
    )
    if "assist" in summary:
        click.echo(
            "The model gave {asked:,} new replies and {cached:,} were cached. {dropped:,} were no "
            "label, and are dropped.".format(**summary["assist"])
        )
    click.echo(f"{len(summary['corrections']):,} spelling corrections: {summary['spelling_file']}")
    if by_model or summary["disputed"]:
        task = "check the model's labels" if by_model else "settle the disputes"
        click.echo(f"To {task}, edit {summary['review_file']} and run this again.")


@data.command()
@_manifest_argument
@_output_option
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option(
    "--group-by",
    metavar="COLUMN",
    multiple=True,
    help="Keep each of this column's groups in one split. Can be repeated.",
)
@click.option(
    "--train-share", default=0.48, show_default=True, help="The share of samples to train on."
)
@click.option(
    "--drop-conflicts/--keep-conflicts",
    default=None,
    help="Where whole videos or groups allow too few unseen pairs, leave the rows in the way "
    "without a split.  [default: drop, but keep with --paper]",
)
@click.option(
    "--paper",
    is_flag=True,
    help="The DHD paper's procedure, which puts overlapping clips of a video in different splits.",
)
@json_option
def split(manifest: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Make train, val and test splits that share no footage and hold out a third of the pairs."""
    from dhd.base.files import refuse_overwrite
    from dhd.datasets.groups import PROTOCOL
    from dhd.datasets.previous import keeping_previous
    from dhd.datasets.splits import split_rows
    from dhd.datasets.statistics import describe
    from dhd.manifest import read_write

    table = read_write.read_manifest_table(manifest)
    refuse_overwrite([output], read_write.pair_lists_named(table))
    rows = read_write.rows_of(table, replacing=("split",))
    splits = split_rows(rows, **options)
    changes = {"split": splits}
    if options["paper"] or table.find(PROTOCOL):
        changes[PROTOCOL] = ["paper" if options["paper"] else ""] * len(rows)
    with keeping_previous(output):
        read_write.rewrite_manifest(table, output, changes)
    _print_stats(describe(replace(rows, split=splits)), as_json)


@data.command()
@_manifest_argument
@click.option("--by", metavar="COLUMN", help="The second table's column.  [default: domain]")
@click.option(
    "--group-by",
    metavar="COLUMN",
    multiple=True,
    help="Also warn if one of this column's groups is in two splits. Can be repeated.",
)
@click.option("--plot", type=PATH, help="Draw the long tail to this .png, .svg or .pdf file.")
@json_option
def stats(
    manifest: Path, by: str | None, group_by: tuple[str, ...], plot: Path | None, as_json: bool
) -> None:
    """Count samples, words and pairs by split and by domain, and warn of leaks."""
    from dhd.base.files import refuse_overwrite
    from dhd.datasets.statistics import describe, plot_long_tail
    from dhd.manifest.read_write import read_manifest_table, rows_of

    rows = rows_of(read_manifest_table(manifest))
    description = describe(rows, by=by, group_by=group_by)
    if plot:
        images = [Path(path) for path in rows.path if path.endswith(plot.name)]
        refuse_overwrite([plot], [manifest, *images])
        plot_long_tail(rows, plot)
    _print_stats(description, as_json)


def _print_stats(description: dict[str, Any], as_json: bool) -> None:
    for warning in description["warnings"]:
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        print_json(description)
        return
    click.echo(
        "{samples:,} samples, {conditions:,} conditions, {objects:,} objects, {pairs:,} pairs. "
        "{unlabelled:,} rows lack a label and {without_split:,} a split.".format(**description)
    )
    for name, table in (("split", "splits"), (description["by"], "groups")):
        if counts := description[table]:
            header = [name, *(key.replace("_", " ") for key in next(iter(counts.values())))]
            rows = [
                [key or "(none)", *(f"{n:,}" for n in row.values())] for key, row in counts.items()
            ]
            click.echo()
            print_table(header, rows)
