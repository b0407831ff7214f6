import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from leakgauge.acquisition.instruments import Request
from leakgauge.acquisition.virtual.config import VirtualConfig
from leakgauge.acquisition.virtual.signal import make_signal
from leakgauge.ciphers import aes


@pytest.mark.slow
def test_the_demo_goes_from_source_to_a_report_that_says_emulated(leakgauge, undrawn):
    fewer = "--set", "campaign.traces=6000", "--set", "profile.traces=3000"
    louder = "--set", "virtual.leakage=distance"
    shorter = "--set", "scope.seconds_per_division=2e-8", "--set", "scope.trigger_delay=-3e-7"
    words = "evaluate", "neon-demo", *fewer, *louder, *shorter, "-o", "out", "--json"
    found = leakgauge(*words).json
    assert found["bound"]["log2_traces"]
    assert (found["ttest"]["leak_order"], found["bound"]["shares"]) == (2, 4)
    assert "These traces are emulated" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_converter_invents_no_low_order_leak_in_hardened_code(leakgauge):
    more = "--set", "campaign.traces=1500000", "--set", "virtual.profile=hardened"
    assert leakgauge("evaluate", "neon-demo", *more, "--json").json["ttest"]["leak_order"] == 4


def test_the_ciphertexts_come_from_the_binary_under_a_key_for_each_input(rng):
    signal = make_signal(VirtualConfig(firmware="neon-aes-4x2", noise=0), np.random.SeedSequence(1))
    plaintexts, keys = rng.integers(0, 256, (2, 5, 16), np.uint8)
    ciphertexts, masked = signal.run(Request(plaintexts, keys))
    assert np.array_equal(ciphertexts, aes.encrypt(plaintexts, keys))
    assert not np.array_equal(masked, signal.run(Request(plaintexts, keys))[1])
    plain = [signal.run(Request(plaintexts, keys[0], masks_off=True))[1] for _ in range(2)]
    assert np.array_equal(*plain)
    assert np.abs([masked, plain[0]]).max() < 127


@pytest.mark.parametrize(
    ("config", "setting", "words"),
    [
        ("neon-demo", "virtual.firmware=neon", ["no firmware 'neon'"]),
        ("neon-demo", "virtual.leakage=power", ["no leakage model 'power'"]),
        ("neon-demo", "virtual.shares=2", ["has 4 shares"]),
        ("demo", "virtual.profile=lean", ["needs virtual.firmware"]),
    ],
)
def test_a_bad_firmware_setting_is_refused(config, setting, words, leakgauge):
    leakgauge("capture", config, "--set", setting, "-o", "out").refused(*words)


@pytest.mark.slow
def test_only_the_firmware_demo_needs_the_firmware_extra(tmp_path):
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["ziglang", "unicorn", "capstone", "elftools"]))
        from leakgauge.cli import main
        for config in ("demo", "neon-demo"):
            try:
                main(["capture", config, "--set", "campaign.traces=200", "-o", config])
            except SystemExit as ended:
                print("status", ended.code)
    """
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert [line for line in ran.stdout.splitlines() if "status" in line] == [
        "status 0",
        "status 2",
    ]
    assert "leakgauge[firmware]" in ran.stderr
