"""The command, as an operator and systemd meet it."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from importlib import resources

import psutil
import pytest
import typer

from leakgauge.cli.app import build_app

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
UNIT = resources.files("leakgauge.acquisition.daemon") / "leakgauge.service"


@pytest.fixture
def launch(data, tmp_path, connect):
    @contextmanager
    def run():
        words = [sys.executable, "-m", "leakgauge.cli", "daemon", "--data", data, "--port=0"]
        # A test run in the background hands down a SIGINT that is ignored.
        listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        with (
            (tmp_path / "log").open("a") as log,
            subprocess.Popen(
                [*words, "--json"], stdout=subprocess.PIPE, stderr=log, text=True, preexec_fn=listen
            ) as process,
        ):
            try:
                shown = "".join(iter(lambda: process.stdout.readline() or "}\n", "}\n")) + "}"
                with connect(json.loads(shown)["url"], data) as user:
                    assert user.url.startswith("http://127.0.0.1:") and user.token not in shown
                    yield process, user
            finally:
                process.kill()

    return run


@needs_posix
@pytest.mark.slow
def test_it_goes_on_after_sigkill_and_seals_on_sigterm(launch, tmp_path, data, eventually):
    with launch() as (process, user):
        user.submit("a", 10**9, "store.seal_seconds = 0.3")
        user.submit("paused", 500)
        user.act("paused", "pause")
        user.submit("b", 10**9, "store.seal_seconds = 9999")
        eventually((data / "campaigns/a/traces/000001.h5").exists)
        user.get("", params={"token": user.token})
        process.kill()
    sealed = len(user.stored("a"))
    with launch() as (process, user):
        user.wait_for_more("a", sealed)
        assert user.states() == {"a": "running", "paused": "paused", "b": "queued"}
        user.act("a", "cancel")
        seen = user.wait_for_more("b", 0)["n_traces"]
        user.check_live_test("a")
        process.terminate()
        assert process.wait(120) == 0
    assert len(user.stored("b")) >= seen
    log = (tmp_path / "log").read_text()
    assert "a: cancelled" in log and "Traceback" not in log and user.token not in log


@needs_posix
@pytest.mark.slow
def test_killed_at_random_moments_the_live_test_covers_exactly_the_stores(launch, rng, eventually):
    with launch() as (process, user):
        user.submit("a", 10**9, "store.seal_seconds = 0.2")
    n_traces = 0
    for turn in range(8):
        with launch() as (process, user):
            if turn and turn % 2 == 0:
                assert user.rest("a")["state"] == "paused"
                user.check_live_test("a")
                user.act("a", "resume")
            n_traces = user.wait_for_more("a", n_traces + rng.integers(40_000))["n_traces"]
            if turn % 2:
                user.act("a", "pause")  # The kill comes before the seal.
    with launch() as (process, user):
        user.rest("a")
        user.check_live_test("a")
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130


@needs_posix
@pytest.mark.slow
def test_memory_threads_and_open_files_stay_flat(launch):
    def footprint():
        watched = psutil.Process(process.pid)
        return watched.memory_info().rss, watched.num_threads(), watched.num_fds()

    with launch() as (process, user):
        user.submit("a", 10**9, "store.seal_seconds = 0.2\nvirtual.shares = 1")
        sizes = []
        for n_traces in range(100_000, 2_000_001, 100_000):
            user.wait_for_more("a", n_traces)
            user.act("a", "pause")
            user.rest("a")
            sizes.append(footprint())
            user.act("a", "resume")
    early, late = sizes[4], sizes[-1]
    assert late[0] - early[0] < 30e6, sizes  # The traces between them are 300 MB.
    assert late[1] - early[1] <= 2 and late[2] - early[2] <= 2, sizes


def test_bad_flags_are_refused_in_one_line(leakgauge, tmp_path):
    (tmp_path / "file").write_text("no certificate")
    leakgauge("daemon", "files").refused("[input]")
    leakgauge("daemon", "--host", "").refused("not an IP address")
    leakgauge("daemon", "--data", "file").refused("data folder")
    leakgauge("daemon", "--tls", "file").refused("PEM")
    leakgauge("daemon", "--port=0", "--token-file", "absent").refused("absent", "token")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        leakgauge("daemon", "--port", taken.getsockname()[1]).refused("another --port")


def test_without_the_extra_it_says_what_to_install(leakgauge, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    leakgauge("daemon").refused("leakgauge[daemon]")


def test_the_units_command_line_parses():
    _, name, *words = shlex.split(re.search("ExecStart=(.*)", UNIT.read_text())[1])
    given = typer.main.get_command(build_app()).commands[name].make_context(name, words).params
    assert (given["host"], given["source"]) == ("127.0.0.1", "/etc/leakgauge/bench.toml")


def test_systemd_accepts_the_unit(system_program, tmp_path):
    unit = tmp_path / "leakgauge.service"
    unit.write_text(UNIT.read_text().replace("/opt/leakgauge/bin/leakgauge", sys.executable))
    words = [system_program("systemd-analyze"), "verify", unit]
    checked = subprocess.run(words, capture_output=True, text=True)
    assert checked.returncode == 0 and "leakgauge.service" not in checked.stderr, checked.stderr
