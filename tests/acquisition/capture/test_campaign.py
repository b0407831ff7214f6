import json
import threading
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.acquisition.capture import connection
from leakgauge.acquisition.capture.inputs import CampaignInputs
from leakgauge.acquisition.drivers.lecroy import LeCroyScope
from leakgauge.acquisition.virtual import scope as virtual_scope
from leakgauge.acquisition.virtual import target as virtual_target
from leakgauge.errors import InputError
from leakgauge.runtime.progress import show_progress
from leakgauge.traces.traceset import Scale


@pytest.fixture
def acquisitions(monkeypatch):
    """Collect the shape of each acquisition that the driver reads."""
    shapes, read = [], LeCroyScope.read

    def spy(self):
        segments = read(self)
        shapes.append(segments.samples.shape)
        return segments

    monkeypatch.setattr(LeCroyScope, "read", spy)
    return shapes


@pytest.mark.parametrize(("traces", "batch"), [(1, 50), (3, 1), (101, 50), (97, 7), (5000, 5000)])
def test_every_trace_is_stored_with_its_own_input(
    quiet, folder, load, labels_match, codes, traces, batch
):
    config = quiet(campaign={"traces": traces, "batch": batch})
    result, stored = capture(config, folder), load(folder)
    assert (result.n_traces, result.retries, codes(result)) == (traces, 0, [])
    assert stored.traces.shape == (traces, 200)
    assert labels_match(stored)
    key, fixed = bytes.fromhex(config.campaign.key), bytes.fromhex(config.campaign.fixed_plaintext)
    for name, expected in CampaignInputs(5, key, fixed).columns(0, traces).items():
        assert np.array_equal(getattr(stored, name), expected)


def test_the_fixed_group_is_the_tvla_vector_and_its_traces_are_equal(quiet, folder, load):
    capture(quiet(), folder)
    stored = load(folder)
    fixed = stored.group == 0
    ciphertexts = {row.tobytes().hex() for row in stored.ciphertext[fixed]}
    assert ciphertexts == {"8d9d32bc8889fb06f461bf6990f1c3c5"}
    assert len(np.unique(stored.traces[fixed], axis=0)) == 1
    assert len(np.unique(stored.traces[~fixed], axis=0)) == np.count_nonzero(~fixed)


def test_the_recorded_config_repeats_a_run_exactly_in_batches_of_any_size(tmp_path, load):
    result = capture(CaptureConfig(campaign={"traces": 300}, virtual={}), tmp_path / "a")
    first = load(tmp_path / "a")
    recorded = first.provenance["config"]
    assert recorded["campaign"]["seed"] == result.seed
    recorded["campaign"]["batch"] = 37
    capture(CaptureConfig(**recorded), tmp_path / "b")
    assert np.array_equal(load(tmp_path / "b").traces, first.traces)
    other = capture(CaptureConfig(campaign={"traces": 300}, virtual={}), tmp_path / "c")
    assert other.seed != result.seed


def test_the_virtual_seed_changes_the_traces_and_not_the_inputs(quiet, tmp_path, load):
    for seed in (1, 2):
        capture(quiet(virtual={"shares": 2, "seed": seed}), tmp_path / str(seed))
    one, two = load(tmp_path / "1"), load(tmp_path / "2")
    assert np.array_equal(one.plaintext, two.plaintext)
    assert not np.array_equal(one.traces, two.traces)


def test_the_store_and_the_result_say_what_was_measured_and_how(quiet, folder, load):
    with show_progress():
        result = capture(quiet(virtual={"shares": 3}, store={"seal_seconds": 0}), folder)
    stored = load(folder)
    assert json.loads(json.dumps(result.to_json())) == {
        "n_traces": 200,
        "complete": True,
        "retries": 0,
        "retries_by_cause": {},
        "retries_by_group": [0, 0],
        "seed": 5,
        "folder": str(folder),
        "modelled": True,
    }
    assert stored.n_files == 4
    assert (stored.sample_interval, stored.gain) == pytest.approx((1e-9, 0.05 / 32))
    assert (stored.provenance["masks"], stored.provenance["processing"]) == ("on", [])
    assert stored.provenance["instrument"]["identity"].startswith("LECROY,VIRTUAL")
    assert stored.provenance["instrument"]["volts_per_division"] == 0.05
    assert stored.provenance["output_checked"] and stored.provenance["time_stamps_checked"]
    target = stored.provenance["target"]
    assert (target["cipher"], target["shares"], target["modelled"]) == ("aes-128", 3, True)


