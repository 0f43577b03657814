"""The routes that only the page uses."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from dhd.serve import labelling, views
from dhd.serve.api import refuse_repeats
from dhd.serve.parameters import (
    Edits,
    LostLabels,
    PageQuery,
    Removals,
    SearchQuery,
    Seconds,
    Span,
    Spans,
    Undo,
)
from dhd.serve.replies import reply
from dhd.serve.workspace import ModelName, Workspace


def page_routes(work: Workspace) -> APIRouter:
    router = APIRouter(
        prefix="/page", include_in_schema=False, dependencies=[Depends(refuse_repeats)]
    )
    lanes = work.lanes

    @router.get("/state")
    async def state(request: Request) -> Response:
        found = await lanes.searches.run(request, views.state, work)
        labels = await lanes.labels.run(request, labelling.summary, work.footage)
        return reply(found | {"labels": labels})

    @router.get("/words")
    async def words(request: Request, model: ModelName | None = None) -> Response:
        return reply(await lanes.searches.run(request, views.words, work, model))

    @router.get("/values")
    async def values(request: Request, column: str) -> Response:
        return reply(await lanes.checks.run(request, views.values, work, column))

    @router.get("/results")
    async def results(request: Request, query: Annotated[PageQuery, Query()]) -> Response:
        return reply(await lanes.searches.run(request, views.results, work, query))

    @router.get("/videos/{row}")
    async def video(request: Request, row: int) -> Response:
        return reply(await lanes.searches.run(request, views.video, work, row))

    @router.get("/videos/{row}/scores")
    async def scores(
        request: Request, row: int, query: Annotated[SearchQuery, Query()]
    ) -> Response:
        return reply(await lanes.scores.run(request, views.scores, work, row, query))

    @router.get("/videos/{row}/events")
    async def events(request: Request, row: int, model: ModelName | None = None) -> Response:
        return reply(await lanes.predictions.run(request, views.events, work, row, model))

    @router.get("/videos/{row}/pairs")
    async def pairs(
        request: Request,
        row: int,
        start: Seconds | None = None,
        end: Seconds | None = None,
        model: ModelName | None = None,
    ) -> Response:
        span = Span.model_construct(row=row, start=start, end=end)
        return reply(await lanes.searches.run(request, views.pairs, work, span, model))

    @router.get("/videos/{row}/labels")
    async def labels_of_video(request: Request, row: int) -> Response:
        return reply(await lanes.labels.run(request, labelling.labels_of_video, work.footage, row))

    @router.post("/labels/of")
    async def labels_of_hits(request: Request, body: Spans) -> Response:
        return reply(await lanes.labels.run(request, labelling.labels_at, work.footage, body.spans))

    @router.get("/labels/words")
    async def labelled_words(request: Request) -> Response:
        return reply(await lanes.labels.run(request, labelling.words, work.footage))

    @router.get("/labels")
    async def labels(request: Request, top: Annotated[int, Query(ge=1)] = 100) -> Response:
        found = await lanes.labels.run(request, labelling.listing, work.footage, top)
        return reply(found | {"commands": work.commands()})

    @router.post("/labels")
    async def save(body: Edits) -> Response:
        return reply(await lanes.labels.run(None, labelling.save, work.footage, body.edits))

    @router.post("/labels/remove")
    async def remove(body: Removals) -> Response:
        return reply(await lanes.labels.run(None, labelling.remove, work.footage, body.labels))

    @router.post("/labels/undo")
    async def undo(body: Undo) -> Response:
        return reply(await lanes.labels.run(None, labelling.undo, work.footage, body.name))

    @router.post("/labels/restore")
    async def restore(body: LostLabels) -> Response:
        return reply(await lanes.labels.run(None, labelling.restore, work.footage, body.ids))

    @router.post("/labels/dismiss")
    async def dismiss(body: LostLabels) -> Response:
        await lanes.labels.run(None, work.footage.labels.dismiss, body.ids)
        return reply({"name": None, "steps": []})

    @router.get("/training")
    async def training(request: Request) -> Response:
        problem = await lanes.checks.run(request, labelling.training_problem, work.footage)
        return reply({"problem": problem})

    return router
