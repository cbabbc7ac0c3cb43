"""Who may ask, and how much: every request passes here before its body is read."""

from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memfold.server.replies import failure
from memfold.server.tokens import Grant, Tokens

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_READING_POSTS = {
    *(f"/v1/{name}" for name in ("context", "recall", "attempts", "warning", "scan", "query", "sync")),
    "/dashboard/event",
}
"""A read-only token may use these and any GET. So a new POST is refused to it until it is listed here."""


def is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


def _name_in(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _from_another_origin(headers: Headers) -> bool:
    """A page can forge neither header. The first also holds behind a proxy that rewrites Host."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2].lower() != headers.get("host", "").lower()


class Guard:
    """Leaves the caller's `tenant`, and whether it is `read_only`, in the request's state."""

    def __init__(self, app: ASGIApp, tenant: str, tokens: Tokens | None, body_bytes: int) -> None:
        self.app, self.tenant, self.tokens, self.body_bytes = app, tenant, tokens, body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            self._check_size(received := received + len(message.get("body", b"")))
            return message

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            if grant := self._admit(scope, Headers(scope=scope)):
                scope.setdefault("state", {}).update(tenant=grant.tenant, read_only=grant.read_only)
        except HTTPException as refusal:
            response = await failure(None, refusal)
            return await response(scope, receive, marked)
        await self.app(scope, counted, marked)

    def _admit(self, scope: Scope, headers: Headers) -> Grant | None:
        # A page whose own name is made to resolve to 127.0.0.1 counts as the same origin. Only Host gives it away.
        if not self.tokens and not is_loopback(_name_in(headers.get("host", ""))):
            raise HTTPException(403, "with --no-auth, this server answers only to localhost and loopback addresses")
        if scope["path"] in ("/", "/openapi.json") or scope["path"].startswith("/static/"):
            return None  # These files hold no data.
        if _from_another_origin(headers):
            raise HTTPException(403, "a web page on another origin cannot use this server")
        grant = self.tokens.grant_of(headers.get("authorization", "")) if self.tokens else Grant(self.tenant)
        if grant is None:
            raise HTTPException(
                401,
                "send a token as Authorization: Bearer; `memfold serve` says where its own is kept",
                {"WWW-Authenticate": "Bearer"},
            )
        if grant.read_only and scope["method"] != "GET" and scope["path"] not in _READING_POSTS:
            raise HTTPException(403, "this token is read-only; use one that may write")
        if scope["method"] == "POST":
            if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise HTTPException(415, "send JSON, with Content-Type: application/json")
            if scope["query_string"]:  # An ignored ?scope= would write to, or erase, the wrong scope.
                raise HTTPException(400, "a POST takes its arguments in the body, and none in the URL")
            self._check_size(int(headers.get("content-length", 0)))
        return grant

    def _check_size(self, size: int) -> None:
        if size > self.body_bytes:
            raise HTTPException(413, f"a body may have {self.body_bytes:,} bytes; send less, or raise --body-bytes")
