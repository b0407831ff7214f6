import threading

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.acquisition.capture import acquirer
from leakgauge.acquisition.drivers.lecroy import LeCroyScope
from leakgauge.acquisition.virtual.digitiser import FrontPanel
from leakgauge.acquisition.virtual.scope import VirtualScope
from leakgauge.acquisition.virtual.target import VirtualTarget
from leakgauge.errors import BenchError, InputError
from leakgauge.traces import open_traces
from leakgauge.traces.store import CampaignWriter

DEADLINE = 60  # Only a failing test waits this long.


def until(count):
    return lambda progress: progress.stored < count


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def hang_up(*_):
    raise ConnectionError


@pytest.mark.parametrize("campaign", [{}, {"kind": "fixed-vs-random-key", "repeats": 3}])
def test_a_campaign_stopped_and_resumed_twice_has_every_trace(quiet, tmp_path, load, campaign):
    config = quiet(campaign=campaign, virtual={"missed_trigger": 0.01})
    capture(config, tmp_path / "whole")
    results = [
        capture(config, tmp_path / "parts", resume=True, watch=until(count))
        for count in (80, 140, 999)
    ]
    assert [result.complete for result in results] == [False, False, True]
    assert 0 < results[0].retries <= results[1].retries <= results[2].retries
    whole, parts = load(tmp_path / "whole"), load(tmp_path / "parts")
    for name in ("traces", "group", "plaintext", "ciphertext", "key"):
        assert np.array_equal(getattr(parts, name), getattr(whole, name))
    warned = [[each.code for each in open_traces(path).warnings] for path in tmp_path.iterdir()]
    assert warned[0] == warned[1]
    again = capture(config, tmp_path / "parts", resume=True)
    assert again.to_json() == results[2].to_json()


def test_a_resumed_campaign_still_warns_of_its_earlier_traces(quiet, folder, fault, codes, load):
    fault(VirtualScope, "trigger", 0, lambda fire, scope, signal: fire(scope, 99 * signal))
    for stop_at in (50, 200, 200):
        assert codes(capture(quiet(), folder, resume=True, watch=until(stop_at))) == ["clipped"]
    assert [each["code"] for each in load(folder).provenance["warnings"]] == ["clipped"]


def test_resume_takes_the_recorded_seed_grows_and_repeats_no_masks_or_noise(folder, load):
    def config(traces, **scope):
        return CaptureConfig(campaign={"traces": traces}, virtual={}, scope=scope)

    seeds = {capture(config(100 * n, timeout=10 + n), folder, resume=True).seed for n in (1, 2, 3)}
    stored = load(folder)
    assert (len(seeds), len(stored.traces)) == (1, 300)
    assert len(np.unique(stored.traces[:, :40], axis=0)) == 300


def test_resumed_masks_are_new_where_there_is_no_noise_to_hide_them(quiet, folder, load):
    for traces in (100, 200, 300):
        capture(quiet(campaign={"traces": traces}, virtual={"shares": 2}), folder, resume=True)
    assert len(np.unique(load(folder).traces, axis=0)) == 300


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"campaign": {"seed": 6}}, "campaign.seed is 6, but .* with it 5"),
        ({"campaign": {"kind": "random"}}, "campaign.kind is 'random'"),
        ({"campaign": {"key": "00" * 16}}, "campaign.key is '0000"),
        ({"campaign": {"traces": 199}}, "campaign.traces is 199, but .* 200"),
        ({"scope": {"offset": 0.01}}, "scope.offset is 0.01, but .* with it left out"),
        ({"virtual": {"shares": 2}}, "virtual.shares is 2"),
    ],
)
def test_a_changed_config_is_refused_by_its_key(quiet, folder, change, message):
    capture(quiet(), folder, watch=until(50))
    before = contents(folder)
    with pytest.raises(InputError, match=message):
        capture(quiet(**change), folder, resume=True)
    assert contents(folder) == before


def test_a_resume_may_take_smaller_batches_and_seal_sooner(quiet, folder, load, labels_match):
    capture(quiet(), folder, watch=until(50))
    assert capture(
        quiet(campaign={"batch": 30}, store={"seal_seconds": 0}), folder, resume=True
    ).complete
    assert load(folder).n_files == 1 + 150 // 30 and labels_match(load(folder))


def test_a_setting_cannot_creep_from_resume_to_resume(quiet, folder, monkeypatch):
    set_up, read_out = LeCroyScope.set_up, {}
    monkeypatch.setattr(LeCroyScope, "set_up", lambda scope: set_up(scope) | read_out)
    for stop_at, level in ((50, 1.0), (100, 1.00008)):
        read_out["trigger_level"] = level
        capture(quiet(), folder, resume=True, watch=until(stop_at))
    assert len(open_traces(folder)) == 100
    read_out["trigger_level"] = 1.00016
    with pytest.raises(InputError, match="trigger_level"):
        capture(quiet(), folder, resume=True)


