"""A modelled fault at each step of the bench check, and the file that it saves."""

import json
import re
import socket
import time

import numpy as np
import pytest
from scipy import stats

from leakgauge.acquisition import CaptureConfig, Segments, check_bench, transcript
from leakgauge.acquisition.capture import check_steps, positive_control
from leakgauge.acquisition.capture.inputs import CampaignInputs
from leakgauge.acquisition.capture.trial import is_only_noise
from leakgauge.acquisition.config import TVLA_KEY
from leakgauge.traces import Scale

from . import modelled_picoscope, modelled_program
from .modelled_program import Program, encrypt
from .modelled_scpi import FAMILIES

BOARD = {"driver": "chipwhisperer", "address": "usb"}
PICOSCOPE = {"driver": "picoscope", "address": "usb", "series": "ps5000a", "samples": 200}
PICOSCOPE |= {"sample_rate": 156.25e6, "range_volts": 0.1, "trigger_source": "EX"}
SECRET = "5ec2e75ec2e7a1b2c3d4e5f60718293a"


@pytest.fixture(autouse=True)
def short_waits(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(check_steps, "IDLE_SECONDS", 0.01)
        monkeypatch.setattr(check_steps, "PATIENCE_SECONDS", 0.5)
        monkeypatch.setattr(positive_control, "MOST_TRACES", 128)


@pytest.fixture
def picoscope_bench(plug_picoscope, tcp_target):
    """Return a PicoScope, and a function that checks it together with a sound target."""
    device = plug_picoscope("ps5000a")
    target = tcp_target(lambda block, key: device.trigger(block, key))
    return device, lambda **keys: check_bench(CaptureConfig(scope=PICOSCOPE | keys, target=target))


def fault_of(result):
    """Name the step and the cause, once it is clear that all before passed and none after ran."""
    statuses = " ".join(step.status for step in result.steps)
    assert re.fullmatch("(ok )*failed( skipped)*", statuses), result.steps
    return result.failed.name, result.failed.cause


def codes_of(result):
    return [notice.code for notice in result.warnings]


def closed_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def test_a_sound_bench_passes_with_a_line_a_step(leakgauge, tmp_path):
    outcome = leakgauge("check", "demo")
    lines = [line.split()[:2] for line in outcome.out.splitlines()]
    assert (outcome.status, lines[:9]) == (0, [[name, "ok"] for name in check_steps.STEPS])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("setting", "step", "cause"),
    [
        ("scope.trigger_source=C3", "trigger", "missed_trigger"),
        ("virtual.wrong_ciphertext=0.5", "ciphertext", "unsteady_output"),
        ("virtual.extra_trigger=1", "batches", "extra_trigger"),
        ("scope.volts_per_division=0.005", "clipping", "clipped"),
        ("scope.channel=3", "signal", "flat_traces"),
    ],
)
def test_a_fault_of_the_bench_has_status_3_and_its_step_in_the_json(
    leakgauge, setting, step, cause
):
    outcome = leakgauge("check", "demo", "--set", setting, "--json")
    found = json.loads(outcome.out)
    assert (outcome.status, found["passed"], found["failed"]) == (3, False, step)
    assert [each["cause"] for each in found["steps"] if each["status"] == "failed"] == [cause]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_scpi_scope_passes_until_its_trigger_is_unwired(plug_scpi, tcp_target, family):
    scope, device = plug_scpi(family)
    assert check_bench(CaptureConfig(scope=scope, target=tcp_target(device.trigger))).failed is None
    unwired = CaptureConfig(scope=scope | {"timeout": 1}, target=tcp_target(lambda *_: None))
    assert fault_of(check_bench(unwired)) == ("trigger", "missed_trigger")


def test_a_fault_of_the_config_has_status_2(leakgauge):
    outcome = leakgauge("check", "lecroy", "--json")
    assert (outcome.status, json.loads(outcome.out)["steps"][0]["cause"]) == (2, "config")


def test_a_target_that_does_not_listen_fails_to_connect(bench):
    target = {"address": closed_address()}
    result = check_bench(CaptureConfig(scope={"address": bench.scope_address}, target=target))
    assert (
        fault_of(result) == ("connect", "no_answer") and target["address"] in result.failed.message
    )


def test_a_scope_that_is_not_plugged_in_fails_to_connect(picoscope_bench):
    device, run = picoscope_bench
    device.plugged = False
    assert fault_of(run()) == ("connect", "no_answer")


