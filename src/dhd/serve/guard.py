"""Who may ask, and how much. Every request passes here first."""

import secrets
import socket
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dhd.serve.replies import html, refusal

_MOST_ADDRESS_BYTES, _MOST_BODY_BYTES = 32 << 10, 1 << 20
_MOST_PICTURE_BYTES = 64 << 20
_PUBLIC = ("/static/page.css", "/static/logo.svg")  # for the form that asks for the token
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class Access:
    """The token that every client needs, and names for this server."""

    token: str
    names: Collection[str] = ()

    def knows(self, host: str) -> bool:
        """Any site can point a name of its own at this machine, but cannot own an address."""
        with suppress(ValueError):
            return bool(ip_address(host))
        return host in {name.lower() for name in ("localhost", socket.gethostname(), *self.names)}


class Guard:
    """ASGI middleware that refuses other sites, strangers and oversized requests."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        answer = _check_size(request) or self._check_site(request) or self._check_token(request)
        await (answer or self._app)(scope, receive, send_with_headers)

    def _check_site(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._access.knows(name := _host_name(host)):
            return refusal(
                403, f"This server is not {name[:80]!r}. If it is, start it with --allow-host NAME."
            )
        is_own = origin in (None, f"http://{host}", f"https://{host}")
        is_link = request.headers.get("sec-fetch-dest") == "document" and request.method == "GET"
        is_embedded = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if not is_own or (is_embedded and not is_link):
            return refusal(403, "Pages of other sites may not use this server.")
        return None

    def _check_token(self, request: Request) -> Response | None:
        token, path = self._access.token, request.scope["path"]
        # Cookies are shared by all ports of a host, so each port has its own.
        cookie = "dhd-" + "".join(
            filter(str.isdecimal, request.headers.get("host", "").rpartition(":")[2])
        )

        def is_token(given: str) -> bool:
            return secrets.compare_digest(given.strip().encode(errors="replace"), token.encode())

        is_page, typed = path in ("/", "/api"), request.query_params.get("token", "")
        kept = [item for item in request.query_params.multi_items() if item[0] != "token"]
        if is_page and is_token(typed):
            answer = RedirectResponse(f".{path}?{urlencode(kept)}".rstrip("?"), 303)
            answer.set_cookie(cookie, token, httponly=True)
            return answer
        bearer = request.headers.get("authorization", "").partition(" ")[2]
        if is_token(bearer) or is_token(request.cookies.get(cookie, "")) or path in _PUBLIC:
            return None
        if is_page:
            return html("token.html", 401, kept=kept, is_wrong=bool(typed))
        return refusal(
            401,
            "This server needs its token. Open the address that `dhd serve` printed, or send the "
            "header 'Authorization: Bearer TOKEN'.",
            {"WWW-Authenticate": "Bearer"},
        )


def _check_size(request: Request) -> Response | None:
    if len(request.scope["query_string"]) + len(request.scope["path"]) > _MOST_ADDRESS_BYTES:
        return refusal(414, f"The address is over {_MOST_ADDRESS_BYTES:,} bytes. Ask for less.")
    if "transfer-encoding" in request.headers:
        return refusal(411, "Give the body's size in a Content-Length header.")
    most = _MOST_PICTURE_BYTES if request.scope["path"] == "/page/pictures" else _MOST_BODY_BYTES
    if int(request.headers.get("content-length", 0)) > most:
        return refusal(413, f"The body is over {most:,} bytes. Send less at a time.")
    return None


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
