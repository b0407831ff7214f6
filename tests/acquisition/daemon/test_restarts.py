"""What a restart and a full disk cost."""

import errno
import shutil
from types import SimpleNamespace

import pytest

from leakgauge.acquisition.daemon import live, run, scheduler
from leakgauge.acquisition.daemon.live import LiveTest
from leakgauge.analysis.detection.ttest.rules import TTestSettings
from leakgauge.runtime.output import DeferringFile


@pytest.fixture
def reread(monkeypatch):
    """The counts of stored traces that the live test reads, as against those that it is handed."""
    counts, catch_up, take = [], run.DaemonRun.catch_up, run.DaemonRun._take

    def counting(self, give_up):
        self._take = lambda batch, scale: (
            counts.append(len(batch.samples)),
            take(self, batch, scale),
        )
        try:
            return catch_up(self, give_up)
        finally:
            del self._take

    monkeypatch.setattr(run.DaemonRun, "catch_up", counting)
    return counts


def go_on(start, n_traces):
    with start() as user:
        user.wait_for_more("a", n_traces)
        user.act("a", "pause")
        user.rest("a")
        user.check_live_test("a")


@pytest.mark.parametrize(
    "harm", [None, "store touched", pytest.param("damaged", marks=pytest.mark.slow)]
)
def test_a_restart_reads_the_stores_only_if_the_checkpoint_does_not_fit(start, data, reread, harm):
    with start() as user:
        user.begin_endless("a")
    n_traces, folder = len(user.stored("a")), data / "campaigns" / "a"
    if harm == "damaged":
        (folder / "live.h5").write_bytes((folder / "live.h5").read_bytes()[:999])
    elif harm:
        (folder / "traces" / "000000.h5").touch()
    go_on(start, n_traces)
    assert sum(reread) == (n_traces if harm else 0)


@pytest.mark.slow
@pytest.mark.parametrize("seal_seconds", [0, 9999])
def test_a_running_test_is_saved_only_with_sealed_traces(
    start, data, reread, monkeypatch, seal_seconds
):
    with monkeypatch.context() as patch:
        patch.setattr(live, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(live.SavedLiveTest, "save", lambda *_: None)  # As after a kill.
        patch.setattr("leakgauge.traces.store.SEAL_BYTES", 1 << 60)
        with start() as user:
            user.begin_endless("a", f"store.seal_seconds = {seal_seconds}")
            user.wait_for_more("a", 5_000)
    n_traces = len(user.stored("a"))
    go_on(start, n_traces)
    assert sum(reread) == n_traces if seal_seconds else sum(reread) < n_traces / 2


def test_a_restored_test_is_the_one_that_never_stopped(rng):
    groups = rng.integers(0, 2, 5_000)
    samples = rng.normal(size=(5_000, 4)) + 0.5 * groups[:, None]
    for stop in (1_000, 1_500, 5_000):
        whole, restored = (LiveTest(TTestSettings(orders=(1, 2)), 5_000) for _ in range(2))
        whole.add(samples[:stop], groups[:stop])
        state = {name: array.copy() for name, array in whole.state().items()}
        restored.restore(whole.notes(), state)
        for test in (whole, restored):
            test.add(samples[stop:], groups[stop:])
        assert restored.to_json() == whole.to_json()
        assert restored.leak_order == 1


@pytest.mark.parametrize("release", ["room", pytest.param("resume", marks=pytest.mark.slow)])
def test_a_full_disk_holds_the_queue(user, monkeypatch, eventually, release):
    disk = SimpleNamespace(free=1_000, full=True)

    def check(_):
        if disk.full:
            raise OSError(errno.ENOSPC, "")

    def warnings():
        return [each["code"] for each in user.get("api/campaigns").json()["warnings"]]

    monkeypatch.setattr(scheduler, "SECONDS_BETWEEN_DISK_CHECKS", 0.01)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    monkeypatch.setattr(DeferringFile, "check", check)
    for name in "ab":
        user.submit(name, 500)
    eventually(lambda: warnings() == ["disk_full"] and user.states()["a"] == "queued")
    assert user.states() == {"a": "queued", "b": "queued"}
    disk.full = False
    if release == "room":
        disk.free = 10**9
    else:
        user.act("b", "resume")
    assert [user.rest(name)["state"] for name in "ab"] == ["done", "done"]
    assert warnings() == []
    user.check_live_test("a")
