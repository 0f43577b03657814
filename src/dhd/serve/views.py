"""What the page shows, as JSON. Unlike the API, these may change with the page."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dhd.api.run import Run
from dhd.base.errors import DhdError
from dhd.manifest.labels import OWN_COLUMNS
from dhd.manifest.mark_file import query_name
from dhd.media.playback import media_kind
from dhd.predict.results import Prediction, predictions_json
from dhd.search.inputs import row_location, segments_of
from dhd.search.query import query_options
from dhd.search.request import several
from dhd.search.results import Place
from dhd.search.words.phrases import WHOLE_SENTENCE
from dhd.serve.footage import Footage
from dhd.serve.labelling import place_of
from dhd.serve.parameters import ModelName, PageQuery, Span
from dhd.serve.workspace import Workspace
from dhd.train.data import TrainingData

_MOST_CLIPS_OF_A_VIDEO, _MOST_VALUES, _MOST_CHARACTERS = 2000, 2000, 500

Json = dict[str, Any]


def state(work: Workspace) -> Json:
    """What the page asks for every few seconds, to notice new runs and clips."""
    job = work.job and work.job.progress()  # first, so that a finished one's run is loaded below
    work.refresh()
    footage, cache = work.footage, work.footage.cache
    files = [work.labels_path, *([] if cache.timeline is None else [work.marks.file])]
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
        "takes_pictures": bool(cache.identity.encoder),
        "clips": footage.clips.select().count,
        "models": models,
        "training": work.retrained.is_training,
        "run_problem": work.retrained.problem,
        "run_is_behind": any(map(work.retrained.predates, files)),
        "job": job,
    }


def training_problem(work: Workspace) -> str | None:
    """Why `dhd train` would refuse the labels and marks as they are."""
    try:
        files = work.training_files()
        if "marks" not in files and not work.labels_path.exists():
            return "Label a clip first: the file is made with the first label."
        with work.footage.labels.reading() as labelled:
            if labelled.tally.train_rows < 2 and "marks" not in files:
                return "Training needs at least two labelled rows whose split is train."
        TrainingData(work.footage.cache, files.get("manifest"), marks=files.get("marks"))
    except DhdError as error:
        return str(error)
    return None


def words(work: Workspace, model_name: ModelName | None) -> Json:
    """For completion: the words that the model knows, and the columns."""
    model, rows = work.model(model_name), work.footage.cache.rows
    found: Json = {"condition": [], "object": [], "examples": []}
    if model is not None:
        found |= {"condition": model.vocabulary.conditions, "object": model.vocabulary.objects}
        seen = model.head.seen.cpu().numpy()
        places = np.argwhere(seen)[:: -(-int(seen.sum()) // 4)].tolist()
        examples = (f"{found['condition'][c]} {found['object'][o]}" for c, o in places)
        found["examples"] = [text.removeprefix(f"{WHOLE_SENTENCE} ") for text in examples]
    names = ("split", *rows.extra, "condition", "object", "path", "id")
    return found | {"columns": [n for n in names if n not in OWN_COLUMNS and any(rows.column(n))]}


def values(work: Workspace, column: str) -> Json:
    """A column's commonest values. The end of a path is enough to filter by."""
    counts = Counter(filter(None, work.footage.cache.rows.column(column)))
    found = [value for value, _ in counts.most_common(_MOST_VALUES) if len(value) <= 1000]
    listed = sorted(map(work.footage.caption, found) if column == "path" else found)
    return {"values": listed, "unlisted": len(counts) - len(listed)}


