"""The routes that only the page uses."""

import shlex
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from dhd.serve import downloads, labelling, views
from dhd.serve.api import mark_hits, refuse_repeats
from dhd.serve.media import picture_of
from dhd.serve.parameters import (
    Download,
    Edits,
    LostLabels,
    ModelName,
    NewMarks,
    PageQuery,
    Removals,
    Seconds,
    Span,
    Spans,
    Undo,
)
from dhd.serve.replies import reply
from dhd.serve.workspace import Workspace


def page_routes(work: Workspace) -> APIRouter:
    router = APIRouter(
        prefix="/page", include_in_schema=False, dependencies=[Depends(refuse_repeats)]
    )
    lanes = work.lanes

    @router.get("/state")
    async def state(request: Request) -> Response:
        found = await lanes.searches.run(request, views.state, work)
        labels = await lanes.labels.run(request, labelling.summary, work.footage)
        lost = await lanes.labels.run(request, work.marks.lost)
        return reply(found | {"labels": labels, "lost_marks": lost})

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
    async def scores(request: Request, row: int, query: Annotated[PageQuery, Query()]) -> Response:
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
        commands = await lanes.labels.run(request, work.commands)
        marks = await lanes.labels.run(request, work.marks.count)
        return reply(
            found | {"commands": [shlex.join(["dhd", *c]) for c in commands], "marks": marks}
        )

    @router.get("/labels/file")
    async def labels_file(request: Request) -> Response:
        return await lanes.labels.run(request, downloads.portable_copy, work.labels_path)

    @router.get("/marks/file")
    async def marks_file(request: Request) -> Response:
        return await lanes.labels.run(request, downloads.portable_copy, work.marks.file)

    @router.post("/marks")
    async def mark(query: Annotated[PageQuery, Query()], body: NewMarks) -> Response:
        return reply(await lanes.labels.run(None, mark_hits, work, query, body))

    @router.post("/marks/restore")
    async def restore_marks() -> Response:
        return reply(await lanes.labels.run(None, work.marks.restore))

    @router.post("/marks/dismiss")
    async def dismiss_marks() -> Response:
        return reply(await lanes.labels.run(None, work.marks.dismiss))

    @router.post("/download")
    async def download(
        request: Request, query: Annotated[PageQuery, Query()], body: Download
    ) -> Response:
        hits = await lanes.searches.run(request, downloads.chosen_hits, work, query, body)
        return await lanes.conversions.run(request, downloads.hits_file, work, query, body, hits)

    @router.post("/pictures")
    async def add_picture(request: Request) -> Response:
        return reply(await lanes.probes.run(None, work.pictures.add, await request.body()))

    @router.get("/pictures/{name}")
    async def picture(request: Request, name: str) -> Response:
        return await lanes.pictures.run(request, picture_of, work.pictures.path(name))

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
        problem = await lanes.checks.run(request, views.training_problem, work)
        return reply({"problem": problem})

    @router.post("/training")
    async def train() -> Response:
        return reply(await lanes.labels.run(None, work.train))

    @router.post("/training/cancel")
    async def cancel_training() -> Response:
        return reply(await lanes.labels.run(None, work.cancel_training))

    return router
