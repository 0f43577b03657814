"""`dhd search`: find cached clips."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dhd.base.errors import DhdError
from dhd.base.progress import log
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

if TYPE_CHECKING:
    from dhd.search.results import Hits


@click.command()
@click.argument("run", metavar="CACHE_OR_RUN", type=PATH)
@click.argument("words", metavar="[TEXT]", nargs=-1)
@flags(SearchRequest)
@click.option("--cache", type=PATH, help="With a run, search another cache, labelled or not.")
@click.option("--queries", metavar="FILE", type=PATH, help="Many sentences, one a line.")
@click.option(
    "-o",
    "--output",
    type=PATH,
    help="Write the hits with the manifest's columns, as .csv or .xlsx.",
)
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
    queries: Path | None,
    output: Path | None,
    html: Path | None,
    export: Path | None,
    head: str | None,
    device: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find clips, or moments in a timeline, by a sentence or by examples.

    A run adds what it has learnt of the words. Run `dhd index` first on a large cache.
    """
    request = SearchRequest(" ".join(words) if words else None, **options)
    if queries is not None and (words or html or export):
        raise DhdError("--queries goes without TEXT, --html and --export. Write its hits with -o.")

    from dhd.report.hit_table import check_hits_output, write_hit_table
    from dhd.search.words.checks import read_queries

    texts = None if queries is None else read_queries(queries)
    engine = open_engine(run, cache, head, device)
    if output is not None:
        check_hits_output(output, engine.cache)
    if texts is None:
        found = {request.name: (hits := engine.search(request))}
    else:
        found = dict(zip(texts, engine.search_many(texts, options), strict=True))
    if output is not None:
        write_hit_table(output, engine.cache, found)
    if as_json and texts is None:
        print_json([asdict(hit) for hit in hits])
    elif as_json:
        print_json([{"query": text} | asdict(hit) for text in found for hit in found[text]])
    for number, (text, hits) in enumerate(found.items()):
        if not (as_json or output):
            _print_hits(hits, "" if texts is None else "\n" * bool(number) + text)
        if request.all:
            _say_what_is_left(text, hits, request.min_probability)
    if html is not None:
        from dhd.report.clip_pages import write_hits

        write_hits(html, engine.run or run, engine.cache, request, hits)
    if export is not None:
        from dhd.report.clip_files import export_hits

        export_hits(export, engine.cache, hits)


def _print_hits(hits: "Hits", title: str) -> None:
    from dhd.search.results import score_text, time_span

    header = ["Score", "Row", "Time", "Path"]
    rows = [[score_text(h.score), h.row, time_span(h.start, h.end), h.path] for h in hits]
    if hits.expected is not None:
        header.insert(1, "Probability")
        for row, hit in zip(rows, hits, strict=True):
            row.insert(1, f"{hit.probability:.0%}")
    print_table(header, rows, title)


def _say_what_is_left(query: str, hits: "Hits", least: float) -> None:
    listed = sum(hit.probability or 0 for hit in hits if hit.probability != 1)
    log.info("Hits for %r with a probability of %g or more: %s.", query, least, f"{len(hits):,}")
    if (more := round((hits.expected or 0) - listed)) > 0:
        log.info(
            "About %s more are expected. --marks or a lower --min-probability finds them.",
            f"{more:,}",
        )
