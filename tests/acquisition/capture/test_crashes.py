"""Real processes that are killed, or run out of disk."""

import hashlib
import multiprocessing
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from leakgauge.acquisition import capture
from leakgauge.evaluation import load_config
from leakgauge.traces import open_traces

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

QUIET = ["virtual.shares=1", "virtual.noise=0"]
DEADLINE = 300


def arguments(folder, settings):
    return ["capture", "demo", *(f"--set={each}" for each in settings), "--resume", "-o", folder]


def digests(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in folder.glob("*.h5")}


@pytest.fixture
def equals_an_unbroken_run(tmp_path, load, labels_match):
    def check(folder, traces):
        capture(load_config("demo", [*QUIET, f"campaign.traces={traces}"]), tmp_path / "unbroken")
        stored, unbroken = load(folder), load(tmp_path / "unbroken")
        for name in ("traces", "group", "plaintext", "ciphertext", "key"):
            assert np.array_equal(getattr(stored, name), getattr(unbroken, name))
        assert labels_match(stored)
        assert open_traces(folder).warnings == ()
        assert not list(folder.glob(".*"))

    return check


@pytest.mark.parametrize("kills", [2, pytest.param(50, marks=pytest.mark.slow)])
def test_sigkill_at_random_moments_loses_no_sealed_trace(
    folder, rng, equals_an_unbroken_run, kills
):
    # With the imports done beforehand, no kill is wasted on them.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["leakgauge.evaluation.config.schema", "filelock", "pyvisa_py"])
    sealed, stored, killed, half_written = {}, 0, 0, 0
    while killed < kills:
        settings = [f"campaign.traces={stored + 1500}", "campaign.batch=20"]
        config = load_config("demo", [*QUIET, *settings, "store.seal_seconds=0.05"])
        ours, theirs = context.Pipe()
        keys = {"resume": True, "on_trial": theirs.send}
        (run := context.Process(target=capture, args=(config, folder), kwargs=keys)).start()
        try:
            # Every fifth moment counts from the start, and the others from the trial's end.
            assert killed % 5 == 4 or ours.poll(DEADLINE)
            time.sleep(rng.uniform(0, 0.1 if killed % 5 == 4 else 0.5))
            seen = digests(folder)
        finally:
            run.kill()
            run.join()
        assert run.exitcode in (0, -signal.SIGKILL)
        killed += run.exitcode != 0
        half_written += any(folder.glob(".*.partial"))
        now = digests(folder)
        assert sealed.items() <= seen.items() <= now.items()
        sealed, stored = now, len(open_traces(folder).read().samples) if now else 0
    assert kills < 50 or (half_written and stored)
    result = capture(config, folder, resume=True)
    assert result.complete and sealed.items() <= digests(folder).items()
    equals_an_unbroken_run(folder, config.campaign.traces)


@pytest.mark.parametrize("limit", [200_000, pytest.param(4_200_000, marks=pytest.mark.slow)])
def test_a_write_that_the_system_refuses_loses_no_sealed_trace(
    leakgauge, undrawn, folder, equals_an_unbroken_run, limit
):
    import resource

    capture(load_config("demo", [*QUIET, "campaign.traces=500"]), folder)
    sealed, settings = digests(folder), [*QUIET, f"campaign.traces={limit // 40}"]
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        run = leakgauge(*arguments(folder, settings))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (run.status, "Traceback" in run.err) == (2, False), run.err
    assert run.err.splitlines()[-1].startswith(f"error: cannot write to {folder}: File too")
    assert "The 500 traces before that are sealed" in run.err
    assert digests(folder) == sealed
    capture(load_config("demo", settings), folder, resume=True)
    equals_an_unbroken_run(folder, limit // 40)


@pytest.mark.slow
def test_a_full_disk_loses_no_sealed_trace(tmp_path, equals_an_unbroken_run):
    disk, private = tmp_path / "disk", ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=45m tmpfs {shlex.quote(str(disk))}"
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        pytest.skip("this system lets no process mount a small disk of its own")
    settings = [*QUIET, "campaign.traces=250000"]
    run = shlex.join([sys.executable, "-m", "leakgauge.cli", *arguments("disk/run", settings)])
    script = f"{mount} && {run}; status=$?; cp -a disk/run rescued; exit $status"
    full = subprocess.run([*private, script], cwd=tmp_path, capture_output=True, text=True)
    assert (full.returncode, "Traceback" in full.stderr) == (2, False), full.stderr
    assert "trial warning: The traces to come need 62.2 MB" in full.stderr
    folder = tmp_path / "rescued"
    sealed, stored = digests(folder), len(open_traces(folder).read().samples)
    assert stored > 150_000
    assert (
        f"No space left on device. Check the free space and the permissions. The {stored:,} "
        in full.stderr
    )
    capture(load_config("demo", settings), folder, resume=True)
    assert sealed.items() <= digests(folder).items()
    equals_an_unbroken_run(folder, 250_000)
