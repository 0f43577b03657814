"""What the page shows, as JSON. Unlike the API, these may change with the page."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dhd.api.run import Run
from dhd.base.errors import DhdError
from dhd.base.locks import file_version
from dhd.manifest.labels import LABELLED_AT
from dhd.media.playback import media_kind
from dhd.predict.results import Prediction, predictions_json
from dhd.search.engine import query_options
from dhd.search.inputs import row_location, segments_of
from dhd.search.results import Place
from dhd.serve.api import find_pairs
from dhd.serve.labelling import label_at, place_of
from dhd.serve.parameters import PageQuery, PredictQuery, SearchQuery, Span
from dhd.serve.workspace import Footage, ModelName, Workspace

_MOST_CLIPS_OF_A_VIDEO, _MOST_VALUES, _MOST_CHARACTERS = 2000, 2000, 500

Json = dict[str, Any]


def state(work: Workspace) -> Json:
    """What the page asks for every few seconds, to notice new runs and labels."""
    work.refresh()
    footage, cache = work.footage, work.footage.cache
    labels: Json = {"file": str(work.labels_path), "version": str(file_version(work.labels_path))}
    try:
        labels["count"] = len(footage.labels.summary().labelled_here)
    except (DhdError, OSError) as error:
        labels["problem"] = str(error)
    models = [
        {"id": name, "name": model.home.name, "head": model.head_name, "run": model.weights_digest}
        if model is not None
        else {"id": name, "name": work.cache_path.name}
        for name, model in work.available().items()
    ]
    return {
        "name": work.cache_path.name,
        "version": footage.version,
        "timeline": cache.timeline is not None,
        "aligned": cache.identity.aligned,
        "clips": footage.clips.select().count,
        "models": models,
        "training": work.retrained.is_training,
        "run_problem": work.retrained.problem,
        "run_is_behind": work.retrained.predates(work.labels_path),
        "labels": labels,
    }


def words(work: Workspace, model_name: ModelName | None) -> Json:
    """For completion: the words that the model knows, those in the labels, and the columns."""
    model, rows = work.model(model_name), work.footage.cache.rows
    found: Json = {"condition": [], "object": [], "labelled": {"condition": [], "object": []}}
    if model is not None:
        found |= {"condition": model.vocabulary.conditions, "object": model.vocabulary.objects}
        seen = model.head.seen.cpu().numpy()
        places = np.argwhere(seen)[:: -(-int(seen.sum()) // 4)].tolist()
        found["examples"] = [f"{found['condition'][c]} {found['object'][o]}" for c, o in places]
    with suppress(DhdError, OSError):
        held = work.footage.labels.summary()
        found["labelled"] = {"condition": sorted(held.conditions), "object": sorted(held.objects)}
    names = ("split", *rows.extra, "condition", "object", "path", "id")
    return found | {"columns": [n for n in names if n != LABELLED_AT and any(rows.column(n))]}


def values(work: Workspace, column: str) -> list[str]:
    """A column's commonest values. The end of a path is enough to filter by."""
    counts = Counter(work.footage.cache.rows.column(column))
    found = [value for value, _ in counts.most_common(_MOST_VALUES) if 0 < len(value) <= 1000]
    return sorted({Path(value).name for value in found} if column == "path" else found)


def results(work: Workspace, query: PageQuery) -> Json:
    engine, request, footage = work.engine(query.model), query.request(), work.footage
    model, cache = engine.run, footage.cache
    found: Json = {"version": footage.version, "reading": None}
    chosen = engine.clips.select(request.where)
    if is_browsing := not query_options(request):
        found["total"] = len(rows := np.sort(chosen.rows[chosen.rows >= 0]))
        places = [_whole(footage, row) for row in rows[query.skip :][: request.top].tolist()]
        hits = [place._asdict() for place in places]
    else:
        scorer = engine.scorer(request)
        hits = [asdict(hit) for hit in engine.find(scorer, chosen, request.top, request.exact)]
        places = [Place(*(hit[name] for name in Place._fields)) for hit in hits]
        found["reading"] = scorer.reading()
        if request.like_row is not None:
            span = Span(row=request.like_row, start=request.start, end=request.end)
            example = place_of(footage, span) if request.is_cut else row_location(cache, span.row)
            found["example"] = example._asdict() | _details(footage, example)
    suggestions: list[Json | None] = [None] * len(hits)
    if label := found.get("example", {}).get("label"):
        suggestions = [label] * len(hits)
    elif isinstance(model, Run) and hits and not (is_browsing and cache.timeline is not None):
        suggestions = [*_suggestions(model, footage, places, found["reading"] or {})]
    found["hits"] = [
        hit | _details(footage, place) | {"suggestion": suggestion}
        for hit, place, suggestion in zip(hits, places, suggestions, strict=True)
    ]
    return found


