"""The routes and the page, and the gate that every request must pass before it is routed."""

import base64
import hashlib
import hmac
from importlib import resources
from typing import Any

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from ...errors import InputError
from .scheduler import ACTIONS, Scheduler

LARGEST_BODY = 1 << 16
HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
# A browser sends this header for the daemon's own page only: another site would have to ask first.
PAGE_HEADER = b"x-leakgauge-page"


class Submission(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: str = ""
    config: str = ""
    note: str = Field(default="", max_length=500)
    stop_on_leak: bool = False


def guarded(app: ASGIApp, token: bytes) -> ASGIApp:
    """Answer every request that lacks the token with the same empty 401.

    Programs send it as a bearer token, and browsers as the password of HTTP Basic. So it is in no
    URL, and in no cookie, which a browser would hand to every other port of the same host.
    """
    # Digests are equally long, so not even the token's length shows in the time taken.
    expected = hashlib.sha256(token).digest()

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        scheme, offered = _credentials(headers)
        if not hmac.compare_digest(hashlib.sha256(offered).digest(), expected):
            answer = Response(status_code=401, headers={"WWW-Authenticate": 'Basic realm="token"'})
        elif scheme == b"basic" and scope["method"] != "GET" and PAGE_HEADER not in headers:
            # A browser adds the password to a form that any other site has it send.
            refusal = "only the page may act with a password. Send a bearer token."
            answer = _reply({"error": refusal}, 403)
        else:
            answer = app
        await answer(scope, receive, send)

    return gate


def _credentials(headers: dict[bytes, bytes]) -> tuple[bytes, bytes]:
    scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
    scheme, value = scheme.lower(), value.strip()
    if scheme == b"basic":
        try:
            return scheme, base64.b64decode(value, validate=True).partition(b":")[2]
        except ValueError:
            return scheme, b""
    return scheme, value if scheme == b"bearer" else b""


def build_api(scheduler: Scheduler) -> FastAPI:
    api = FastAPI(openapi_url=None, redirect_slashes=False)
    page, policy = _page()

    def known(name: str) -> str:
        if name not in scheduler:
            raise HTTPException(404, f"no campaign is named {name!r}. /api/campaigns lists them.")
        return name

    @api.exception_handler(HTTPException)
    def refuse(_: Request, error: HTTPException) -> Response:
        return _reply({"error": error.detail}, error.status_code)

    @api.get("/")
    def show_page() -> Response:
        return HTMLResponse(page, headers=HEADERS | {"Content-Security-Policy": policy})

    @api.get("/api/campaigns")
    def overview() -> Response:
        return _reply(scheduler.overview())

    @api.get("/api/campaigns/{name}")
    def status(name: str) -> Response:
        return _reply(scheduler.status(known(name)))

    @api.post("/api/campaigns")
    async def submit(request: Request) -> Response:
        submission = await _submission(request)
        try:
            return _reply(await run_in_threadpool(scheduler.submit, **dict(submission)), 201)
        except InputError as error:
            raise HTTPException(400, str(error)) from error

    @api.post("/api/campaigns/{name}/{action}")
    def act(name: str, action: str) -> Response:
        if action not in ACTIONS:
            raise HTTPException(404, f"{action!r} is no action. Choose from {', '.join(ACTIONS)}.")
        try:
            return _reply(scheduler.act(known(name), action))
        except InputError as error:
            raise HTTPException(409, str(error)) from error

    return api


def _reply(content: dict[str, Any], status: int = 200) -> Response:
    return JSONResponse(content, status, HEADERS)


async def _submission(request: Request) -> Submission:
    body = bytearray()
    try:
        async for piece in request.stream():  # A body need not announce its length.
            body += piece
            if len(body) > LARGEST_BODY:
                raise HTTPException(
                    413, f"a submission has {LARGEST_BODY:,} bytes at most. Shorten its config."
                )
        return Submission.model_validate_json(body)
    except ClientDisconnect as error:
        raise HTTPException(400, "the submission was cut short. Send it again.") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = f"the submission's '{first['loc'][0]}'" if first["loc"] else "the submission"
        raise HTTPException(
            400,
            f"{place} is not understood: {first['msg']}. Send a JSON object with any of "
            f"{', '.join(Submission.model_fields)}; config is the text of a TOML file.",
        ) from error


def _page() -> tuple[str, str]:
    """Return the page as one file, and a policy under which nothing else runs or loads."""
    folder = resources.files("leakgauge.acquisition.daemon") / "page"

    def read(*names: str) -> str:
        return "".join((folder / name).read_text(encoding="utf-8") for name in names)

    def digest(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    style, script = read("page.css"), read("charts.js", "page.js")
    page = read("page.html").replace("/* style */", style).replace("/* script */", script)
    return page, (
        f"default-src 'none'; style-src {digest(style)}; script-src {digest(script)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
