"""Whole campaigns on each kind of scope with each kind of target, and what the config refuses."""

import sys

import pytest
from pydantic import ValidationError

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.acquisition.drivers import opening
from leakgauge.acquisition.drivers.config import ScopeConfig, TargetConfig
from leakgauge.errors import BenchError, InputError

from .modelled_program import Program

BOARD = {"driver": "chipwhisperer", "address": "usb"}
PICOSCOPE = {"driver": "picoscope", "address": "usb", "series": "ps5000a", "samples": 200}
PICOSCOPE |= {"sample_rate": 1e8, "range_volts": 0.1, "trigger_source": "EX"}
TCP = {"address": "127.0.0.1:1"}
# Each scope and each link is in one of these. The other pairs are slow tests.
QUICK = {"lecroy": "simpleserial", "picoscope": "tcp", "Lite": "tcp", "Husky": "chipwhisperer"}
PAIRS = [
    pytest.param(recorder, link, marks=() if link == quick else pytest.mark.slow)
    for recorder, quick in QUICK.items()
    for link in ("tcp", "simpleserial", "chipwhisperer")
]


@pytest.mark.parametrize(("recorder", "link"), PAIRS)
def test_any_scope_works_with_any_target_and_missed_triggers_shift_no_label(
    request, recorder, link, tcp_target, serial_url, folder, load, labels_match
):
    fixture, device = request.getfixturevalue, None
    if recorder == "lecroy":
        scope, trigger = fixture("virtual_lecroy")
    elif recorder == "picoscope":
        scope, device = PICOSCOPE, fixture("plug_picoscope")("ps5000a")
    else:
        scope, device = BOARD | {"samples": 200}, fixture("plug_chipwhisperer")(recorder)
    trigger = device.trigger if device else trigger
    if link == "tcp":
        target = tcp_target(trigger)
    elif link == "simpleserial":
        target = {"driver": link, "version": "1.1", "port": serial_url(Program("1.1", trigger))}
    else:
        target = BOARD
        if scope.get("driver") != link:
            fixture("plug_chipwhisperer")("Lite").program.trigger = trigger

    def miss_two(_):
        if device:
            device.miss = {device.n_triggers + 3, device.n_triggers + 20}

    campaign = {"traces": 30, "batch": 10, "seed": 1, "retry_timeout": 0}
    config = CaptureConfig(scope=scope, target=target, campaign=campaign)
    result = capture(config, folder, on_trial=miss_two)

    stored = load(folder)
    assert len(stored.traces) == 30 and labels_match(stored)
    assert result.retries >= (2 if device else 0)
    if recorder in ("Lite", "Husky"):
        assert device.resets == (device.connections if link == "chipwhisperer" else 0)


