"""Checks on every request before it is read, and the headers of every response."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})
MAX_BODY_BYTES = 4096
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # index.html says why it has one
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; "
    "connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _hostname(address: str) -> str | None:
    try:
        return urlsplit(f"//{address}").hostname
    except ValueError:
        return None


class Guard:
    """Middleware that refuses requests from other sites or with a large body, and adds security headers.

    `url` is where readers reach the server. Host names other than its own and loopback's are refused, which defeats DNS
    rebinding.
    """

    def __init__(self, app: ASGIApp, url: str) -> None:
        self._app, self._url = app, urlsplit(url.lower())

    def _objection(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if _hostname(host) not in {*LOOPBACK_NAMES, self._url.hostname}:
            return 403, "The server does not go by this name. Start it with --url and the address that readers use."
        foreign = origin is not None and origin.partition("://")[2] not in (host, self._url.netloc)
        opens_page = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"  # a link in webmail
        if foreign or (headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not opens_page):
            return 403, "Requests from other sites are refused."
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            return 413, f"A request states its length, which is at most {MAX_BODY_BYTES:,} bytes."
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        objection = self._objection(scope) if scope["type"] == "http" else None
        app = JSONResponse({"detail": objection[1]}, objection[0]) if objection else self._app
        await app(scope, receive, send_with_headers)
