"""What the agent does with a board's registers and counter, with files in their place."""

import numpy as np
import pytest

from leakgauge.acquisition.instruments import Ability, Request

CM_PER, BANKS = 0x44E00000, {1: 0x4804C000, 2: 0x481AC000}
CLOCKS = {1: CM_PER + 0xAC, 2: CM_PER + 0xB0}
CTRL, OE, CLEAR, SET = 0x130, 0x134, 0x190, 0x194
BLOCK = np.zeros((1, 16), np.uint8)
RUNS = 1001

EDITS = (
    ("trigger.c", '"/dev/mem"', '"memory"'),
    ("trigger.c", '"/proc/device-tree/compatible"', '"compatible"'),
    (
        "cycles.c",
        "return LINUX(PERF_EVENT_OPEN, (long)event, this_process, any_cpu, no_group);",
        'return LINUX(OPEN, (long)"counter", LINUX_O_RDONLY);',
    ),
)


@pytest.fixture
def elf(agent_elf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = agent_elf(edits=EDITS)
    assert b"/dev/mem" not in path.read_bytes()
    return path


@pytest.fixture
def registers(tmp_path):
    """Return the words of a sparse file, with the banks as a reset leaves them."""
    (tmp_path / "compatible").write_bytes(b"ti,am335x-bone-black\0ti,am335x-bone\0ti,am33xx\0")
    words = np.memmap(tmp_path / "memory", "<u4", "w+", shape=(max(BANKS.values()) + 4096) // 4)
    for bank, address in BANKS.items():
        words[(address + OE) // 4] = 0xFFFF_FFFF
        words[(address + CTRL) // 4] = 3
        words[CLOCKS[bank] // 4] = 1 << 18
    return words


@pytest.mark.parametrize(("pin", "gpio"), [("P9_12", 60), ("P8_11", 45), ("P8_7", 66)])
def test_a_header_pin_is_clocked_made_an_output_and_pulsed(pin, gpio, elf, registers, start_agent):
    bank, bit = gpio // 32, 1 << gpio % 32
    own, other = (registers[BANKS[number] // 4 :][:1024] for number in (bank, 3 - bank))
    untouched = other.copy()
    target = start_agent(elf=elf, pin=pin).target
    assert Ability.MODELLED not in target.hello.abilities
    assert f"pin {pin}" in target.hello.description
    assert registers[CLOCKS[bank] // 4] == 1 << 18 | 2
    assert own[[CTRL // 4, OE // 4, CLEAR // 4, SET // 4]].tolist() == [2, 2**32 - 1 - bit, bit, 0]

    for first_round in (False, True):
        own[[CLEAR // 4, SET // 4]] = 0
        target.encrypt(Request(BLOCK, BLOCK[0], first_round=first_round))
        assert own[[CLEAR // 4, SET // 4]].tolist() == [bit, bit]
    assert np.count_nonzero(own) == 4
    assert np.array_equal(other, untouched)


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("pin", 2, "P9_1 is not a free pin. Choose one of P8_7 "),
        ("board", 3, "names no AM335x"),
        ("memory", 3, "Run as root"),
        ("clock", 3, "does not start"),
    ],
)
def test_a_pin_that_cannot_be_driven_is_reported_and_its_bank_left_alone(
    fault, status, words, elf, registers, run_agent, tmp_path
):
    if fault == "board":
        (tmp_path / "compatible").write_bytes(b"raspberrypi,4-model-b\0brcm,bcm2711\0")
    if fault == "memory":
        (tmp_path / "memory").rename(tmp_path / "elsewhere")
    if fault == "clock":
        registers[CLOCKS[1] // 4] = 3 << 16
    pin = "P9_1" if fault == "pin" else "P9_12"
    ran = run_agent("--listen", "127.0.0.1:0", "--pin", pin, elf=elf)
    assert (ran.returncode, ran.stdout) == (status, "")
    assert words in ran.stderr
    assert registers[(BANKS[1] + OE) // 4] == 0xFFFF_FFFF


def write_counter(path, medians, rng):
    """Write the readings of a counter that wraps round in 32 bits, and has outliers."""
    spread = np.r_[np.arange(-500, 400), np.full(101, 10**6)]
    spans = np.concatenate([median + rng.permutation(spread) for median in medians])
    steps = np.column_stack([np.full_like(spans, 77), spans])
    (2**32 - 10**7 + steps.cumsum()).astype("<u8").tofile(path)


def test_cycles_are_medians_less_the_cost_of_reading_the_counter(elf, run_agent, tmp_path, rng):
    write_counter(tmp_path / "counter", [900, 10_900, 50_900, 700_900, 20_900], rng)
    (tmp_path / "pool").write_bytes(rng.bytes(RUNS * 3200))
    ran = run_agent("--cycles", "--randomness", "file:pool", elf=elf)
    heading, *rows = ran.stdout.splitlines()
    assert f"neon-aes-4, profile lean: median cycles of {RUNS} encryptions, less 900" in heading
    assert dict(map(str.split, rows)) == {
        "preloaded": "10000",
        "chacha20": "50000",
        "system": "700000",
        "file": "20000",
    }


def test_a_counter_that_stands_still_gives_no_figure(elf, run_agent, tmp_path):
    (tmp_path / "counter").write_bytes(bytes(10 * 8 * RUNS))
    ran = run_agent("--cycles", elf=elf)
    assert (ran.returncode, ran.stdout) == (3, "")
    assert "does not count" in ran.stderr


def test_the_emulator_has_no_counter_and_gives_no_figure(run_agent):
    ran = run_agent("--cycles")
    assert (ran.returncode, ran.stdout) == (3, "")
    assert "there is no cycle counter" in ran.stderr
