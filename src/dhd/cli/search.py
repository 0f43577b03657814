"""`dhd search`: find cached clips."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from dhd.cli.common import (
    PATH,
    device_option,
    html_option,
    json_option,
    open_engine,
    own_head_option,
    print_json,
    print_table,
)
from dhd.cli.field_options import flags
from dhd.search.request import SearchRequest


@click.command()
@click.argument("run", metavar="CACHE_OR_RUN", type=PATH)
@click.argument("words", metavar="[TEXT]", nargs=-1)
@flags(SearchRequest)
@click.option("--cache", type=PATH, help="With a run, search another cache, labelled or not.")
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
    cache: Path | None,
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
    request = SearchRequest(" ".join(words) if words else None, **options)

    from dhd.search.results import score_text, time_span

    engine = open_engine(run, cache, head, device)
    hits = engine.search(request)
    if as_json:
        print_json([asdict(hit) for hit in hits])
    else:
        print_table(
            ("Score", "Row", "Time", "Path"),
            [(score_text(h.score), h.row, time_span(h.start, h.end), h.path) for h in hits],
        )
    if html is not None:
        from dhd.report.clip_pages import write_hits

        write_hits(html, engine.run or run, engine.cache, request, hits)
    if export is not None:
        from dhd.report.clip_files import export_hits

        export_hits(export, engine.cache, hits)
