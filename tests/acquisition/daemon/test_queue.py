import errno
import json
import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

from leakgauge.acquisition import VirtualBench, capture
from leakgauge.acquisition.capture import acquirer
from leakgauge.acquisition.daemon import records, run
from leakgauge.acquisition.drivers import opening
from leakgauge.acquisition.virtual.scope import VirtualScope
from leakgauge.errors import BenchError, InputError
from leakgauge.evaluation.config.schema import Config
from leakgauge.traces import open_traces

EACH_BATCH_SEALED = "store.seal_seconds = 0"


@pytest.mark.slow
def test_campaigns_run_one_at_a_time_in_the_order_of_submission(user):
    user.begin_endless("z")
    user.submit("b", 10**9)
    user.submit("a", 1500)
    assert user.states() == {"z": "running", "b": "queued", "a": "queued"}
    user.act("z", "cancel")
    user.wait_for_more("b", 0)
    assert user.states() == {"z": "cancelled", "b": "running", "a": "queued"}
    user.act("b", "pause")
    done = user.rest("a")
    assert (done["state"], done["n_traces"], done["modelled"]) == ("done", 1500, True)
    assert done["trace"]["index"] == 1499
    for name in "zba":
        user.check_live_test(name)


def test_a_pause_seals_and_a_resume_goes_on_with_the_same_inputs(user, tmp_path):
    user.begin_endless("a")
    assert user.act("a", "pause")["state"] == "pausing"
    paused = user.rest("a")
    assert (paused["state"], paused["rate"]) == ("paused", None)
    user.check_live_test("a")
    for action in ("resume", "pause", "resume", "resume"):
        user.act("a", action)
    user.wait_for_more("a", paused["n_traces"])
    user.act("a", "cancel")
    n_traces = user.rest("a")["n_traces"]
    user.check_live_test("a")
    capture(Config(virtual={}, campaign={"seed": 3, "traces": n_traces}), tmp_path / "unbroken")
    unbroken = open_traces(tmp_path / "unbroken").column("plaintext")
    assert np.array_equal(user.stored("a").column("plaintext"), unbroken)


@pytest.mark.slow
def test_what_has_ended_cannot_be_revived(user):
    user.begin_endless("a")
    user.submit("never-run", 500)
    user.submit("done", 500)
    for name in ("never-run", "a", "a"):
        user.act(name, "cancel")
    user.rest("done")
    assert user.status("never-run")["n_traces"] == 0
    for path in ("a/resume", "a/pause", "done/resume", "done/cancel"):
        reply = user.post(f"api/campaigns/{path}")
        assert reply.status_code == 409 and "Submit a new campaign" in reply.json()["error"]
    assert user.post("api/campaigns/a/explode").status_code == 404
    assert user.post("api/campaigns/b/pause").status_code == 404


def test_a_leaking_campaign_stops_itself_and_can_be_taken_to_its_end(user):
    user.submit("a", 12_000, "ttest = {orders = '1-2', tests = ['samples']}", stop_on_leak=True)
    stopped = user.rest("a")
    assert (stopped["state"], stopped["verdict"], stopped["leak_order"]) == ("stopped", "leak", 2)
    assert 1000 <= stopped["n_traces"] < 10_000
    user.check_live_test("a")
    user.act("a", "resume")
    done = user.rest("a")
    assert (done["state"], done["n_traces"], done["verdict"]) == ("done", 12_000, "leak")


def test_a_campaign_that_does_not_leak_runs_to_its_end(user):
    user.submit("a", 4_500, "virtual.shares = 8", stop_on_leak=True)
    done = user.rest("a")
    assert (done["state"], done["n_traces"], done["verdict"]) == ("done", 4_500, "not_detected")
    assert re.search(
        "pairs of samples.* not proof of security", " ".join(done["live"]["sentences"])
    )


def test_a_random_campaign_has_no_live_test_to_stop_on(user):
    body = {"config": "campaign.kind = 'random'", "stop_on_leak": True}
    assert "no two groups" in user.post("api/campaigns", json=body).json()["error"]
    user.submit("a", 1500, body["config"])
    done = user.rest("a")
    assert (done["state"], done["live"], done["verdict"]) == ("done", None, None)
    assert done["trace"]["index"] == 1499