def test_a_bench_named_by_its_addresses_is_known_as_modelled(bench, folder, load, labels_match):
    config = CaptureConfig(
        campaign={"traces": 60},
        scope={"address": bench.scope_address},
        target={"address": bench.target_address},
    )
    assert capture(config, folder).modelled
    assert labels_match(load(folder))


def test_a_profiling_set_has_no_masks_no_groups_and_no_repeats(quiet, folder, load, labels_match):
    assert capture(quiet(virtual={"shares": 4}), folder, profiling_traces=120).n_traces == 120
    stored = load(folder)
    assert stored.provenance["masks"] == "off"
    assert not hasattr(stored, "group")
    assert len(np.unique(stored.plaintext, axis=0)) == 120
    assert labels_match(stored)


def test_batches_are_bounded_in_bytes(quiet, folder, monkeypatch, acquisitions):
    monkeypatch.setattr(connection, "BATCH_BYTES", 60_000)
    capture(quiet(scope={"seconds_per_division": 100e-9, "bits": 16}), folder)
    assert acquisitions[-7:] == [(30, 1000)] * 6 + [(20, 1000)]
    assert max(acquisitions) == (30, 1000)


def test_batches_fit_the_scope_and_requests_fit_the_target(
    quiet, folder, monkeypatch, acquisitions, load, labels_match
):
    monkeypatch.setattr(virtual_scope, "MOST_SEGMENTS", 20)
    monkeypatch.setattr(virtual_target, "MAX_INPUTS", 6)
    capture(quiet(), folder)
    assert acquisitions[-10:] == [(20, 200)] * 10
    assert labels_match(load(folder))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_traces(quiet, tmp_path):
    def peak(traces):
        tracemalloc.start()
        try:
            capture(quiet(campaign={"traces": traces, "batch": 500}), tmp_path / str(traces))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    capture(quiet(), tmp_path / "imports")
    # Both fill a chunk of 4 MB. A smaller store is laid out again when it is sealed, in memory.
    assert peak(150_000) < 1.3 * peak(30_000)


def test_a_store_that_cannot_be_replaced_is_named(quiet, folder):
    (folder / "000000.h5").mkdir(parents=True)
    with pytest.raises(InputError, match=r"cannot replace .*000000.h5: .* Move it away"):
        capture(quiet(), folder, overwrite=True)


def test_an_occupied_folder_is_refused_before_the_bench_is_looked_at(quiet, folder, load):
    capture(quiet(store={"seal_seconds": 0}), folder)
    with pytest.raises(InputError, match="000000.h5 exists"):
        capture(CaptureConfig(), folder)
    assert len(load(folder).traces) == 200
    capture(quiet(campaign={"traces": 30}), folder, overwrite=True)
    assert len(load(folder).traces) == 30


@pytest.mark.parametrize(
    ("scope", "target", "message"),
    [
        ("", "", "no scope.address and no target.address"),
        ("127.0.0.1", " ", "has no target.address"),
        ("", "127.0.0.1:1", "has no scope.address\\."),
        ("127.0.0.1", "127.0.0.1", "target.address is '127.0.0.1'. Write it as host:port"),
        ("127.0.0.1", "127.0.0.1:70000", "host:port"),
        ("127.0.0.1:1861", "127.0.0.1:1", "scope.address is .* without a port"),
        ("TCPIP::127.0.0.1::1861::SOCKET", "127.0.0.1:1", "scope.address is"),
        ("WRONG::127.0.0.1", "127.0.0.1:1", "scope.address is"),
    ],
)
def test_a_missing_or_mistyped_address_is_named(folder, scope, target, message):
    with pytest.raises(InputError, match=message):
        capture(CaptureConfig(scope={"address": scope}, target={"address": target}), folder)
    assert not folder.parent.exists()


def test_an_empty_profiling_set_is_refused(quiet, folder):
    with pytest.raises(InputError, match="at least one trace"):
        capture(quiet(), folder, profiling_traces=0)