def results(work: Workspace, query: PageQuery) -> Json:
    engine, request, footage = work.engine(query.model), work.request(query), work.footage
    model, cache = engine.run, footage.cache
    chosen = engine.clips.select(request.where)
    marks = {} if request.marks is None else work.marks.of(footage, request)
    right = sum(marks.values())
    found: Json = {"reading": None, "right": right, "wrong": len(marks) - right}
    if is_browsing := not query_options(request):
        found["total"] = len(rows := np.sort(chosen.rows[chosen.rows >= 0]))
        places = [_whole(footage, row) for row in rows[query.skip :][: request.top].tolist()]
        hits = [place._asdict() for place in places]
    elif query.marked:
        is_right = query.marked == "right"
        places = [place for place in reversed(marks) if marks[place] == is_right]
        found["total"], places = len(places), places[query.skip :][: request.top]
        hits = [place._asdict() | {"relevant": is_right} for place in places]
    else:
        scorer = engine.scorer(request)
        ranked = engine.find(scorer, chosen, request.top, request.exact)
        hits = [asdict(hit) for hit in ranked]
        places = [Place(*(hit[name] for name in Place._fields)) for hit in hits]
        if reading := scorer.reading():
            whole = {"condition": WHOLE_SENTENCE, "object": query_name(request.words)}
            reading["is_whole"] = _asked(reading) == whole
        found |= {"reading": reading, "expected": ranked.expected}
    for row in several(request.like_row)[:1]:
        span = Span(row=row, start=request.start, end=request.end)
        example = place_of(footage, span) if request.is_cut else row_location(cache, span.row)
        found["example"] = example._asdict() | _details(footage, example)
    suggestions: list[Json | None] = [None] * len(hits)
    asked = _asked(found["reading"] or {})
    # The run's guess says nothing of words that it does not know, nor of a whole video.
    is_blind = (request.words and not asked) or (is_browsing and cache.timeline is not None)
    if isinstance(model, Run) and hits and not is_blind:
        suggestions = _suggestions(model, footage, places, asked)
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
        clips = [row_location(cache, r) for r in rows.tolist()]
        return found | {"clips": [c._asdict() | footage.names(c.path, c.row) for c in clips]}
    seconds = float(cache.timeline.seconds[cache.videos[row]])
    return found | {"clips": [], "seconds": None if np.isnan(seconds) else seconds}


def scores(work: Workspace, row: int, query: PageQuery) -> list[Any]:
    engine = work.engine(query.model)
    scorer, rows = engine.scorer(work.request(query)), _rows_of_video(work.footage, row)
    points = engine.scores_along(scorer, rows) if len(rows) else []
    return [(place.start, place.end, score) for place, score in points]


def events(work: Workspace, row: int, model: ModelName | None) -> list[Json]:
    """The run's best pair for each clip of a video or, in a timeline, what happens when."""
    run, footage = work.run(model), work.footage
    path = footage.path(row)
    if footage.cache.timeline is not None:
        found = run.predict_timeline(footage.cache, where={"path": path}, top=1)
        found = [event for event in found if event.path == path]
        places = [Place(event.path, event.start, event.end, event.row) for event in found]
        return predictions_json(places, [event.predictions for event in found])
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


def _asked(reading: Json) -> Json:
    return {kind: reading[kind]["word"] for kind in ("condition", "object") if reading.get(kind)}


def _suggestions(run: Run, footage: Footage, places: list[Place], asked: Json) -> list[Json | None]:
    """What accepting a hit would save: the query's words, and the run's guess at any other."""
    if len(asked) == 2:
        return [asked] * len(places)
    known, seen = run.vocabulary, run.head.seen.cpu().numpy()
    if not asked and seen.sum() < 2:  # it would say the same of anything
        return [None] * len(places)
    # A sentence that was learnt whole is no word of another query's label.
    whole = known.condition_ids.get(WHOLE_SENTENCE)
    sentences = () if whole is None else [known.objects[o] for o in np.flatnonzero(seen[whole])]
    return [
        None if best.condition == WHOLE_SENTENCE or best.object in sentences else asdict(best)
        for best, *_ in _predict(run, footage, places, top=1, **asked)
    ]


def _whole(footage: Footage, row: int) -> Place:
    """A row's clip or, in a timeline, all of its video."""
    place = row_location(footage.cache, row)
    return place if footage.cache.timeline is None else place._replace(start=None, end=None)


def _details(footage: Footage, place: Place) -> Json:
    rows = footage.cache.rows
    assert place.row is not None
    columns = {"id": rows.id} | rows.extra
    if footage.cache.timeline is not None:  # a row's caption may be about another part of it
        others = footage.rows_by_path[place.path]
        columns = {n: c for n, c in columns.items() if len({c[row] for row in others}) == 1}
    cells = {name: cells[place.row][:_MOST_CHARACTERS] for name, cells in columns.items()}
    return footage.names(place.path, place.row) | {
        "kind": media_kind(place.path),
        "columns": {name: cell for name, cell in cells.items() if cell and name not in OWN_COLUMNS},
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