@pytest.mark.slow
def test_retries_and_the_trials_warnings_show_during_the_run(user, eventually):
    user.begin_endless("a", "virtual.wrong_ciphertext = 0.001\nscope.volts_per_division = 0.01")
    eventually(lambda: user.status("a")["retries"])
    assert "clipped" in [warning["code"] for warning in user.status("a")["warnings"]]
    user.act("a", "pause")
    assert user.rest("a")["retries"] > 0
    user.check_live_test("a")


def test_a_bench_that_fails_for_good_fails_one_campaign(start):
    with start({"virtual": {}, "campaign": {"retry_timeout": 0}}) as user:
        user.submit("a", 500, "virtual.wrong_ciphertext = 1")
        user.submit("b", 500)
        assert user.rest("b")["state"] == "done"
        assert user.states()["a"] == "failed" and "ciphertext" in user.status("a")["error"]


@pytest.mark.slow
def test_a_bench_that_is_away_is_waited_for_at_the_start_and_in_mid_run(
    start, monkeypatch, eventually
):
    refused, connect = [], opening.TcpTarget

    def while_plugged(config):
        if not plugged:
            refused.append(config)
            raise BenchError("cannot connect to the target. Check its cable.")
        links.append(connect(config))
        return links[-1]

    def waits_for_longer_than_a_capture_would(user):
        refused.clear()
        eventually(lambda: len(refused) > 5 or user.states()["a"] == "failed")
        assert user.states() == {"a": "running", "b": "queued"}
        assert "Check its cable" in user.status("a")["waiting"]

    plugged, links = False, []
    monkeypatch.setattr(opening, "TcpTarget", while_plugged)
    monkeypatch.setattr(acquirer, "LONGEST_WAIT", 0.01)
    with start({"virtual": {}, "campaign": {"retry_timeout": 0, "batch": 200}}) as user:
        user.submit("a", 10**9)
        user.submit("b", 500)
        waits_for_longer_than_a_capture_would(user)
        plugged = True
        assert user.wait_for_more("a", 0)["waiting"] is None
        plugged = False
        links[-1]._socket.shutdown(socket.SHUT_RDWR)
        waits_for_longer_than_a_capture_would(user)
        user.act("a", "pause")
        assert user.rest("a")["waiting"] is None
        user.check_live_test("a")
        plugged = True
        assert user.rest("b")["state"] == "done"


@pytest.mark.slow
def test_a_setting_that_the_scope_refuses_does_not_hold_up_the_queue(user):
    user.submit("a", 500, "scope.trigger_source = 'C8'")
    user.submit("b", 500)
    assert user.rest("b")["state"] == "done"
    assert "scope.trigger_source" in user.status("a")["error"]


def test_a_warning_that_the_trial_could_not_give_shows_during_the_run(user, fault, eventually):
    fault(VirtualScope, "trigger", 0, lambda fire, scope, signal: fire(scope, 99 * signal))
    user.begin_endless("a")
    eventually(lambda: "clipped" in [each["code"] for each in user.status("a")["warnings"]])


def test_a_missing_store_is_never_tested_around(start, data):
    with start() as user:
        user.begin_endless("a", EACH_BATCH_SEALED)
        user.wait_for_more("a", 2100)
    (data / "campaigns/a/traces/000001.h5").unlink()
    with start() as user:
        assert "are missing before" in user.rest("a")["error"]


def test_a_cancelled_campaign_that_found_nothing_has_no_verdict(user):
    user.begin_endless("a", "virtual.shares = 8\nttest.orders = '1,2'")
    user.act("a", "cancel")
    assert user.rest("a")["verdict"] is None


@pytest.mark.slow
def test_after_a_restart_the_running_goes_on_and_the_paused_stays(start):
    with start() as user:
        user.begin_endless("paused")
        user.act("paused", "pause")
        before = user.rest("paused")
        user.begin_endless("running")
        user.submit("queued", 500)
    n_traces = len(user.stored("running"))
    with start() as user:
        user.wait_for_more("running", n_traces)
        assert user.states() == {"paused": "paused", "running": "running", "queued": "queued"}
        assert user.status("paused") == before
        user.act("running", "pause")
        assert user.rest("queued")["state"] == "done"
        user.check_live_test("running")