@pytest.mark.parametrize(
    ("scope", "code", "words"),
    [
        ({"volts_per_division": 0.02}, "clipped", "200 of 200 traces"),
        ({"offset": 0.1, "bits": 16}, "clipped", "200 of 200 traces"),
        ({"volts_per_division": 0.5}, "poor_range", "Lower scope.volts_per_division"),
        ({"channel": 3}, "flat_traces", "Every sample of every trace is 0"),
        ({"trigger_slope": "falling"}, "flat_traces", "scope.trigger_delay"),
        (
            {"seconds_per_division": 23e-9},
            "setting_adjusted",
            "2.3e-08, but the scope applied 2e-08",
        ),
        ({"sample_rate": 5e9}, "setting_adjusted", "5e+09, but the scope applied 1e+09"),
    ],
)
def test_a_set_up_that_could_mislead_gives_a_warning(quiet, folder, scope, code, words):
    trials = []
    _, warning = capture(quiet(scope=scope), folder, on_trial=trials.append).warnings
    assert [each.code for each in trials[0].warnings] == ["blind_bytes", code]
    assert warning.code == code
    assert words in warning.message


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda count: {"scale": Scale(1e-9 * min(count, 2))}, "sample_rate_lowered"),
        (lambda count: {"scale": Scale(1e-9 * (1 + count // 20))}, "batch_lowered"),
        (lambda _: {"converter_bits": 12}, "bits_dropped"),
    ],
)
def test_lost_resolution_gives_a_warning_and_one_sample_rate(
    quiet, folder, monkeypatch, codes, load, labels_match, change, code
):
    def read(self, original=LeCroyScope.read):
        segments = original(self)
        return replace(segments, **change(len(segments.samples)))

    monkeypatch.setattr(LeCroyScope, "read", read)
    result = capture(quiet(campaign={"traces": 201}), folder)
    assert (codes(result), result.retries, result.n_traces) == ([code], 0, 201)
    assert labels_match(load(folder))


def test_the_trial_is_shown_before_the_long_run_and_is_no_part_of_it(leakgauge, tmp_path):
    words = ["campaign.traces=300", "scope.volts_per_division=0.01"]
    outcome = leakgauge("capture", "demo", *(f"--set={word}" for word in words), "-o", "out")
    plot, _, warnings = outcome.err.partition("trial warning: ")
    assert plot.count("|") == 22 and "0.0397 V |" in plot and "#" in plot
    assert "need 74.7 kB" in plot
    assert "of 63 traces reach the edge" in warnings
    assert (tmp_path / "out" / "notes-trial.png").read_bytes().startswith(b"\x89PNG")
    info = leakgauge("info", "out", "--json").json
    assert (info["n_traces"], [each["code"] for each in info["warnings"]]) == (300, ["clipped"])


def test_a_campaign_too_large_for_the_disk_is_warned_of_before_it_starts(quiet, folder):
    trials, stop = [], threading.Event()
    config = quiet(campaign={"traces": 10**12})
    result = capture(
        config, folder, stop=stop, on_trial=lambda each: (trials.append(each), stop.set())
    )
    assert trials[0].needed_bytes == 10**12 * (200 + 1 + 3 * 16)
    assert trials[0].warnings[-1].code == "disk_space"
    assert (result.n_traces, result.complete, folder.parent.exists()) == (0, False, False)


@pytest.mark.parametrize("wanted", [False, True])
def test_every_request_says_whether_the_trigger_falls_after_the_first_round(
    wanted, quiet, folder, monkeypatch
):
    asked, encrypt = set(), virtual_target.VirtualTarget.encrypt

    def spy(self, request):
        asked.add(request.first_round)
        return encrypt(self, request)

    monkeypatch.setattr(virtual_target.VirtualTarget, "encrypt", spy)
    capture(quiet(campaign={"first_round_only": wanted}), folder)
    assert asked == {wanted}


@pytest.mark.parametrize("seal_bytes", [20_000, 40_000])
def test_only_a_campaign_of_many_stores_is_kept_out_of_the_systems_cache(
    quiet, folder, load, labels_match, monkeypatch, seal_bytes
):
    advice = []
    monkeypatch.setattr("leakgauge.traces.store.SEAL_BYTES", seal_bytes)
    monkeypatch.setattr("os.posix_fadvise", lambda *words: advice.append(words), raising=False)
    monkeypatch.setattr("os.POSIX_FADV_DONTNEED", 4, raising=False)
    capture(quiet(), folder)  # 40,000 bytes.
    assert bool(advice) == (seal_bytes < 40_000) and labels_match(load(folder))
