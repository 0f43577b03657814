"""The JSON API: `dhd search --json` and `dhd predict --json` over HTTP."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from dhd.base.errors import DhdError
from dhd.manifest.mark_file import Verdict
from dhd.predict.results import Prediction, predictions_json
from dhd.search.filters import ClipTable
from dhd.search.inputs import row_location
from dhd.search.request import parse_filter
from dhd.search.results import Hit, Place
from dhd.serve.labelling import place_of
from dhd.serve.parameters import NewMarks, PredictQuery, SearchQuery
from dhd.serve.replies import reply
from dhd.serve.workspace import Workspace

_REPEATABLE = {"where", "row", "add-condition", "add-object", "like-row", "without"}
_REPEATABLE |= {"picture", "not-picture"}
# Longer jobs are for the command line.
_MOST_PREDICTIONS, _MOST_STEPS = 100_000, 100_000


@dataclass
class Answer:
    """A clip, or a span of a timeline, with its best pairs."""

    path: str
    start: float | None
    end: float | None
    row: int
    predictions: list[Prediction]


@dataclass
class Marked:
    """A hit, and whether it is right."""

    path: str
    start: float | None
    end: float | None
    row: int
    relevant: bool | None


@dataclass
class Refusal:
    """What is wrong with a request, and the cure."""

    error: str


async def refuse_repeats(request: Request) -> None:
    for name in request.query_params:
        if name not in _REPEATABLE and len(set(request.query_params.getlist(name))) > 1:
            raise DhdError(f"{name[:80]} takes one value, but is given several.")


def api_routes(work: Workspace) -> APIRouter:
    router = APIRouter(
        prefix="/api",
        dependencies=[Depends(refuse_repeats)],
        responses={"4XX": {"model": Refusal, "description": "A mistake in the request"}},
    )

    @router.get("/search", response_model=list[Hit], operation_id="search")
    async def search(request: Request, query: Annotated[SearchQuery, Query()]) -> Response:
        """Find clips, or moments of a timeline, by words or by an example. The best come first."""
        hits = await work.lanes.searches.run(request, find_hits, work, query)
        return reply([asdict(hit) for hit in hits])

    @router.get("/predict", response_model=list[Answer], operation_id="predict")
    async def predict(request: Request, query: Annotated[PredictQuery, Query()]) -> Response:
        """Name the pairs of cached rows, or list what happens when in a timeline."""
        return reply(await work.lanes.predictions.run(request, find_pairs, work, query))

    @router.get("/marks", response_model=list[Marked], operation_id="marks")
    async def marks(request: Request, query: Annotated[SearchQuery, Query()]) -> Response:
        """List the marks that are saved for a query's words or, without any, for its examples."""
        found = await work.lanes.searches.run(request, work.marks.of, work.footage, query.request())
        return reply([place._asdict() | {"relevant": right} for place, right in found.items()])

    @router.post("/marks", response_model=list[Marked], operation_id="mark")
    async def mark(query: Annotated[SearchQuery, Query()], body: NewMarks) -> Response:
        """Mark a query's hits as right or wrong. The reply has what each one was before."""
        return reply(await work.lanes.labels.run(None, mark_hits, work, query, body))

    return router


def find_hits(work: Workspace, query: SearchQuery) -> list[Hit]:
    return work.engine(query.model).search(work.request(query))


def mark_hits(work: Workspace, query: SearchQuery, body: NewMarks) -> list[dict[str, Any]]:
    footage = work.footage
    places = [place_of(footage, mark) for mark in body.marks]
    verdicts = [Verdict(*p[:3], mark.relevant) for p, mark in zip(places, body.marks, strict=True)]
    before = work.marks.save(footage, work.request(query), verdicts)
    return [place._asdict() | {"relevant": old} for place, old in zip(places, before, strict=True)]


def find_pairs(work: Workspace, query: PredictQuery) -> list[dict[str, Any]]:
    run, footage = work.run(query.model), work.footage
    where, cache = parse_filter(query.where), footage.cache
    options: dict[str, Any] = query.model_dump(
        include={"top", "condition", "object", "feasibility", "exact"}
    ) | {"add_conditions": query.add_condition, "add_objects": query.add_object}
    is_own = work.is_own_cache(run)
    # As for the command, a timeline in --cache needs no flag.
    if query.timeline or (where and not query.row and not is_own and cache.timeline is not None):
        if query.row:
            raise DhdError("timeline takes whole videos. Choose them with where, and not by row.")
        if cache.timeline is not None:
            steps = int(cache.timeline.counts[footage.clips.select(where).rows >= 0].sum())
            _check_size("steps", steps, _MOST_STEPS)
            _check_size("predictions", steps * query.top, 10 * _MOST_PREDICTIONS)
        events = run.predict_timeline(
            cache, where=where, length=query.length, min_score=query.min_score, **options
        )
        places = [Place(event.path, event.start, event.end, event.row) for event in events]
        return predictions_json(places, [event.predictions for event in events])
    if (query.length, query.min_score) != (None, None):
        raise DhdError("length and min-score are for spans. Add timeline=true.")
    if bool(query.row) == bool(where):
        raise DhdError("Choose cached rows with either row or where.")
    rows = query.row
    if where:  # like the command, without the clips that the run's own manifest left out
        cache = run.open_cache() if is_own else cache
        table = footage.segments if cache is footage.cache else ClipTable(cache, by_row=True)
        rows = table.matching_rows(where).tolist()
    _check_size("predictions", len(rows) * query.top, _MOST_PREDICTIONS)
    answers = run.predict(rows, cache=cache, **options)
    return predictions_json([row_location(cache, row) for row in rows], answers)


def _check_size(what: str, count: int, most: int) -> None:
    if count > most:
        raise DhdError(
            f"That is {count:,} {what}, over the limit of {most:,} for a request. "
            "Narrow it with where, or use `dhd predict`."
        )
