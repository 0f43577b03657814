"""`dhd search`: find cached clips. Also the options that it shares with `dhd predict`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from dhd.base.errors import DhdError
from dhd.base.filters import parse_filter
from dhd.cli.common import (
    PATH,
    device_option,
    is_cache,
    json_option,
    length_option,
    own_head_option,
    print_json,
    print_table,
)

html_option = click.option(
    "--html",
    metavar="FILE",
    type=click.Path(path_type=Path, dir_okay=False),
    callback=lambda _context, _parameter, path: _page_path(path),
    help="Also write the results, with frames, as one self-contained page.",
)


def where_option(purpose: str) -> Callable[[Any], Any]:
    return click.option(
        "--where",
        metavar="COLUMN=VALUE",
        multiple=True,
        callback=lambda _context, _parameter, terms: _filter(terms),
        help=f"{purpose} Repeat it for more columns, or for more values of one.",
    )


def segment_options(of: str) -> Callable[[Any], Any]:
    start, end = (
        click.option(f"--{name}", metavar="TIME", type=_time, help=f"Where to {name} in {of}.")
        for name in ("start", "end")
    )
    return lambda command: start(end(command))


def _time(text: str) -> float:
    from dhd.manifest.times import parse_seconds

    try:
        return parse_seconds(text.strip())
    except ValueError as error:
        raise click.BadParameter(f"{text[:60]!r} {error}") from None


def _page_path(path: Path | None) -> Path | None:
    # `--html a.mp4 b.mp4` would otherwise write over a video.
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} is where the page would go. End its name in .html.")
    return path


def _filter(terms: tuple[str, ...]) -> dict[str, list[str]]:
    try:
        return parse_filter(terms)
    except DhdError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("run", metavar="CACHE_OR_RUN", type=PATH)
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--condition", metavar="WORD")
@click.option("--object", metavar="WORD")
@click.option("--like", metavar="FILE", help="Find clips like a video, image or frame folder.")
@segment_options("the --like file")
@click.option("--like-row", metavar="ROW", type=int, help="Find clips like a cached row.")
@click.option("--top", type=int, default=10, show_default=True)
@where_option("Search only the rows that match.")
@click.option("--cache", type=PATH, help="With a run, search another cache, labelled or not.")
@click.option("--exact", is_flag=True, help="Score every clip, without the index.")
@length_option
@html_option
@click.option(
    "--export",
    metavar="DIR",
    type=click.Path(path_type=Path, file_okay=False),
    help="Also cut the hits into playable MP4 files there.",
)
@own_head_option
@device_option
@json_option
def search(
    run: Path,
    words: tuple[str, ...],
    like: str | None,
    start: float | None,
    end: float | None,
    like_row: int | None,
    html: Path | None,
    export: Path | None,
    head: str | None,
    device: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find clips, or moments in a timeline, by words or by another clip.

    For a cache, TEXT is any sentence. For a run it is a phrase that names a pair or one word, such
    as "opening the door". Run `dhd index` first on a large cache.
    """
    if like is not None and like_row is not None:
        raise DhdError("Give --like or --like-row, not both.")
    if like is None and (start, end) != (None, None):
        raise DhdError("--start and --end cut the --like file, and none is given.")

    from dhd.retrieve.results import score_text, time_span

    text = " ".join(words) if words else None
    example = like_row if like is None else (like, start, end)
    for_runs = {name: options.pop(name) for name in ("condition", "object", "cache")}
    if is_cache(run, head=head, **for_runs):
        from dhd.api.searcher import Searcher

        loaded: Any = run
        hits = Searcher(run, device=device).search(text, like=example, **options)
    else:
        from dhd.api.run import Run

        loaded = Run.load(run, head=head, device=device)
        hits = loaded.search(text, like=example, **for_runs, **options)
    if as_json:
        print_json([asdict(hit) for hit in hits])
    else:
        print_table(
            ("Score", "Row", "Time", "Path"),
            [(score_text(h.score), h.row, time_span(h.start, h.end), h.path) for h in hits],
        )
    if html is not None:
        from dhd.report.clip_pages import write_hits

        query = " ".join(filter(None, (for_runs["condition"], text, for_runs["object"])))
        query = query or f"clips like {f'row {like_row}' if like is None else Path(like).name}"
        write_hits(html, loaded, query, options["where"], hits)
    if export is not None:
        from dhd.report.clip_files import export_hits

        export_hits(export, hits)
