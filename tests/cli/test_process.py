"""What only a process of its own can show."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

from leakgauge.analysis import ttest
from leakgauge.traces import open_traces

COMMAND = [sys.executable, "-m", "leakgauge.cli"]
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


def test_help_imports_nothing_heavy():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "evaluate" in shown.stdout
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert not imported & {"numpy", "numba", "scipy", "h5py", "matplotlib", "pyvisa"}


def test_info_waits_for_no_kernel(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3))
    words = [sys.executable, "-X", "importtime", *COMMAND[1:], "info", tmp_path / "a.npy"]
    shown = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "numba" not in {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}


@pytest.mark.slow
def test_a_processor_without_avx_gives_the_same_t_and_caches_its_kernels(tmp_path, rng):
    samples, groups = rng.normal(0, 30, (900, 5_000)).astype(np.int16), np.arange(900) % 2
    np.savez(tmp_path / "a.npz", traces=samples, group=groups)
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run(**more):
        words = [*COMMAND, "ttest", tmp_path / "a.npz", "--json"]
        return subprocess.check_output(words, env=os.environ | generic | more, text=True)

    expected = [
        pytest.approx(each, abs=1e-4) for each in ttest(samples, groups).to_json()["orders"]
    ]
    assert json.loads(run())["orders"] == expected
    log = run(NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in log and "data saved" not in log


@needs_posix
@pytest.mark.slow
def test_ctrl_c_in_a_capture_keeps_sealed_traces_and_nothing_else(tmp_path):
    settings = ["campaign.traces=100000000", "profile.traces=500", "store.seal_seconds=0.1"]
    words = ["evaluate", "demo", "-o", "out", *(f"--set={each}" for each in settings)]
    # A test run in the background hands down a SIGINT that is ignored.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*COMMAND, *words], cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=listen
    ) as process:
        try:
            deadline = time.monotonic() + 120
            while not (tmp_path / "out/traces/000001.h5").exists():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
    left = {path.suffix or path.name for path in (tmp_path / "out").rglob("*")}
    assert left == {"traces", "profile-traces", ".h5", ".png"}
    assert (tmp_path / "out/traces/notes-trial.png").exists()
    assert len(open_traces(tmp_path / "out/traces").read().samples) >= 4_000


@needs_posix
@pytest.mark.slow
def test_a_terminal_shows_a_bar_with_rate_and_time_left(tmp_path):
    ours, theirs = os.openpty()
    words = [*COMMAND, "capture", "demo", "--set=campaign.traces=30000", "-o", tmp_path, "--json"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 4096):
                screen += piece
        assert json.load(process.stdout)["n_traces"] == 30_000
    os.close(ours)
    assert re.search(rb"/30,000 traces, [\d,]+/s, 0:\d\d:\d\d left", screen)


@pytest.mark.slow
def test_a_served_bench_can_be_captured_from_as_a_real_one(leakgauge):
    words = [*COMMAND, "bench", "demo", "--set=virtual.shares=1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as bench:
        try:
            lines = [bench.stdout.readline() for _ in range(4)]
            settings = [f"--set={line}" for line in lines[2:]]
            taken = leakgauge(
                "capture", "lecroy", *settings, "--set=campaign.traces=600", "-o", "run"
            )
        finally:
            bench.kill()
    assert "modelled" in taken.out
    assert leakgauge("ttest", "run", "--json").json["leak_order"] == 1
