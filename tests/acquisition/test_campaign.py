import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, batches, capture
from leakgauge.acquisition.drivers.lecroy import LeCroy
from leakgauge.acquisition.inputs import Inputs
from leakgauge.acquisition.virtual import scope as virtual_scope
from leakgauge.acquisition.virtual import target as virtual_target
from leakgauge.errors import InputError
from leakgauge.traces.progress import show_progress
from leakgauge.traces.traceset import Scale


@pytest.fixture
def acquisitions(monkeypatch):
    """Collect the shape of each acquisition that the driver reads."""
    shapes, read = [], LeCroy.read

    def spy(self):
        segments = read(self)
        shapes.append(segments.samples.shape)
        return segments

    monkeypatch.setattr(LeCroy, "read", spy)
    return shapes


@pytest.mark.parametrize(("traces", "batch"), [(1, 50), (3, 1), (101, 50), (97, 7), (5000, 5000)])
def test_every_trace_is_stored_with_its_own_input(quiet, folder, load, labels_match, traces, batch):
    config = quiet(campaign={"traces": traces, "batch": batch})
    result, stored = capture(config, folder), load(folder)
    assert (result.n_traces, result.warnings) == (traces, ())
    assert stored.traces.shape == (traces, 200)
    assert labels_match(stored)
    key, fixed = bytes.fromhex(config.campaign.key), bytes.fromhex(config.campaign.fixed_plaintext)
    for name, expected in Inputs(5, key, fixed).columns(0, traces).items():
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
        "retries": 0,
        "seed": 5,
        "folder": str(folder),
        "modelled": True,
    }
    assert stored.n_files == 4
    assert (stored.sample_interval, stored.gain) == pytest.approx((1e-9, 0.05 / 32))
    assert (stored.provenance["masks"], stored.provenance["processing"]) == ("on", [])
    assert stored.provenance["instrument"]["identity"].startswith("LECROY,VIRTUAL")
    assert stored.provenance["instrument"]["volts_per_division"] == 0.05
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


def test_batches_are_equal_and_bounded_in_bytes(quiet, folder, monkeypatch, acquisitions):
    monkeypatch.setattr(batches, "BATCH_BYTES", 60_000)
    capture(quiet(scope={"seconds_per_division": 100e-9, "bits": 16}), folder)
    assert acquisitions == [(1, 1000)] + [(29, 1000)] * 7


def test_batches_fit_the_scope_and_requests_fit_the_target(
    quiet, folder, monkeypatch, acquisitions, load, labels_match
):
    monkeypatch.setattr(virtual_scope, "MOST_SEGMENTS", 20)
    monkeypatch.setattr(virtual_target, "MAX_INPUTS", 6)
    capture(quiet(), folder)
    assert acquisitions[1:] == [(20, 200)] * 10
    assert labels_match(load(folder))


def test_memory_does_not_grow_with_the_number_of_traces(quiet, tmp_path):
    def peak(traces):
        tracemalloc.start()
        try:
            capture(quiet(campaign={"traces": traces, "batch": 500}), tmp_path / str(traces))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    capture(quiet(), tmp_path / "imports")
    assert peak(15_000) < 1.3 * peak(1500)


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
    (warning,) = capture(quiet(scope=scope), folder).warnings
    assert warning.code == code
    assert words in warning.message


@pytest.mark.parametrize(
    ("call", "change", "code"),
    [
        (0, {"scale": Scale(0.5e-9)}, "sample_rate_lowered"),
        (1, {"converter_bits": 12}, "bits_dropped"),
    ],
)
def test_lost_resolution_gives_a_warning(quiet, folder, fault, call, change, code):
    fault(LeCroy, "read", call, lambda read, self: replace(read(self), **change))
    assert [warning.code for warning in capture(quiet(), folder).warnings] == [code]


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
