"""The token, and the gate that every request must pass before anything looks at its route."""

import base64
import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from ...errors import InputError, Notice, notices
from ...traces.staging import staged_file

SHORTEST_TOKEN = 16
TOKEN = re.compile(rb"[!-~]{%d,512}" % SHORTEST_TOKEN)
# A browser sends this header for the daemon's own page only: another site would have to ask first.
PAGE_HEADER = b"x-leakgauge-page"

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


def create_token(path: Path) -> None:
    """Write a new token that only its owner can read, unless there is one."""
    if not os.path.lexists(path):
        with staged_file(path) as partial:
            partial.touch(mode=0o600)
            partial.write_text(secrets.token_urlsafe(32) + "\n", encoding="ascii")


def read_token(path: Path) -> tuple[bytes, list[Notice]]:
    try:
        token, mode = path.read_bytes().strip(), path.stat().st_mode
    except OSError as error:
        raise InputError(
            f"cannot read the token in {path}: {error.strerror}. Check the file, or leave "
            "--token-file out to have a token made."
        ) from error
    if not TOKEN.fullmatch(token):
        raise InputError(
            f"{path} holds no usable token. Write one line of {SHORTEST_TOKEN} to 512 random "
            "ASCII characters, with no spaces."
        )
    if os.name == "posix" and mode & 0o077:
        return token, [notices.token_exposed(path)]
    return token, []


def guarded(app: App, token: bytes) -> App:
    """Answer every request that lacks the token with the same empty 401.

    Programs send it as a bearer token, and browsers as the password of HTTP Basic. So it is in no
    URL, and in no cookie, which a browser would hand to every other port of the same host.
    """
    # Digests are equally long, so not even the token's length shows in the time taken.
    expected = hashlib.sha256(token).digest()

    async def gate(scope: Message, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        scheme, offered = _credentials(headers)
        if not hmac.compare_digest(hashlib.sha256(offered).digest(), expected):
            await _refuse(send, 401, b"", (b"www-authenticate", b'Basic realm="token"'))
        elif scheme == b"basic" and scope["method"] != "GET" and PAGE_HEADER not in headers:
            # A browser adds the password to a form that any other site has it send.
            body = b'{"error": "only the page may act with a password. Send a bearer token."}'
            await _refuse(send, 403, body, (b"content-type", b"application/json"))
        else:
            await app(scope, receive, send)

    return gate


def _credentials(headers: Mapping[bytes, bytes]) -> tuple[bytes, bytes]:
    scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
    scheme, value = scheme.lower(), value.strip()
    if scheme == b"basic":
        try:
            return scheme, base64.b64decode(value, validate=True).partition(b":")[2]
        except ValueError:
            return scheme, b""
    return scheme, value if scheme == b"bearer" else b""


async def _refuse(send: Send, status: int, body: bytes, header: tuple[bytes, bytes]) -> None:
    headers = [header, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
