"""Thumbnails, video files and converted spans, each found by its row in the cache."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import av
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse

from dhd.base.checkpoints import checkpoint
from dhd.base.errors import DhdError
from dhd.media.export import export_clip
from dhd.media.fingerprints import look_at
from dhd.media.playback import media_kind, playback
from dhd.media.sampling import error_reason
from dhd.media.thumbnails import clip_frames
from dhd.serve.footage import NotFoundError
from dhd.serve.parameters import Seconds
from dhd.serve.replies import reply
from dhd.serve.workspace import Workspace

_MOST_SPAN_SECONDS, _LONGEST_SIDE = 30, 960
_THUMBNAIL_HEIGHT, _PICTURE_HEIGHT = 270, 900
_KEEP = {"Cache-Control": "private, max-age=600"}


def media_routes(work: Workspace) -> APIRouter:
    router = APIRouter(prefix="/media/{row}", include_in_schema=False)
    lanes = work.lanes

    async def path_of(row: int, key: str | None = None) -> str:
        return await lanes.probes.run(None, work.footage.media_path, row, key)

    Media = Annotated[str, Depends(path_of)]

    @router.get("")
    async def describe(request: Request, path: Media) -> Response:
        return reply(await lanes.probes.run(request, _describe, path))

    @router.get("/picture")
    async def picture(
        request: Request,
        path: Media,
        start: Seconds | None = None,
        end: Seconds | None = None,
        large: bool = False,
    ) -> Response:
        height = _PICTURE_HEIGHT if large else _THUMBNAIL_HEIGHT
        return await lanes.pictures.run(request, picture_of, path, start, end, height)

    @router.get("/file")
    async def file(request: Request, path: Media) -> Response:
        return FileResponse(path, media_type=await lanes.probes.run(request, _media_type, path))

    @router.get("/span")
    async def span(
        request: Request,
        path: Media,
        start: Annotated[Seconds, Query()],
        end: Annotated[Seconds, Query()],
    ) -> Response:
        if not 0 < end - start <= _MOST_SPAN_SECONDS:
            raise DhdError(f"A span ends after its start, and within {_MOST_SPAN_SECONDS} s of it.")
        video = await lanes.conversions.run(request, _span, path, start, end)
        return Response(video, headers=_KEEP, media_type="video/mp4")

    return router


@contextmanager
def _reading(path: str) -> Iterator[int]:
    """Yields the file's version, which keys what is made of it."""
    if media_kind(path) == "missing":
        raise NotFoundError(f"{path} is not on this machine.")
    try:
        yield look_at(path, 1).changed
    except (DhdError, OSError, av.FFmpegError) as error:
        reason = error_reason(error)
        raise DhdError(reason if path in reason else f"Cannot read {path}: {reason}.") from error


def _describe(path: str) -> dict[str, object]:
    if (kind := media_kind(path)) != "video":
        return {"kind": kind}
    with _reading(path):
        seconds, media_type = playback(path)
    return {"kind": kind, "seconds": seconds, "type": media_type}


def _media_type(path: str) -> str:
    with _reading(path):
        media_type = playback(path).media_type if media_kind(path) == "video" else None
    if media_type is None:
        raise DhdError(f"Browsers cannot play {path}. Ask for a picture or a span of it.")
    return media_type


def picture_of(
    path: str, start: float | None = None, end: float | None = None, height: int = _THUMBNAIL_HEIGHT
) -> Response:
    with _reading(path) as version:
        jpeg = _jpeg(path, version, *_times(path, start, end), height)
    return Response(jpeg, headers=_KEEP, media_type="image/jpeg")


def _span(path: str, start: float, end: float) -> bytes:
    with _reading(path) as version:
        return _mp4(path, version, *_times(path, start, end))


def _times(path: str, start: float | None, end: float | None) -> tuple[float, float]:
    if media_kind(path) != "video":
        return math.nan, math.nan
    return math.nan if start is None else start, math.nan if end is None else end


@lru_cache(maxsize=512)
def _jpeg(path: str, _version: int, start: float, end: float, height: int) -> bytes:
    encoded = io.BytesIO()
    clip_frames(path, start, end, count=1, height=height)[0].save(encoded, "JPEG", quality=82)
    return encoded.getvalue()


@lru_cache(maxsize=16)
def _mp4(path: str, _version: int, start: float, end: float) -> bytes:
    with TemporaryDirectory(prefix="dhd-") as folder:
        output = Path(folder, "span.mp4")
        export_clip(path, start, end, output, _LONGEST_SIDE, heartbeat=checkpoint)
        return output.read_bytes()
