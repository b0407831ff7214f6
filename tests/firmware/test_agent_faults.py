import socket
import struct
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from leakgauge.acquisition import protocol
from leakgauge.acquisition.instruments import Request
from leakgauge.acquisition.protocol import BATCH, HEADER, Command, Status, frame
from leakgauge.ciphers import aes

BLOCKS = np.arange(48, dtype=np.uint8).reshape(3, 16)
LISTEN = ("--listen", "127.0.0.1:0")


def batch(flags, count, body_bytes):
    return frame(Command.ENCRYPT, BATCH.pack(flags, count) + bytes(body_bytes))


def dial(agent):
    return socket.create_connection(("127.0.0.1", agent.port), timeout=30)


def ask(connection, message):
    connection.sendall(message)
    return protocol.receive_frame(connection, 10_000)


def serves(target):
    outputs = target.encrypt(Request(BLOCKS, BLOCKS[0]))
    return np.array_equal(outputs, aes.encrypt(BLOCKS, BLOCKS[0]))


def test_a_malformed_request_is_refused_with_no_pulse_and_the_connection_lives(start_agent):
    agent = start_agent()
    refusals = [
        (frame(0), Status.UNKNOWN_COMMAND),
        (frame(200, b"payload"), Status.UNKNOWN_COMMAND),
        (frame(Command.HELLO, b"x"), Status.BAD_LENGTH),
        (frame(Command.ENCRYPT), Status.BAD_LENGTH),
        (frame(Command.ENCRYPT, bytes(7)), Status.BAD_LENGTH),
        (batch(0, 1, 31), Status.BAD_LENGTH),
        (batch(0, 1, 33), Status.BAD_LENGTH),
        (batch(1, 2, 48), Status.BAD_LENGTH),
        (batch(4, 1, 32), Status.UNSUPPORTED_FLAGS),
        (batch(0x10000, 1, 32), Status.UNSUPPORTED_FLAGS),
        (batch(0, 0, 16), Status.BAD_COUNT),
        (batch(0, 257, 258 * 16), Status.BAD_COUNT),
        (batch(0, 2**28 + 1, 32), Status.BAD_COUNT),  # Its length, modulo 2^32, is right.
    ]
    with dial(agent) as connection:
        for message, expected in refusals:
            status, reason = ask(connection, message)
            assert (status, bool(reason)) == (expected, True), message[:16]
        assert agent.edges() == ""
        assert ask(connection, batch(0, 1, 32))[0] == Status.OK


def test_a_broken_frame_is_refused_and_its_connection_closed(start_agent):
    agent = start_agent()
    too_long = protocol.longest_request(agent.target.hello) + 1
    refusals = [
        (b"GET / HTTP/1.1\r\n\r\n", Status.BAD_FRAME),
        (HEADER.pack(b"LG", 2, Command.HELLO, 0), Status.BAD_VERSION),
        (frame(Command.ENCRYPT, bytes(too_long)), Status.BAD_FRAME),
        (HEADER.pack(b"LG", 1, Command.ENCRYPT, 2**32 - 1) + bytes(300_000), Status.BAD_FRAME),
    ]
    for message, expected in refusals:
        with dial(agent) as connection:
            assert ask(connection, message)[0] == expected
            assert connection.recv(1) == b""
    assert agent.edges() == ""
    assert serves(agent.target)


def test_a_request_cut_off_at_any_byte_triggers_nothing(start_agent):
    agent, message = start_agent(), batch(0, 1, 32)
    for length in range(len(message)):
        with dial(agent) as connection:
            connection.sendall(message[:length])
            connection.shutdown(socket.SHUT_WR)
            assert connection.recv(1) == b""
    assert agent.edges() == ""
    assert serves(agent.target)


def test_a_request_may_arrive_a_byte_at_a_time(start_agent):
    with dial(start_agent()) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in batch(0, 1, 32):
            connection.sendall(bytes([byte]))
        assert ask(connection, b"") == (0, bytes.fromhex("66e94bd4ef8a2c3b884cfa59ca342b2e"))


def test_random_requests_are_each_answered(start_agent, rng):
    agent = start_agent("--pause", "0")
    statuses = set()
    with dial(agent) as connection:
        for flags, count, blocks in rng.integers(0, [16, 4, 7], (500, 3)).tolist():
            payload = BATCH.pack(flags, count) + rng.bytes(16 * blocks)
            try:
                protocol.unpack_request(payload, agent.target.hello)
                expected = Status.OK
            except protocol.MalformedError as error:
                expected = error.status
            assert ask(connection, frame(Command.ENCRYPT, payload))[0] == expected
            statuses.add(expected)
    assert len(statuses) == 4


