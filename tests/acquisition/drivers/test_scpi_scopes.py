"""The Keysight and Tektronix drivers, through pyvisa-py, against modelled scopes."""

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, capture, check_bench
from leakgauge.acquisition.drivers import visa
from leakgauge.acquisition.drivers.keysight import INFINIIUM_MODELS
from leakgauge.acquisition.instruments import LinkError
from leakgauge.errors import BenchError, InputError

from .modelled_program import request, take, waveforms
from .modelled_scpi import FAMILIES, SCPI_SCOPES, VOLTS

each_family = pytest.mark.parametrize("kind", FAMILIES)


@pytest.fixture
def blocks(rng):
    return rng.integers(0, 256, (5, 16), np.uint8)


@pytest.fixture
def start(plug_scpi, tcp_target, connect):
    def make(kind, habits=None, **keys):
        config, device = plug_scpi(kind, **habits or {})
        return device, *connect(config | keys, tcp_target(device.trigger))

    return make


@pytest.mark.parametrize(
    ("kind", "traces"),
    [
        ("InfiniiVision", 300),
        *(pytest.param(kind, 3000, marks=pytest.mark.slow) for kind in SCPI_SCOPES),
    ],
)
def test_one_missed_trigger_in_a_hundred_mislabels_no_trace(
    plug_scpi, tcp_target, rng, folder, load, labels_match, kind, traces
):
    scope, device = plug_scpi(kind, miss=lambda: rng.random() < 0.01)
    campaign = {"traces": traces, "batch": 50, "seed": 1, "kind": "random"}
    target = tcp_target(device.trigger)
    config = CaptureConfig(scope=scope | {"timeout": 0.5}, target=target, campaign=campaign)
    result = capture(config, folder)
    stored = load(folder)
    assert len(stored.traces) == traces and labels_match(stored)
    assert device.n_missed and result.retries_by_cause["missed_trigger"]
    assert stored.provenance["time_stamps_checked"]


@pytest.mark.slow
@each_family
def test_a_campaign_outlasts_a_scope_that_restarts(
    plug_scpi, tcp_target, folder, load, labels_match, kind
):
    scope, device = plug_scpi(kind)

    def restart(reply):
        device.spoil = lambda reply: reply
        device.power_on()
        raise ConnectionError

    campaign, target = {"traces": 60, "batch": 20, "seed": 1}, tcp_target(device.trigger)
    scope |= {"timeout": 0.5, "volts_per_division": 0.04}
    config = CaptureConfig(scope=scope, target=target, campaign=campaign)
    result = capture(config, folder, on_trial=lambda _: setattr(device, "spoil", restart))
    assert result.retries_by_cause["connection"] == 1 and labels_match(load(folder))


@pytest.mark.parametrize("kind", SCPI_SCOPES)
@pytest.mark.parametrize("bits", [8, 16])
def test_samples_come_in_volts_with_their_times(start, blocks, monkeypatch, kind, bits):
    monkeypatch.setattr(visa, "PIECE_BYTES", 500)
    device, scope, target = start(kind, bits=bits, channel=3, volts_per_division=0.03, offset=0.02)
    scope.set_up()
    for count in (1, 5):
        segments = take(scope, target, blocks[: scope.set_segments(count)])
        error = segments.scale.volts(segments.samples) - VOLTS * waveforms(blocks[:count])
        assert np.abs(error).max() < 0.3 / 2**bits
    assert (segments.samples.dtype, segments.scale.sample_interval) == (f"int{bits}", 1e-9)
    assert segments.trigger_times == pytest.approx(device.memory[1], abs=2e-12)


@each_family
@pytest.mark.parametrize("bits", [8, 16])
def test_clipped_samples_reach_the_limits(start, blocks, kind, bits):
    _, scope, target = start(kind, bits=bits, volts_per_division=0.005)
    scope.set_up()
    segments = take(scope, target, blocks[:1])
    clipped = (segments.samples <= segments.limits[0]) | (segments.samples >= segments.limits[1])
    assert np.array_equal(np.flatnonzero(clipped), np.arange(40, 168))


@each_family
@pytest.mark.parametrize(("coupling", "source"), [("D50", "EX"), ("D1M", "C2"), ("A1M", "C2")])
def test_settings_are_read_back_and_what_is_left_out_is_kept(
    plug_scpi, tcp_target, connect, kind, coupling, source
):
    asked = {"volts_per_division": 0.035, "offset": -0.105, "coupling": coupling}
    asked |= {"seconds_per_division": 1e-6, "trigger_delay": -4.5e-6, "trigger_source": source}
    asked |= {"trigger_level": 0.7, "trigger_slope": "falling"}
    scope_config, device = plug_scpi(kind)
    target_config = tcp_target(device.trigger)
    applied = connect(scope_config | asked, target_config)[0].set_up()
    assert {key: applied[key] for key in asked} == asked
    # The middle of the screen is after the trigger.
    assert device["HORizontal:DELay:TIMe" if kind == "MSO" else "TIMebase:POSition"] == 4.5e-6
    assert connect(scope_config, target_config)[0].set_up() == applied