def test_a_campaign_outlasts_a_pulled_cable_and_flashes_once(
    plug_chipwhisperer, tmp_path, folder, load, labels_match, monkeypatch
):
    def silent_at_first(*arguments):
        monkeypatch.setattr(opening, "SimpleSerialTarget", speak)
        raise BenchError("no answer.")

    speak, outages = opening.SimpleSerialTarget, []
    monkeypatch.setattr(opening, "SimpleSerialTarget", silent_at_first)
    device = plug_chipwhisperer("Husky")
    (tmp_path / "aes.hex").write_text(":020000040800F2\n:0400000001020304F2\n:00000001FF\n")
    pulls = []
    record, read = device.program.trigger, device.controlRead

    def pull_the_cable(block, key):
        record(block, key)
        device.plugged = device.n_triggers not in pulls

    def fail_once(*arguments, **keys):
        try:
            return read(*arguments, **keys)
        finally:
            device.plugged = True

    device.program.trigger, device.controlRead = pull_the_cable, fail_once
    target = BOARD | {"firmware": str(tmp_path / "aes.hex"), "programmer": "stm32f"}
    campaign = {"traces": 80, "batch": 10}
    config = CaptureConfig(scope=BOARD | {"samples": 200}, target=target, campaign=campaign)
    capture(
        config,
        folder,
        on_trial=lambda _: pulls.append(device.n_triggers + 35),
        on_outage=outages.append,
    )
    assert outages == ["no answer.", None]
    stored = load(folder)
    assert len(stored.traces) == 80 and labels_match(stored)
    assert device.connections > 1 and device.erasures == 1


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        (ScopeConfig, {"gain_db": 20}, "'lecroy' cannot apply scope.gain_db"),
        (ScopeConfig, BOARD | {"volts_per_division": 1}, "cannot apply scope.volts_per_division"),
        (ScopeConfig, BOARD | {"channel": 2}, "cannot apply scope.channel"),
        (ScopeConfig, PICOSCOPE | {"trigger_delay": 0}, "cannot apply scope.trigger_delay"),
        (ScopeConfig, {"options": {"a": 1}}, "cannot apply scope.options"),
        (ScopeConfig, {"trigger_source": "TIO4"}, "no trigger input TIO4"),
        (ScopeConfig, BOARD | {"trigger_source": "C2"}, "no trigger input C2"),
        (ScopeConfig, PICOSCOPE | {"presamples": 200}, "part of scope.samples"),
        (ScopeConfig, PICOSCOPE | {"presamples": 2, "skip_samples": 2}, "Remove one"),
        (ScopeConfig, {"driver": "pico"}, "choose from lecroy, .*picoscope"),
        (TargetConfig, {"baud": 9600}, "'tcp' cannot apply target.baud"),
        (TargetConfig, {"driver": "simpleserial", "address": "COM3"}, "takes .*port"),
        (TargetConfig, BOARD | {"firmware": "aes.hex"}, "Give both"),
        (TargetConfig, {"driver": "simpleserial", "port": "spy://COM3?file=log"}, "socket://"),
        (TargetConfig, {"driver": "simpleserial", "port": "socket://127.0.0.1"}, "host:port"),
    ],
)
def test_a_key_that_would_be_ignored_or_misread_is_refused(kind, keys, words):
    with pytest.raises(ValidationError, match=words):
        kind(**keys)


def test_a_saved_config_loads_again():
    config = CaptureConfig(scope=PICOSCOPE, target={"driver": "simpleserial", "version": 1.1})
    assert CaptureConfig(**config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("scope", "target", "words"),
    [
        ({"address": "127.0.0.1"}, TCP | {"clock": 1e6}, "target.clock is applied by a Chip"),
        ({"address": "ASRL1::INSTR"}, TCP, "LAN port"),
        (BOARD, TCP, r'pip install "leakgauge\[chipwhisperer\]"'),
        (PICOSCOPE, TCP, r'pip install "leakgauge\[picoscope\]"'),
    ],
)
def test_a_bench_that_cannot_work_is_refused_unopened(connect, monkeypatch, scope, target, words):
    for module in ("chipwhisperer", "picosdk", "picosdk.ps5000a"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=words):
        connect(scope, target)


@pytest.mark.parametrize(("name", "key"), [("chipwhisperer", "address"), ("picoscope", "port")])
def test_packaged_configs_say_what_to_fill_in(leakgauge, name, key):
    leakgauge("capture", name, "-o", "run").refused("scope.address", f"target.{key}", "'usb'")


def test_the_packaged_configs_run_once_filled_in(
    leakgauge, undrawn, plug_chipwhisperer, plug_picoscope, serial_url
):
    plug_chipwhisperer("Lite")
    port = serial_url(Program("2.1", plug_picoscope("ps5000a").trigger))
    places = {"chipwhisperer": "target.address=usb", "picoscope": f"target.port={port}"}
    for name, place in places.items():
        keys = ("scope.address=usb", place, "campaign.traces=12")
        flags = [word for key in keys for word in ("--set", key)]
        assert leakgauge("capture", name, "-o", name, "--json", *flags).json["n_traces"] == 12