def video(work: Workspace, row: int) -> Json:
    work.refresh()
    footage, cache = work.footage, work.footage.cache
    rows, place = _rows_of_video(footage, row), _whole(footage, row)
    found = place._asdict() | _details(footage, place)
    if cache.timeline is None:
        return found | {"clips": [row_location(cache, r)._asdict() for r in rows.tolist()]}
    seconds = float(cache.timeline.seconds[cache.videos[row]])
    return found | {"clips": [], "seconds": None if np.isnan(seconds) else seconds}


def scores(work: Workspace, row: int, query: SearchQuery) -> list[Any]:
    engine = work.engine(query.model)
    scorer, rows = engine.scorer(query.request()), _rows_of_video(work.footage, row)
    points = engine.scores_along(scorer, rows) if len(rows) else []
    return [(place.start, place.end, score) for place, score in points]


def events(work: Workspace, row: int, model: ModelName | None) -> list[Json]:
    """The run's best pair for each clip of a video or, in a timeline, what happens when."""
    run, footage = work.run(model), work.footage
    path = footage.path(row)
    if footage.cache.timeline is not None:
        query = PredictQuery(timeline=True, where=[f"path={path}"], top=1, model=model)  # type: ignore
        return [event for event in find_pairs(work, query) if event["path"] == path]
    places = [row_location(footage.cache, r) for r in _rows_of_video(footage, row).tolist()]
    return predictions_json(places, _predict(run, footage, places, top=1))


def pairs(work: Workspace, span: Span, model: ModelName | None) -> list[Json]:
    run, footage = work.run(model), work.footage
    (answer,) = _predict(run, footage, [place_of(footage, span)], top=5)
    return [asdict(prediction) for prediction in answer]


def _predict(
    run: Run, footage: Footage, places: list[Place], **options: Any
) -> list[list[Prediction]]:
    """`run.predict` for cached clips or, in a timeline, for any spans of its rows' videos."""
    cache, rows = run.open_cache(footage.cache), np.array([place.row for place in places], np.int64)
    if cache.timeline is not None:
        start, end = np.array([(place.start, place.end) for place in places], np.float64).T
        cache, rows = segments_of(cache, rows, start, end), np.arange(len(places))
    return run.predict(rows.tolist(), cache=cache, **options)


def _suggestions(run: Run, footage: Footage, places: list[Place], reading: Json) -> list[Json]:
    """What accepting a hit would save: the query's words, and the run's guess at any other."""
    asked = {kind: reading[kind]["word"] for kind in ("condition", "object") if reading.get(kind)}
    if len(asked) == 2:
        return [asked] * len(places)
    return [asdict(best) for best, *_ in _predict(run, footage, places, top=1, **asked)]


def _whole(footage: Footage, row: int) -> Place:
    """A row's clip or, in a timeline, all of its video."""
    place = row_location(footage.cache, row)
    return place if footage.cache.timeline is None else place._replace(start=None, end=None)


def _details(footage: Footage, place: Place) -> Json:
    rows, label = footage.cache.rows, None
    assert place.row is not None
    with suppress(DhdError, OSError):  # `state` tells what is wrong with the file
        label = label_at(footage, place)
    columns = {"id": rows.id} | rows.extra
    if footage.cache.timeline is not None:  # a row's caption may be about another part of it
        others = footage.clips.rows_of_file(place.path).tolist()
        columns = {n: c for n, c in columns.items() if len({c[row] for row in others}) == 1}
    cells = {name: cells[place.row][:_MOST_CHARACTERS] for name, cells in columns.items()}
    return {
        "kind": media_kind(place.path),
        "label": label,
        "columns": {name: cell for name, cell in cells.items() if cell and name != LABELLED_AT},
    }


def _rows_of_video(footage: Footage, row: int) -> NDArray[np.int64]:
    """A row for each distinct clip of the file, in the order of time."""
    path, cache = footage.path(row), footage.cache
    if cache.timeline is not None:
        return np.array([row])
    rows = footage.clips.rows_of_file(path)
    rows = rows[np.unique(cache.keys[rows], return_index=True)[1]]
    starts = np.nan_to_num(cache.rows.start[rows])
    near = np.argsort(abs(starts - np.nan_to_num(cache.rows.start[row])))[:_MOST_CLIPS_OF_A_VIDEO]
    return rows[near[np.argsort(starts[near], kind="stable")]]