def test_a_trigger_placed_on_the_screen_is_reported_as_a_delay(start):
    device, scope, _ = start("MSO")
    assert scope.set_up()["trigger_delay"] == pytest.approx(-80e-9)
    device.values["HORizontal:DELay:MODe"] = "ON"  # Which overrides the position.
    assert scope.set_up()["trigger_delay"] == -1e-6


def test_a_sample_rate_leaves_the_time_base_as_it_was(start):
    applied = start("MSO", sample_rate=5e9)[1].set_up()
    assert (applied["sample_rate"], applied["seconds_per_division"]) == (5e9, 20e-9)


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        *((kind, {"channel": 7}, "113.*scope.channel") for kind in FAMILIES),
        *((kind, {"trigger_source": "C8"}, "224.*scope.trigger_source") for kind in FAMILIES),
        ("InfiniiVision", {"sample_rate": 1e9}, "113.*scope.sample_rate"),
        ("MSO", {"trigger_level": 1.0}, "RUN.*scope.trigger_source"),
        ("MSO", {"driver": "keysight"}, "TEKTRONIX.*scope.driver"),
    ],
)
def test_a_refusal_names_the_key_behind_it(start, kind, keys, words):
    with pytest.raises(BenchError, match=words):
        start(kind, **keys)[1].set_up()


@pytest.mark.parametrize(
    ("kind", "habits", "granted"),
    [
        ("InfiniiVision", {}, 250),
        ("InfiniiVision", {"lacks": "ACQuire:SEGMented"}, 1),
        ("Infiniium", {"most_segments": 300}, 250),
        ("MSO", {"most_segments": 300}, 300),
    ],
)
def test_a_batch_is_lowered_to_what_the_scope_takes(start, kind, habits, granted):
    device, scope, _ = start(kind, habits)
    scope.set_up()
    assert scope.set_segments(2000) == device.capacity == granted


@each_family
@pytest.mark.parametrize(("count", "sent"), [(1, 0), (5, 0), (5, 3)])
def test_a_scope_stopped_by_hand_does_not_pass_off_older_segments(start, blocks, kind, count, sent):
    device, scope, target = start(kind)
    scope.set_up()
    take(scope, target, blocks[: scope.set_segments(count)])
    scope.arm()
    if sent:
        target.encrypt(request(blocks[:sent]))
    device.stop()
    with pytest.raises(BenchError, match=f"{sent} of its {count}"):
        scope.read()


@pytest.mark.parametrize("kind", ["Infiniium", "Infiniium streaming", "MSO, a block a frame"])
@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-1], lambda data: data + b"\n", lambda data: b"?" + data[1:]],
    ids=["short", "long", "no block"],
)
def test_a_damaged_waveform_is_a_failure_of_the_link(start, blocks, kind, spoil):
    _, scope, target = start(kind, {"spoil": spoil})
    scope.set_up()
    with pytest.raises(LinkError, match="5 x 200"):
        take(scope, target, blocks[: scope.set_segments(5)])


@each_family
def test_a_trigger_level_in_the_noise_is_not_taken_for_slow_arming(plug_scpi, tcp_target, kind):
    scope, device = plug_scpi(kind, is_noisy=True)
    config = CaptureConfig(scope=scope | {"timeout": 1}, target=tcp_target(device.trigger))
    assert check_bench(config).failed.cause == "stray_trigger"


def test_a_scope_that_never_gets_ready_is_a_bench_failure(start):
    _, scope, _ = start("MSO", {"arming_seconds": 99}, timeout=0.2)
    scope.set_up()
    with pytest.raises(BenchError, match="not ready"):
        scope.arm()


def test_keysight_families_are_told_by_the_model():
    infiniium = [
        "DSOS254A",
        "MSO9404A",
        "DSO91304A",
        "DSOX92004A",
        "DSAZ634A",
        "MXR058A",
        "EXR104A",
    ]
    others = ["DSO-X 3024T", "MSO-X 4154A", "DSOX1204G", "EDUX1052A", "MSO7104B", "HD304MSO"]
    found = [
        name for name in infiniium + others if INFINIIUM_MODELS.search(f"KEYSIGHT,{name},MY9,1")
    ]
    assert found == infiniium


@pytest.mark.parametrize("address", ["127.0.0.1:5025", "TCPIP::127.0.0.1::5025::SOCKET"])
def test_a_raw_socket_is_refused_unopened(connect, address):
    with pytest.raises(InputError, match="scope.address"):
        connect({"driver": "keysight", "address": address}, {"address": "127.0.0.1:1"})


@pytest.mark.parametrize("kind", ["InfiniiVision", "MSO"])
def test_the_packaged_configs_run_once_filled_in(leakgauge, undrawn, plug_scpi, tcp_target, kind):
    scope, device = plug_scpi(kind)
    leakgauge("capture", scope["driver"], "-o", "empty").refused("scope.address")
    places = {"scope": scope, "target": tcp_target(device.trigger)}
    flags = [f"--set={name}.address={keys['address']}" for name, keys in places.items()]
    words = ("capture", scope["driver"], "-o", "run", "--json", "--set=campaign.traces=12")
    assert leakgauge(*words, *flags).json["n_traces"] == 12
