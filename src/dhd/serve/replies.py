"""JSON and HTML replies, and the status and message for each kind of mistake."""

import json
from collections.abc import Mapping
from typing import Any, cast

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader
from starlette.exceptions import HTTPException

from dhd.base.errors import DhdError
from dhd.manifest.label_file import ConflictError
from dhd.serve.footage import NotFoundError
from dhd.serve.lanes import AbandonedError

_TEMPLATES = Environment(
    loader=PackageLoader("dhd.serve"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def html(template: str, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, as `--json` prints, which also bears file names that are not UTF-8."""
    return Response(json.dumps(value, allow_nan=False), status, headers, "application/json")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return reply({"error": message}, status, headers)


def handle_errors(app: FastAPI) -> None:
    for kind in (DhdError, OSError, AbandonedError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            return refusal(422, " ".join(map(_describe, error.errors()[:3])))
        case HTTPException():
            message = f"{error.detail}: {request.method} {request.url.path[:100]}. See /api."
            return refusal(error.status_code, message, error.headers)
        case AbandonedError():
            return Response(status_code=204)
        case NotFoundError():
            return refusal(404, str(error))
        case ConflictError():
            return refusal(409, str(error))
    return refusal(400 if isinstance(error, DhdError) else 500, str(error))


def _describe(error: Any) -> str:
    name = ".".join(map(str, error["loc"][1:]))[:80] or "The request's body"
    if error["type"] == "extra_forbidden":
        return f"There is no parameter {name!r}. /api lists them."
    if error["type"] == "json_invalid":
        return f"The request's body is not valid JSON ({error['ctx']['error']})."
    return f"{name}: {cast(str, error['msg']).removeprefix('Value error, ').rstrip('.')}."
