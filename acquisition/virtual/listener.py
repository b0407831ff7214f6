"""A TCP server on loopback that gives each connection a thread, and stops them all promptly."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress


class Listener:
    """Listens from the moment it is made. `serve` ends a connection by returning or by OSError."""

    def __init__(self, host: str, port: int, serve: Callable[[socket.socket], None]) -> None:
        # This leaves SO_REUSEADDR off on Windows, where it would take over a port in use.
        self._socket = socket.create_server((host, port))
        self.host, self.port = host, self._socket.getsockname()[1]
        self._serve = serve
        self._clients: dict[threading.Thread, socket.socket] = {}
        self._closing = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, name="virtual bench", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self._closing.set()
        if self._acceptor.is_alive():
            with socket.socket() as caller:  # Only a connection wakes `accept` on every system.
                caller.connect_ex((self.host, self.port))
        self._acceptor.join()
        self._socket.close()
        for thread, connection in self._clients.items():
            # It takes the first to wake a blocked thread on Linux, and the second on Windows.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
            thread.join()

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                connection, _ = self._socket.accept()
            except ConnectionError:
                continue
            if self._closing.is_set():
                connection.close()
                return
            thread = threading.Thread(
                target=self._run, args=(connection,), name="virtual bench client", daemon=True
            )
            self._clients = {t: client for t, client in self._clients.items() if t.is_alive()}
            self._clients[thread] = connection
            thread.start()

    def _run(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(connection)