@pytest.mark.parametrize(
    ("error", "words"),
    [(BenchError("Check the wire."), "Check the wire."), (KeyError("slip"), "KeyError: 'slip'")],
)
@pytest.mark.slow
def test_a_failure_shows_its_advice_forgets_lost_traces_and_can_be_resumed(
    user, monkeypatch, error, words
):
    def lose_the_last_store(config, folder, *, watch, **options):
        monkeypatch.setattr(run, "capture", capture)
        capture(config, folder, watch=lambda now: watch(now) and now.stored < 1400, **options)
        max(folder.glob("*.h5")).unlink()
        raise error

    monkeypatch.setattr(run, "capture", lose_the_last_store)
    user.submit("a", 3000, EACH_BATCH_SEALED)
    user.submit("b", 500)
    assert user.rest("b")["state"] == "done"
    failed = user.status("a")
    assert failed["state"] == "failed" and words in failed["error"]
    user.check_live_test("a")
    user.act("a", "resume")
    done = user.rest("a")
    assert (done["state"], done["n_traces"], done["error"]) == ("done", 3000, None)
    user.check_live_test("a")


@pytest.mark.slow
def test_a_full_disk_refuses_submissions_and_leaves_the_daemon_up(user, monkeypatch):
    def write_text(*_, **__):
        raise OSError(errno.ENOSPC, "")

    def fill_the_disk(*_, **__):
        monkeypatch.setattr(Path, "write_text", write_text)
        raise InputError("the disk is full.")

    with_room = Path.write_text
    monkeypatch.setattr(run, "capture", fill_the_disk)
    user.submit("a", 500)
    assert user.rest("a")["error"] == "the disk is full."
    assert "free space" in user.post("api/campaigns", json={"name": "b"}).json()["error"]
    assert "free space" in user.post("api/campaigns/a/resume").json()["error"]
    assert user.states() == {"a": "failed"}
    monkeypatch.setattr(Path, "write_text", with_room)
    monkeypatch.setattr(run, "capture", capture)
    user.act("a", "resume")
    assert user.rest("a")["state"] == "done"


@pytest.mark.slow
def test_a_bench_in_another_process_is_still_called_modelled_if_it_says_so(start):
    with VirtualBench(Config(virtual={})) as bench:
        addresses = {"scope": bench.scope_address, "target": bench.target_address}
        with start({name: {"address": each} for name, each in addresses.items()}) as user:
            assert not user.submit("a", 10**9, "store.seal_seconds = 9999")["modelled"]
            assert user.wait_for_more("a", 0)["modelled"]


def test_two_daemons_cannot_share_a_data_folder(user, start):
    with pytest.raises(InputError, match="another daemon is using"), start():
        pass
    assert user.states() == {}


def test_a_state_file_of_format_1_is_taken_up(start, data):
    (data / "campaigns/kept").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("format-1.json"), data / "campaigns/kept/campaign.json")
    with start() as user:
        assert (user.states(), user.status("kept")["note"]) == ({"kept": "paused"}, "Board 2")
        user.act("kept", "resume")
        done = user.rest("kept")
        assert (done["state"], done["n_traces"], done["live"]["orders"]) == ("done", 600, [1, 2])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "cannot read"),
        ("[]", "format None"),
        (json.dumps({"format": records.FORMAT + 1}), "Upgrade"),
        (json.dumps({"format": records.FORMAT}), "no valid 'number'"),
    ],
)
def test_a_bad_state_file_is_named_and_left_alone(start, data, text, words):
    path = data / "campaigns/bad/campaign.json"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    with start() as user:
        [warning] = user.get("api/campaigns").json()["warnings"]
        assert words in warning["message"] and str(path) in warning["message"]
        assert user.post("api/campaigns", json={"name": "bad"}).status_code == 400
    assert path.read_text() == text