def test_other_ways_of_mixing_two_campaigns_are_refused(quiet, folder):
    capture(quiet(store={"seal_seconds": 0}), folder, watch=until(150))
    config = quiet(store={"seal_seconds": 0})
    with pytest.raises(InputError, match="holds a campaign, not a profiling set"):
        capture(config, folder, resume=True, profiling_traces=500)
    with pytest.raises(InputError, match=r"\[virtual\] is left out, but .* with it given"):
        capture(config.model_copy(update={"virtual": None}), folder, resume=True)
    with pytest.raises(InputError, match="--force replaces .* Give one"):
        capture(config, folder, resume=True, overwrite=True)
    middle = folder / "000001.h5"
    for damaged in (middle.read_bytes()[:-99], (folder / "000002.h5").read_bytes()):
        middle.write_bytes(damaged)
        with pytest.raises(InputError, match="000001.h5 is damaged, or is not the store"):
            capture(config, folder, resume=True)
    middle.unlink()
    with pytest.raises(InputError, match="000001.h5 is missing"):
        capture(config, folder, resume=True)


def test_a_virtual_capture_with_a_longer_screen_goes_on_only_at_that_length(
    quiet, folder, monkeypatch, labels_match, load
):
    with monkeypatch.context() as earlier:  # The screen once ended at the next coarse time base.
        coarse = FrontPanel.framing(500)
        earlier.setattr(FrontPanel, "framing", lambda _: coarse)
        capture(quiet(), folder, watch=until(50))
    with pytest.raises(InputError, match="seconds_per_division .* 5e-08"):
        capture(quiet(), folder, resume=True)
    scope = {"seconds_per_division": 5e-8, "trigger_delay": -25e-8}
    assert capture(quiet(scope=scope), folder, resume=True).complete
    assert open_traces(folder).n_samples == 500 and labels_match(load(folder))


def test_a_scope_whose_knobs_were_turned_is_refused_until_the_config_turns_them_back(
    bench, folder, load, labels_match
):
    def config(**scope):
        return CaptureConfig(
            campaign={"traces": 200, "batch": 50},
            scope={"address": bench.scope_address, **scope},
            target={"address": bench.target_address},
        )

    capture(config(), folder, watch=until(50))
    capture(config(trigger_delay=-90e-9), folder.parent / "meanwhile")
    with pytest.raises(InputError, match="now has trigger_delay -9e-08, but .* with -1e-07"):
        capture(config(), folder, resume=True)
    assert capture(config(trigger_delay=-100e-9), folder, resume=True).complete
    assert labels_match(load(folder))


def test_a_resumed_campaign_waits_for_a_bench_that_is_starting_up(quiet, folder, monkeypatch):
    capture(quiet(), folder, watch=until(50))
    refusals = iter(range(3))

    def set_up(scope, original=LeCroyScope.set_up):
        if next(refusals, None) is not None:
            raise BenchError("not yet.")
        return original(scope)

    monkeypatch.setattr(LeCroyScope, "set_up", set_up)
    assert capture(quiet(), folder, resume=True).complete


@pytest.mark.parametrize("second", [{}, {"resume": True}, {"overwrite": True}])
def test_two_writers_cannot_share_a_folder(quiet, folder, load, second):
    def intrude(_):
        with pytest.raises(InputError, match="another capture is writing to"):
            capture(quiet(), folder, **second)

    assert capture(quiet(), folder, watch=intrude).complete
    assert len(load(folder).traces) == 200


def test_the_watcher_sees_exactly_what_is_stored_from_another_thread(quiet, folder, load):
    seen, threads = [], set()

    def watch(progress):
        seen.append(progress)
        threads.add(threading.current_thread())
        return progress.stored < 150

    result = capture(quiet(campaign={"traces": 1000}), folder, watch=watch)
    assert (result.n_traces, result.complete) == (150, False)
    assert [(each.stored, each.wanted) for each in seen] == [(50, 1000), (100, 1000), (150, 1000)]
    assert np.concatenate([each.batch.indices for each in seen]).tolist() == list(range(150))
    assert np.array_equal(np.vstack([each.batch.samples for each in seen]), load(folder).traces)
    assert threading.current_thread() not in threads


def test_transfer_storage_and_the_watcher_all_run_at_the_same_moment(quiet, folder, fault):
    meeting = threading.Barrier(3, timeout=DEADLINE)

    def meet(method, *arguments):
        meeting.wait()
        return method(*arguments)

    fault(CampaignWriter, "append", 0, meet)
    fault(LeCroyScope, "read", 1, meet)
    result = capture(quiet(), folder, watch=lambda seen: seen.stored > 50 or meeting.wait() < 3)
    assert result.complete and not meeting.broken


def test_a_watcher_that_fails_loses_no_trace(quiet, folder, load):
    with pytest.raises(ZeroDivisionError):
        capture(quiet(), folder, watch=lambda seen: 1 / (100 - seen.stored))
    assert len(load(folder).traces) == 100


def test_an_outage_seals_the_open_store_and_stop_ends_its_wait(quiet, folder, fault, monkeypatch):
    monkeypatch.setattr(acquirer, "FIRST_WAIT", 10 * DEADLINE)
    monkeypatch.setattr(acquirer, "LONGEST_WAIT", 10 * DEADLINE)
    fault(VirtualTarget, "encrypt", 2, hang_up, lasting=True)
    stop, sealed_first = threading.Event(), []

    def stop_once_sealed():
        for _ in range(20 * DEADLINE):
            if (folder / "000000.h5").exists() or stop.wait(0.05):
                break
        sealed_first.append((folder / "000000.h5").exists())
        stop.set()

    (stopper := threading.Thread(target=stop_once_sealed)).start()
    result = capture(quiet(store={"seal_seconds": 0.3}), folder, stop=stop)
    stopper.join()
    assert (result.n_traces, result.complete, sealed_first) == (50, False, [True])
