"""`dhd cache info`, `verify`, `export`, `remove`, `compact`, `restore` and `import`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from dhd.cli.common import PATH, json_option, open_engine, print_json
from dhd.cli.extract import prompt_options, take_prompts
from dhd.cli.field_options import flag
from dhd.extract.options import Options
from dhd.search.request import Filter, SearchRequest


@click.group()
def cache() -> None:
    """Inspect, check, import, export or tidy a feature cache."""


@cache.command()
@click.argument("path", metavar="CACHE", type=PATH)
@json_option
def info(path: Path, as_json: bool) -> None:
    """Show what a cache holds and what made it."""
    _print_info(path, as_json)


@cache.command()
@click.argument("path", metavar="CACHE", type=PATH)
@json_option
def verify(path: Path, as_json: bool) -> None:
    """Check every checksum, and that the media have not changed.

    Damaged files are set aside, for the next extract to rebuild.
    """
    from dhd.cache.verify import verify

    result = verify(path)
    if as_json:
        print_json(result.to_json())
    elif result.ok:
        click.echo(f"All {result.files:,} files of {path} are intact.")
        if result.unreadable:
            click.echo(f"{result.unreadable:,} rows lack features: their media were unreadable.")
    if not result.ok:
        raise click.ClickException(result.error_message())


@cache.command()
@click.argument("path", metavar="CACHE", type=PATH)
@click.option(
    "-o",
    "--output",
    required=True,
    type=PATH,
    help="A .csv, .tsv, .jsonl or .xlsx for the manifest; a .npy or .npz for the features.",
)
def export(path: Path, output: Path) -> None:
    """Write a cache's manifest, or its features as plain arrays."""
    from dhd.cache.export import export
    from dhd.cache.reader import FeatureCache
    from dhd.report.outputs import check_not_input

    if output.suffix.lower() not in (".npy", ".npz"):
        check_not_input(output)
    export(FeatureCache(path), output)
    click.echo(f"Wrote {output}.")


@cache.command()
@click.argument("path", metavar="CACHE", type=PATH)
@click.option(
    "--forget-replaced",
    is_flag=True,
    help="Also drop the replaced rows that `dhd cache restore` could bring back.",
)
@json_option
def compact(path: Path, forget_replaced: bool, as_json: bool) -> None:
    """Drop the features that no row uses."""
    from dhd.cache.compact import compact
    from dhd.cache.layout import read_header

    result = compact(path, forget_replaced=forget_replaced)
    if as_json:
        print_json(asdict(result))
        return
    unit = "steps" if read_header(path).fps else "clips"
    click.echo(
        f"Dropped {result.dropped:,} {unit}, which frees {result.freed_bytes / 1e6:,.1f} MB."
    )
    if result.kept_for_replaced_rows:
        click.echo(
            f"{result.kept_for_replaced_rows:,} more are kept for replaced rows. "
            "--forget-replaced drops those too."
        )


@cache.command()
@click.argument("path", metavar="CACHE", type=PATH)
@flag(SearchRequest, "where", "Remove the clips, or a timeline's videos, whose rows have this.")
@json_option
def remove(path: Path, where: Filter | None, as_json: bool) -> None:
    """Take videos or clips out for good, with their features and index entries.

    The media stay. Runs trained on the cache no longer find what was removed.
    """
    if not where:
        raise click.UsageError("Say what to remove, as in --where path=take7.mp4.")

    from dhd.base.errors import some
    from dhd.cache.layout import INDEXES
    from dhd.cache.reader import FeatureCache
    from dhd.cache.remove import remove
    from dhd.search.filters import ClipTable

    opened, had_index = FeatureCache(path), any((path / INDEXES).glob("[!.]*"))
    result = remove(path, lambda rows: ClipTable(opened.listing(rows)).matching_rows(where))
    unit = "clips" if opened.timeline is None else "steps"
    if as_json:
        print_json(asdict(result))
    else:
        click.echo(
            f"Removed {result.rows:,} rows, {result.replaced_rows:,} replaced rows and "
            f"{result.dropped:,} {unit}, which frees {result.freed_bytes / 1e6:,.1f} MB. "
            f"They were of {some(result.paths)}."
        )
        if result.copies:
            click.echo(f"The features of identical files stay: {some(result.copies)}.")
        if result.unlisted:
            click.echo(
                f"{result.unlisted:,} stored {unit} are in no row, and may be of these files too. "
                "`dhd cache compact` drops them."
            )
    if had_index and FeatureCache(path).present.any():
        open_engine(path, None, None, "cpu").update_index(rebuild=True)