def test_a_wrong_baud_rate_fails_to_connect_and_the_right_one_is_named(plug_chipwhisperer):
    plug_chipwhisperer("Lite")
    result = check_bench(CaptureConfig(scope=BOARD, target=BOARD | {"baud": 9600, "timeout": 0.02}))
    assert fault_of(result) == ("connect", "no_answer")
    assert "target.baud = 230400" in result.failed.message


def test_a_refused_setting_is_named(picoscope_bench):
    result = picoscope_bench[1](range_volts=50)
    assert (
        fault_of(result) == ("settings", "config") and "scope.range_volts" in result.failed.message
    )


def test_a_setting_that_a_lecroy_refuses_is_no_fault_of_the_link(quiet):
    assert fault_of(check_bench(quiet(scope={"channel": 8}))) == ("settings", "refused_setting")


def test_a_scope_that_does_not_arm_fails_there(picoscope_bench):
    device, run = picoscope_bench
    device.failing = {"RunBlock": "POWER_SUPPLY_UNDERVOLTAGE"}
    assert fault_of(run()) == ("arm", "not_armed")


def test_a_trigger_without_the_target_is_noticed(picoscope_bench):
    device, run = picoscope_bench
    start = device.RunBlock
    device.RunBlock = lambda call: start(call) or device.trigger(bytes(16), bytes(16))
    assert fault_of(run()) == ("arm", "stray_trigger")


def test_a_trigger_that_is_missed_now_and_then_is_a_warning(picoscope_bench):
    device, run = picoscope_bench
    device.miss = {30}
    result = run()
    assert result.failed is None and codes_of(result) == ["trial_retries"]


def test_a_scope_that_repeats_one_trace_fails(picoscope_bench, monkeypatch):
    old = modelled_program.waveform(bytes(16), bytes(16))
    monkeypatch.setattr(modelled_picoscope, "waveform", lambda *_: old)
    assert fault_of(picoscope_bench[1]()) == ("signal", "equal_traces")


@pytest.mark.parametrize("ripple", [0, 0.3], ids=["only noise", "beside the cipher"])
def test_traces_that_do_not_show_the_inputs_fail(picoscope_bench, monkeypatch, rng, ripple):
    clock = ripple * np.sin(np.arange(200))
    monkeypatch.setattr(modelled_picoscope, "waveform", lambda *_: rng.normal(clock, 0.1))
    assert fault_of(picoscope_bench[1]()) == ("leak", "no_leak")


def test_a_scope_that_is_always_one_trace_behind_fails(picoscope_bench, monkeypatch):
    seen = [modelled_program.waveform(bytes(16), bytes(16))]

    def the_one_before(*given):
        seen.append(modelled_program.waveform(*given))
        return seen[-2]

    monkeypatch.setattr(modelled_picoscope, "waveform", the_one_before)
    assert fault_of(picoscope_bench[1]()) == ("leak", "no_leak")


def test_masks_that_stay_on_leave_a_warning_and_then_only_noise_fails(
    plug_picoscope, serial_url, monkeypatch, rng
):
    port = serial_url(Program("1.1", plug_picoscope("ps5000a").trigger))
    target = {"driver": "simpleserial", "version": "1.1", "port": port, "shares": 2, "timeout": 9}
    config = CaptureConfig(scope=PICOSCOPE, target=target)
    result = check_bench(config)
    assert result.failed is None and "leak_unchecked" in codes_of(result)
    assert [step.name for step in result.steps if step.status == "skipped"] == ["leak"]
    assert fault_of(check_bench(config, profiling=True)) == ("ciphertext", "wrong_program")
    monkeypatch.setattr(modelled_picoscope, "waveform", lambda *_: rng.normal(0, 0.1, 200))
    assert fault_of(check_bench(config)) == ("signal", "only_noise")


def test_a_profile_section_needs_a_target_that_turns_its_masks_off(
    leakgauge, plug_scpi, tcp_target
):
    scope, device = plug_scpi("MSO")
    keys = [f"scope.address={scope['address']}", "profile.traces=100"]
    keys += [f"target.address={tcp_target(device.trigger)['address']}"]
    outcome = leakgauge("check", "tektronix", "--json", *(f"--set={key}" for key in keys))
    assert (outcome.status, json.loads(outcome.out)["failed"]) == (3, "ciphertext")


def test_the_control_gives_welchs_t_and_stops_once_that_shows_a_leak(rng):
    inputs = CampaignInputs(0, bytes(16), bytes(16))
    groups, samples = inputs.columns(0, 128)["group"], rng.normal(100, 1, (128, 50))
    samples[:, 7] += 4 * groups

    def take(shots):
        return Segments(samples[shots[:10]], Scale(), 8, (0, 255), None)

    found = positive_control.run_control(inputs, take)
    halves = (samples[:64, 7][groups[:64] == each] for each in (1, 0))
    assert (found.n_traces, found.leaks) == (64, True)
    assert found.t == pytest.approx(stats.ttest_ind(*halves, equal_var=False).statistic)


