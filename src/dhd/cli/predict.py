"""`dhd predict`: name the pairs that clips show."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dhd.base.errors import DhdError
from dhd.cli.common import (
    PATH,
    device_option,
    html_option,
    is_cache,
    json_option,
    own_head_option,
    print_json,
    print_table,
    rate,
)
from dhd.cli.field_options import flag, flags
from dhd.predict.options import PredictOptions
from dhd.search.request import SearchRequest

if TYPE_CHECKING:
    from dhd.api.run import Run
    from dhd.predict.results import Event, Prediction
    from dhd.search.results import Place


@click.command()
@click.argument("run", type=PATH)
@click.argument("files", metavar="[FILE]...", nargs=-1)
@flag(SearchRequest, "start", "Where to start in each FILE.")
@flag(SearchRequest, "end", "Where to end in each FILE.")
@click.option("--row", "rows", type=int, multiple=True, help="A cached row, from 0. Repeatable.")
@flag(SearchRequest, "where", "Take the cached rows that match.")
@click.option("--cache", type=PATH, help="Take rows from another cache; by default, all of them.")
@flags(PredictOptions, "top", "condition", "object", "feasibility", "exact")
@click.option("--add-condition", metavar="WORD", multiple=True, help="A new word. Repeatable.")
@click.option("--add-object", metavar="WORD", multiple=True, help="A new word. Repeatable.")
@click.option("--add-conditions", metavar="FILE", type=PATH, help="New words, one a line.")
@click.option("--add-objects", metavar="FILE", type=PATH, help="New words, one a line.")
@click.option(
    "--timeline",
    is_flag=True,
    help="List what happens when in long videos. A timeline cache needs no such flag.",
)
@flag(SearchRequest, "length")
@click.option(
    "--fps", type=rate, metavar="RATE", help="With --timeline, the steps a second of FILE."
)
@click.option(
    "--min-score",
    type=float,
    help="With --timeline, keep the spans that score this much.",
)
@click.option(
    "-o", "--output", type=PATH, help="Also write the spans, as .csv or as .vtt subtitles."
)
@click.option(
    "--explain",
    is_flag=True,
    help="With --html or --json, show which frames and regions respond to the predicted and the "
    "true words.",
)
@html_option
@own_head_option
@device_option
@json_option
def predict(
    run: Path,
    files: tuple[str, ...],
    start: float | None,
    end: float | None,
    rows: tuple[int, ...],
    where: dict[str, list[str]],
    cache: Path | None,
    timeline: bool,
    output: Path | None,
    explain: bool,
    html: Path | None,
    head: str | None,
    device: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Name the condition and object of media files or cached rows.

    A FILE is a video, an image, a folder of frames or a timeline cache. Every pair competes, seen
    in training or not.
    """
    if not (files or rows or where or cache or timeline):
        raise DhdError("There is nothing to predict. Give media files, --row, --where or --cache.")
    if explain and not (html or as_json):
        raise DhdError("--explain gives maps, which a terminal cannot show. Add --html or --json.")
    if rows and where:
        raise DhdError("Choose cached rows with --row or with --where, not both.")
    if not files and (start, end) != (None, None):
        raise DhdError("--start and --end cut a FILE, and none is given. Cached rows keep theirs.")
    for kind in ("condition", "object"):
        options[f"add_{kind}s"] = _words(options.pop(f"add_{kind}"), options[f"add_{kind}s"])

    from dhd.api.run import Run
    from dhd.predict.results import predictions_json
    from dhd.search.results import Place

    loaded = Run.load(run, head=head, device=device)
    for_spans = {name: options.pop(name) for name in ("length", "fps", "min_score")}
    timeline |= any(is_cache(Path(file)) for file in files)
    timeline |= bool(
        cache and not (rows or files) and loaded.open_cache(cache).timeline is not None
    )
    if timeline:
        if rows or (start, end) != (None, None):
            raise DhdError("--timeline takes whole videos. Leave out --row, --start and --end.")
        sources = [*files, *filter(None, [cache])] or [None]
        events = _events(loaded, sources, output, where=where, **for_spans, **options)
        places = [Place(event.path, event.start, event.end, event.row) for event in events]
        answers = [event.predictions for event in events]
    elif output or any(value is not None for value in for_spans.values()):
        raise DhdError("-o, --length, --fps and --min-score are for spans. Add --timeline.")
    else:
        places, answers = _predictions(loaded, files, start, end, rows, where, cache, options)

    explained = []
    if explain:
        from dhd.report.clip_pages import MOST_CLIPS, explain_places

        shown = places if as_json else places[:MOST_CLIPS]
        explained = explain_places(loaded, shown, answers, cache, are_spans=timeline)
    if as_json:
        found = predictions_json(places, answers)
        for entry, own in zip(found, explained, strict=False):
            entry["explanations"] = [asdict(explanation) for explanation in own]
        print_json(found)
    elif timeline:
        _print_events(places, answers)
    else:
        _print_predictions(places, answers)
    if html is not None:
        from dhd.report.clip_pages import write_predictions

        caches: list[str | Path | None] = [file for file in files if is_cache(Path(file))]
        caches += [cache] if cache or rows or not files or (where and not timeline) else []
        write_predictions(html, loaded, caches, places, answers, explained)


def _predictions(
    run: "Run",
    files: tuple[str, ...],
    start: float | None,
    end: float | None,
    rows: tuple[int, ...],
    where: dict[str, list[str]],
    cache: Path | None,
    options: dict[str, Any],
) -> "tuple[list[Place], list[list[Prediction]]]":
    from dhd.search.filters import ClipTable
    from dhd.search.inputs import row_location
    from dhd.search.results import Place

    places, data = [Place(file, start, end, None) for file in files], None
    if rows:
        data = run.open_footage(cache)
    elif where or cache:
        data = run.open_cache(cache)
        if where or not files:
            rows = tuple(ClipTable(data, by_row=True).matching_rows(where).tolist())
    inputs: list[Any] = [*((file, start, end) for file in files), *rows]
    answers = run.predict(inputs, cache=data, **options)
    return places + ([] if data is None else [row_location(data, row) for row in rows]), answers


def _events(run: "Run", sources: list[Any], output: Path | None, **options: Any) -> "list[Event]":
    from dhd.report.clip_files import check_events_output, write_events

    if output is not None:
        check_events_output(output)
    events = [event for source in sources for event in run.predict_timeline(source, **options)]
    if output is not None:
        write_events(output, events)
    return events


def _print_events(places: "list[Place]", answers: "list[list[Prediction]]") -> None:
    from dhd.predict.results import PREDICTION_HEADER, prediction_cells
    from dhd.search.results import time_span

    rows = [
        (time_span(place.start, place.end), *prediction_cells(best), place.path)
        for place, (best, *_) in zip(places, answers, strict=True)
    ]
    print_table(("Time", *PREDICTION_HEADER, "Path"), rows)


def _words(given: tuple[str, ...], file: Path | None) -> list[str]:
    from dhd.manifest.lists import read_words

    return [*given, *(() if file is None else read_words(file))]


def _print_predictions(places: "list[Place]", answers: "list[list[Prediction]]") -> None:
    from dhd.predict.results import PREDICTION_HEADER, prediction_cells

    for number, (place, answer) in enumerate(zip(places, answers, strict=True)):
        title = ("\n" if number else "") + place.describe()
        print_table(PREDICTION_HEADER, map(prediction_cells, answer), title)
