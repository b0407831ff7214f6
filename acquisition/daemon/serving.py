"""Starts and stops the daemon: its folder, its socket, its token and its threads."""

import ipaddress
import os
import re
import secrets
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError, Notice, notices, require_extra
from ...runtime.output import staged_file
from .records import DataFolder
from .scheduler import Bench, Scheduler

SHORTEST_TOKEN = 16
TOKEN = re.compile(rb"[!-~]{%d,512}" % SHORTEST_TOKEN)
SECONDS_FOR_LAST_REQUESTS = 2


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


@dataclass(frozen=True)
class Daemon:
    url: str
    token_file: Path
    warnings: tuple[Notice, ...]
    threads: tuple[threading.Thread, ...]

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self.threads)


@contextmanager
def serving(
    bench: Bench,
    folder: Path,
    *,
    host: str,
    port: int,
    token_file: Path | None = None,
    tls: Path | None = None,
) -> Iterator[Daemon]:
    """Run the daemon for the length of a `with` block, at whose end the open store is sealed."""
    uvicorn = require_extra("uvicorn", "daemon")
    require_extra("fastapi", "daemon")
    from .api import build_api, guarded

    if tls:
        _require_certificate(tls)
    data = DataFolder(folder)
    with data.claimed(), _listen(host, port) as listener:
        if token_file is None:
            create_token(token_file := data.path / "token")
        token, warnings = read_token(token_file)
        address, port = listener.getsockname()[:2]
        scheduler = Scheduler(data, bench)
        scheduler.warnings += [*warnings, *([] if tls else _in_the_clear(address))]
        config = uvicorn.Config(
            guarded(build_api(scheduler), token),
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # A user may put the token in a URL by mistake.
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=SECONDS_FOR_LAST_REQUESTS,
            ssl_certfile=tls,
        )
        server = uvicorn.Server(config)
        threads = (
            threading.Thread(target=scheduler.work, name="leakgauge-queue", daemon=True),
            threading.Thread(
                target=server.run, args=([listener],), name="leakgauge-http", daemon=True
            ),
        )
        for thread in threads:
            thread.start()
        try:
            url = f"http{'s' if tls else ''}://{f'[{address}]' if ':' in address else address}"
            yield Daemon(f"{url}:{port}/", token_file, tuple(scheduler.warnings), threads)
        finally:
            scheduler.close()
            server.should_exit = True
            for thread in threads:
                thread.join()


def _listen(host: str, port: int) -> socket.socket:
    try:
        ipaddress.ip_address(address := "127.0.0.1" if host == "localhost" else host)
    except ValueError as error:
        raise InputError(
            f"--host {host} is not an IP address. Give one of this computer's, such as 127.0.0.1."
        ) from error
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port} of {host}: {error.strerror}. "
            "Choose another --port, or check --host."
        ) from error
    # Connections inherit this. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _in_the_clear(address: str) -> list[Notice]:
    return [] if ipaddress.ip_address(address).is_loopback else [notices.no_tls(address)]


def _require_certificate(path: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, password="")
    except OSError as error:
        raise InputError(
            f"cannot use {path} for TLS: {error.strerror}. Give one PEM file that holds the "
            "certificate and its key, with no passphrase."
        ) from error