@pytest.fixture
def impatient(start_agent, agent_elf):
    """An agent that gives a frame half a second, where the shipped one waits for two."""
    edit = "server.c", "FRAME_MICROSECONDS = 2000000", "FRAME_MICROSECONDS = 500000"
    return start_agent(elf=agent_elf(edits=(edit,)))


def test_a_client_that_stalls_in_mid_frame_is_dropped(impatient):
    with dial(impatient) as connection:
        connection.sendall(batch(0, 1, 32)[:20])
        assert connection.recv(1) == b""
    assert serves(impatient.target)


def test_a_client_that_never_reads_its_replies_is_dropped(impatient):
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", impatient.port))
        with pytest.raises(ConnectionError):
            while True:
                connection.sendall(frame(Command.HELLO) * 1000)
    assert serves(impatient.target)


@pytest.mark.parametrize("reset", [False, True])
def test_a_client_that_vanishes_before_its_replies_does_not_stop_the_agent(reset, start_agent):
    agent = start_agent("--pause", "20000")
    with dial(agent) as connection:
        assert ask(connection, frame(Command.HELLO))[0] == Status.OK
        if reset:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        # The first reply meets a closed socket, and the second would raise SIGPIPE.
        connection.sendall(batch(0, 1, 32) * 3)
    assert all(serves(agent.target) for _ in range(3))


def test_idle_clients_lock_nobody_out_and_do_not_displace_a_busy_one(start_agent):
    agent = start_agent()
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(dial(agent))
            assert serves(agent.target)
        assert serves(agent.connect())


def test_reconnecting_leaks_no_socket(start_agent):
    agent = start_agent()
    process = psutil.Process(agent.process.pid)
    before = process.num_fds()
    for _ in range(100):
        with dial(agent) as connection:
            ask(connection, frame(Command.HELLO))
    assert serves(agent.target) and serves(agent.target)
    assert process.num_fds() == before


def test_the_agent_listens_only_where_it_is_told(start_agent):
    agent = start_agent()
    sockets = psutil.Process(agent.process.pid).net_connections()
    listening = [tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", agent.port)]


def test_a_port_that_is_taken_is_reported(start_agent, run_agent, tmp_path):
    address = f"127.0.0.1:{start_agent().port}"
    ran = run_agent("--listen", address, "--stand-in", tmp_path / "edges")
    assert (ran.returncode, ran.stdout) == (3, "")
    assert f"cannot listen on {address}" in ran.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "--listen A.B.C.D:PORT"),
        (("--listen",), "--listen needs a value"),
        (("--listen", "7010"), "Write A.B.C.D:PORT"),
        (("--listen", "127.0.0.1"), "Write A.B.C.D:PORT"),
        (("--listen", "127.0.0.1:"), "Write A.B.C.D:PORT"),
        (("--listen", "127.0.0.256:0"), "Write A.B.C.D:PORT"),
        (("--listen", "127.0.0.1:65536"), "Write A.B.C.D:PORT"),
        (("--port", "7010"), "no option --port"),
        ((*LISTEN, "--pin", "none"), "either --pin"),
        ((*LISTEN, "--pause", "-1"), "--pause -1"),
        ((*LISTEN, "--pause", "4294967297"), "--pause 4294967297"),
        ((*LISTEN, "--randomness", "zeros"), "Write chacha20, system"),
        ((*LISTEN, "--randomness", "file:absent"), "cannot be opened"),
        ((*LISTEN, "--randomness", "file:edges"), "is empty"),
        ((*LISTEN, "--randomness", "preloaded:edges"), "is empty"),
        ((*LISTEN, "--randomness", "file:."), "is a folder"),
        ((*LISTEN, "--randomness", "preloaded:."), "is a folder"),
        ((*LISTEN, "--stand-in", "absent/edges"), "cannot write to absent/edges"),
        (("--cycles",), "serves nothing"),
    ],
)
def test_a_bad_command_line_is_refused_in_one_line(flags, words, run_agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges").touch()
    ran = run_agent("--stand-in", "edges", *flags)
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (2, "", 1)
    assert ran.stderr.startswith("error: ") and words in ran.stderr
