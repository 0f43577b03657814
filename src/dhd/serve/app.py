"""The web application, and running it on a socket."""

import mimetypes
import socket
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles

from dhd import __version__
from dhd.serve.api import api_routes
from dhd.serve.guard import Access, Guard
from dhd.serve.media import media_routes
from dhd.serve.page import page_routes
from dhd.serve.replies import handle_errors, html
from dhd.serve.workspace import Workspace

# Python takes types from Windows' registry, where .js is often text/plain, which no browser runs.
_STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def create_app(work: Workspace, access: Access) -> FastAPI:
    # FastAPI's own docs pages load their scripts from the network.
    app = FastAPI(
        title="dhd",
        version=__version__,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(Guard, access=access)
    handle_errors(app)
    for routes in (api_routes, page_routes, media_routes):
        app.include_router(routes(work))
    for suffix, media_type in _STATIC_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return html("page.html")

    @app.get("/api", include_in_schema=False)
    async def docs() -> Response:
        return html("api.html", schema=app.openapi())

    return app


def create_server(work: Workspace, access: Access, listener: socket.socket) -> uvicorn.Server:
    """To `run([listener])`."""
    # asyncio leaves Nagle's algorithm on for a socket made this way, which costs a reply 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(work, access),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await super().shutdown(sockets)
            work.close()

    return Server(config)