def test_the_control_sees_a_leak_that_jitter_has_spread(rng):
    inputs = CampaignInputs(0, bytes(16), bytes(16))
    samples = rng.normal(0, 0.01, (128, 1000))
    samples[np.arange(128), rng.integers(0, 1000, 128)] += inputs.columns(0, 128)["group"]
    assert positive_control.run_control(
        inputs, lambda shots: Segments(samples[shots], Scale(), 8, (-9, 9), None)
    ).leaks


@pytest.mark.parametrize("gap", [0, 1])
def test_without_noise_the_control_passes_only_inputs_that_differ(gap):
    inputs = CampaignInputs(0, bytes(16), bytes(16))
    samples = np.full((128, 20), 0.1) + gap * inputs.columns(0, 128)["group"][:, np.newaxis]
    found = positive_control.run_control(
        inputs, lambda shots: Segments(samples[shots], Scale(), 8, (-9, 9), None)
    )
    assert (found.leaks, found.n_traces) == ((True, 64) if gap else (False, 128))


def test_a_ripple_well_below_the_noise_is_a_shape(rng):
    noise = rng.normal(0, 1, (64, 1000)) + rng.normal(0, 10, (64, 1))
    assert is_only_noise(noise) and not is_only_noise(noise + 0.3 * np.sin(np.arange(1000)))


@pytest.mark.parametrize(
    ("cause", "computes"),
    [
        ("wrong_cipher", lambda block, key: encrypt(block, key + key)),
        ("wrong_key", lambda block, key: encrypt(block, bytes(16))),
        ("byte_order", lambda block, key: encrypt(block[::-1], key[::-1])[::-1]),
        ("not_encrypting", lambda block, key: block),
        ("not_encrypting", lambda block, key: bytes(16)),
    ],
)
def test_wrong_outputs_are_told_apart(plug_chipwhisperer, monkeypatch, cause, computes):
    plug_chipwhisperer("Nano")
    monkeypatch.setattr(modelled_program, "encrypt", computes)
    assert fault_of(check_bench(CaptureConfig(scope=BOARD, target=BOARD))) == ("ciphertext", cause)


def test_a_target_that_names_another_cipher_fails(plug_chipwhisperer):
    plug_chipwhisperer("Nano")
    result = check_bench(CaptureConfig(scope=BOARD, target=BOARD | {"cipher": "sm4"}))
    assert fault_of(result) == ("ciphertext", "wrong_program")


def test_a_target_with_the_campaigns_key_built_in_passes(plug_chipwhisperer, monkeypatch, tmp_path):
    plug_chipwhisperer("Nano")
    key = bytes.fromhex(SECRET)
    monkeypatch.setattr(modelled_program, "encrypt", lambda block, _: encrypt(block, key))
    config = CaptureConfig(scope=BOARD | {"samples": 200}, target=BOARD, campaign={"key": SECRET})
    assert check_bench(config, save=tmp_path / "report").failed is None
    assert SECRET not in (tmp_path / "report").read_text().replace(" ", "")


@pytest.mark.parametrize("kind", ["fixed-vs-random", "fixed-vs-random-key"])
def test_the_campaigns_secrets_reach_neither_the_target_nor_the_file(
    plug_picoscope, serial_url, tmp_path, kind
):
    program = Program("1.1", plug_picoscope("ps5000a").trigger)
    target = {"driver": "simpleserial", "version": "1.1", "port": serial_url(program), "timeout": 9}
    campaign = {"kind": kind, "key": SECRET, "seed": 918273645}
    campaign |= {"fixed_plaintext": SECRET[::-1]} if kind == "fixed-vs-random" else {}
    config = CaptureConfig(scope=PICOSCOPE, target=target, campaign=campaign)
    assert check_bench(config, save=tmp_path / "report").failed is None
    saved, sent = (tmp_path / "report").read_text(), {data.hex() for _, data in program.commands}
    assert TVLA_KEY in sent and not sent & {SECRET, SECRET[::-1]}
    assert [word for word in (SECRET, SECRET[::-1], "918273645") if word in saved] == []
    wanted = (f"serial.write(b'k{TVLA_KEY}\\n')", "ps5000aRunBlock(7, 0, 200,", "picosdk 1.")
    assert [word for word in wanted if word not in saved] == []