@cache.command()
@click.argument("path", metavar="CACHE", type=PATH)
@click.argument("number", type=int, required=False)
def restore(path: Path, number: int | None) -> None:
    """Bring back labelled rows that another manifest replaced, beside the present ones.

    NUMBER is the one that the warning gave. By default it is the latest.
    """
    from dhd.cache.replace_rows import restore

    click.echo(f"Restored {restore(path, number):,} rows of {path}.")


@cache.command("import")
@click.argument("manifest", type=PATH)
@click.argument("features", type=PATH, required=False)
@click.option("-o", "--output", required=True, type=PATH, help="The cache to make.")
@flag(Options, "fps", "The arrays cover whole takes at this many features a second: 30 or 30/16.")
@click.option("--timeline", is_flag=True, help="Keep the whole takes, to find moments in.")
@flag(Options, "add")
@flag(Options, "frames", "Frames to keep of each clip. By default all if equally many, else 8.")
@click.option("--key", metavar="NAME", help="Which array to take where there are several.")
@flag(Options, "encoder", "What made the features, if dhd can load it, to predict on new media.")
@flag(Options, "resize")
@flag(Options, "text_encoder")
@prompt_options
@click.option(
    "--aligned",
    is_flag=True,
    help="The features are in the space of --text-encoder, as CLIP's are in its text tower's.",
)
@flag(Options, "device")
@json_option
def import_(
    manifest: Path, features: Path | None, output: Path, as_json: bool, **options: Any
) -> None:
    """Make a cache from .npy, .npz, .pt, .safetensors or HDF5 features.

    FEATURES is one array in the manifest's order, or a file or folder of arrays named after the
    rows' ids or files. Without it, the manifest's paths are the feature files.
    """
    from dhd.extract.imported.importer import import_features
    from dhd.extract.settings import Settings

    prompts, key, frames = take_prompts(options), options.pop("key"), options.pop("frames")
    settings = Settings(prompts=prompts, **options)
    import_features(manifest, features, output, settings, frames=frames, key=key)
    _print_info(output, as_json)


def _print_info(path: Path, as_json: bool) -> None:
    from dhd.cache.info import describe
    from dhd.cache.reports import Unreadable, list_unreadable

    facts = describe(path)
    if as_json:
        print_json(facts)
        return
    identity, resize = facts["identity"], facts["identity"]["preprocessing"]
    splits = ", ".join(f"{count:,} {split}" for split, count in facts["splits"].items())
    lines = {
        "Manifest": facts["manifest"],
        "Rows": f"{facts['rows']:,}" + f" ({splits})" * bool(splits),
        "Missing": f"{facts['missing']:,}",
        "Labels": "{conditions:,} conditions, {objects:,} objects, {pairs:,} pairs".format(**facts),
        "Features": "{frames} x {dim}, float16".format(**facts)
        + f", from {identity['clip_frames']} frames a clip" * bool(identity["clip_frames"])
        + ", each with a {grid} x {grid} grid".format(**facts) * bool(facts["grid"]),
        "Encoder": identity["encoder"] or "unknown",
        "Resizing": "{resize} to {width} x {height}".format(**resize) if resize else "unknown",
        "Text encoder": (identity["text_encoder"] or "unknown")
        + (" (aligned with the images)" if identity["aligned"] else ""),
        "Size": f"{facts['bytes'] / 1e6:,.1f} MB in {facts['shards']:,} shards",
    }
    if timeline := facts["timeline"]:
        lines["Timeline"] = (
            "{videos:,} videos, {steps:,} steps at {fps:g} a second".format(**timeline)
            + f" ({timeline['seconds'] / 3600:,.2f} hours)"
        )
    if facts["replaced"]:
        numbers = ", ".join(map(str, facts["replaced"]))
        lines["Replaced rows"] = f"{numbers} (for `dhd cache restore`)"
    for name, value in lines.items():
        click.echo(f"{name:<14}{value}")
    if facts["unreadable"]:
        click.echo("Unreadable")
        click.echo(list_unreadable([Unreadable(**file) for file in facts["unreadable"]]))