def test_a_token_in_a_drivers_options_is_left_out_even_of_its_errors(tmp_path):
    (tmp_path / "cloud.py").write_text(
        "class Cloud:\n"
        "    def __init__(self, config):\n"
        "        raise OSError(f'https://me:pw@lab.invalid refused {config.options}')\n"
        "    set_up = set_segments = arm = has_finished = read = close = None\n"
    )
    scope = {"driver": f"{tmp_path / 'cloud.py'}:Cloud", "options": {"a": [{"b": "t0ken\\v4lue"}]}}
    result = check_bench(CaptureConfig(scope=scope, virtual={}), save=tmp_path / "report")
    saved = (tmp_path / "report").read_text()
    assert fault_of(result) == ("connect", "no_answer") and "lab.invalid refused" in saved
    assert [word for word in ("t0ken", "v4lue", "me:pw") if word in saved] == []


def test_the_file_holds_a_scopes_text_and_is_saved_when_a_step_fails(leakgauge, tmp_path):
    words = ("check", "demo", "--set", "scope.channel=8", "--save", "report.txt")
    assert leakgauge(*words).status == 3
    saved = (tmp_path / "report.txt").read_text()
    assert re.search(r"write\(b.\*IDN\?.*\n.*read.*LECROY", saved) and "scope.channel = 8" in saved
    leakgauge(*words).refused("report.txt exists")


def test_the_file_replaces_neither_the_config_nor_a_folder(leakgauge, tmp_path):
    (tmp_path / "bench.toml").write_text("[virtual]")
    leakgauge("check", "bench.toml", "--save", "bench.toml", "--force").refused("an input")
    leakgauge("check", "bench.toml", "--save", ".", "--force").refused("a folder")


def test_the_file_is_saved_with_the_traceback_of_a_crash(quiet, monkeypatch, tmp_path):
    monkeypatch.setattr(check_steps.BenchChecker, "arm", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        check_bench(quiet(), save=tmp_path / "report")
    assert "ZeroDivisionError" in (tmp_path / "report").read_text()


@pytest.mark.parametrize("model", [pytest.param("Lite", marks=pytest.mark.slow), "Husky"])
def test_calls_to_chipwhisperer_are_saved_without_the_firmware(plug_chipwhisperer, tmp_path, model):
    device = plug_chipwhisperer(model)
    (tmp_path / "aes.hex").write_text(":020000040800F2\n:04000000DEADBEEFC4\n:00000001FF\n")
    target = BOARD | {"firmware": str(tmp_path / "aes.hex"), "programmer": "stm32f"}
    config = CaptureConfig(scope=BOARD | {"samples": 200}, target=target)
    assert check_bench(config, save=tmp_path / "report").failed is None and device.erasures == 1
    saved = (tmp_path / "report").read_text()
    assert "scope.adc.samples = 200" in saved and "de ad be ef" not in saved


def test_a_cw305_passes_while_its_calls_are_saved(plug_chipwhisperer, virtual_lecroy, tmp_path):
    scope, plug_chipwhisperer("CW305").trigger = virtual_lecroy
    target = {"driver": "cw305", "address": "usb", "fpga": "100t"}
    config = CaptureConfig(scope=scope, target=target)
    assert check_bench(config, save=tmp_path / "report").failed is None
    assert "cw305.vccint_set(1.0)" in (tmp_path / "report").read_text()


def test_a_long_exchange_keeps_its_start_and_its_end(monkeypatch):
    monkeypatch.setattr(transcript, "KEPT_LINES", 2)
    lines = transcript.Transcript()
    for word in ["a", "a", "a", *"bcdefg"]:
        lines.add(word)
    kept = [re.sub(r"^ *\d+\.\d+ +", "", line) for line in str(lines).splitlines()]
    assert kept == ["a", "(and 2 more like that)", "(4 lines are left out)", "f", "g"]


@pytest.mark.slow
def test_silence_is_reported_well_within_a_captures_timeout(leakgauge, serial_url, bench):
    deaf = Program("2.1")
    deaf.tamper = lambda reply: b""
    silent = ("virtual=unset", f"scope.address={bench.scope_address}", "target.driver=simpleserial")
    for keys in (["scope.trigger_source=C3"], [*silent, f"target.port={serial_url(deaf)}"]):
        started = time.monotonic()
        outcome = leakgauge("check", "demo", *(word for key in keys for word in ("--set", key)))
        assert outcome.status == 3 and " 3 s" in outcome.out and time.monotonic() - started < 6
