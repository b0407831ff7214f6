import random
import re
import subprocess
import sys
from functools import cache, reduce
from operator import xor
from pathlib import Path

import numpy as np
import pytest

from leakgauge.ciphers import aes, present
from leakgauge.emulation.binary.elf import read_elf
from leakgauge.emulation.recorder.machine import Machine
from leakgauge.emulation.recorder.recording import record
from leakgauge.evaluation import build_sbox, sbox_build
from leakgauge.masking.decomposition import METHODS, SBox, decompose

TABLES = {4: present.SBOX, 8: aes.SBOX}
TABLES |= {
    n: np.random.default_rng(n).integers(0, 1 << m, 1 << n) for n, m in [(5, 5), (6, 4), (7, 7)]
}
SHARES = (2, 3, 4, 5, 10)
# The searches take longer than the builds.
remembered = cache(decompose)


@pytest.fixture(autouse=True)
def _present(tmp_path, monkeypatch):
    (tmp_path / "present.txt").write_text("C 5 6 B 9 0 A D 3 E F 8 4 7 1 2\n")
    monkeypatch.setattr(sbox_build, "decompose", remembered)


def called(elf, inputs, shares, random_bytes):
    """Call the S-box in Unicorn as its header says, without the product's own check."""
    machine, draw, outputs = Machine(read_elf(Path(elf))), random.Random(1), []
    for x in inputs:
        masks = [draw.getrandbits(32) for _ in range(shares - 1)]
        sharing = np.array([reduce(xor, masks, x), *masks], "<u4").tobytes()
        run = record(
            machine, "masked_sbox", bytes(4 * shares), sharing, draw.randbytes(random_bytes)
        )
        outputs.append(reduce(xor, np.frombuffer(run.buffers[0], "<u4").tolist()))
    return outputs


def test_the_command_writes_code_that_gives_the_table(leakgauge, tmp_path, root):
    words = "build", "sbox", "--table", "present.txt", "--profile", "full-table"
    built = leakgauge(*words, "--shares", 3, "-o", "o", "--json").json
    assert called(built["elf"], range(16), 3, built["random_bytes"]) == present.SBOX.tolist()
    # Two multiplications and two refreshes, each with a word for each of three pairs.
    assert (built["multiplications"], built["refreshes"], built["random_bytes"]) == (2, 2, 48)
    assert built["instructions"] < built["modelled_cycles"] <= 49 * 9 + 117 * 3 + 209
    assert 256 < built["code_bytes"] < 2048
    assert 0 < built["stack_bytes"] < 512
    assert (built["cycle_model"], built["notation"], built["warnings"]) == ("arm7", "hex", [])
    for place in (tmp_path, root, sys.prefix):
        assert not any(str(place).encode() in path.read_bytes() for path in Path("o").iterdir())


def test_a_packed_call_on_the_cortex_m4_does_eight_boxes(tmp_path):
    built = build_sbox(present.SBOX, tmp_path, method="algebraic", packed=True, board="qemu")
    assert called(built.elf, [0x76543210], 2, built.random_bytes) == [0xDA09B65C]
    assert (built.sboxes, built.cycle_model, built.profile) == (8, "cortex-m4", "hardened")
    assert built.cycle_split["randomness"] == 10 * built.random_bytes // 4
    assert "emulated" in str(built)


@pytest.mark.parametrize("table", [[9] * 16, [x ^ x >> 1 ^ 5 for x in range(32)]])
def test_a_table_without_products_takes_no_randomness(tmp_path, table):
    built = build_sbox(table, tmp_path)
    assert built.random_bytes == 0
    assert called(built.elf, range(len(table)), 2, 4) == table


@pytest.mark.slow
@pytest.mark.parametrize("shares", SHARES)
@pytest.mark.parametrize("bits", sorted(TABLES))
@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_right_as_machine_code(tmp_path, method, bits, shares):
    # The build checks all inputs. Processors and forms take turns.
    turn = SHARES.index(shares) + bits
    board, packed = ("arm7", "cortex-m4")[turn % 2], turn % 4 > 1
    built = build_sbox(
        TABLES[bits], tmp_path, method=method, shares=shares, board=board, packed=packed
    )
    [output] = called(built.elf, [11], shares, built.random_bytes)
    assert output % (1 << bits) == TABLES[bits][11]


def test_wrong_machine_code_is_not_kept(tmp_path, monkeypatch):
    other = SBox.of([*present.SBOX[:15], 3])
    monkeypatch.setattr(sbox_build, "decompose", lambda _, *a, **k: decompose(other, *a, **k))
    with pytest.raises(RuntimeError, match="at the input 15"):
        build_sbox(present.SBOX, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_makefile_builds_the_same_box(tmp_path, system_program):
    system_program("arm-linux-gnueabihf-gcc")
    built = build_sbox(present.SBOX, tmp_path)
    built.elf.unlink()
    subprocess.run([system_program("make"), "-s"], cwd=tmp_path, check=True)
    assert called(built.elf, range(16), 2, built.random_bytes) == present.SBOX.tolist()


def test_the_spec_finds_a_leak_only_with_the_masks_off(leakgauge):
    spec = build_sbox("present.txt", "out").spec
    test = ("emulate", spec, "--leakage", "weight", "--orders", 1, "--count", 2000, "--json")
    assert leakgauge(*test).json["verdict"] == "not_detected"
    assert leakgauge(*test, "--masks", "off").json["leak_order"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "packed"), [(4, False), (4, True), (6, False), (8, False)])
@pytest.mark.parametrize("method", METHODS)
def test_two_shares_show_no_leak_at_order_1(leakgauge, method, bits, packed):
    spec = build_sbox(TABLES[bits], "out", method=method, packed=packed).spec
    test = ("emulate", spec, "--leakage", "weight", "--orders", 1, "--count", 100_000, "--json")
    assert leakgauge(*test).json["verdict"] == "not_detected"


@pytest.mark.slow
def test_the_docs_give_the_cycles_that_a_build_reports(tmp_path, root):
    text = (root / "docs" / "papers" / "how-fast.md").read_text("utf-8")
    rows = re.findall(r"^\| ([48]) \| `(.+?)` \| `(.+?)` \| (\S+) \S+ \| (\S+) ", text, re.M)
    assert len(rows) == 4
    for bits, method, profile, *cells in rows:
        for shares, cycles in zip((2, 10), cells, strict=True):
            options = {"method": method, "profile": profile, "shares": shares}
            built = build_sbox(TABLES[int(bits)], tmp_path, overwrite=True, **options)
            assert f"{built.modelled_cycles:,}" == cycles


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (("--table", "absent.txt"), "cannot read absent.txt"),
        (("--method", "fast"), "no method 'fast'"),
        (("--profile", "lean"), "lean"),
        (("--shares", 11), "11"),
        (("--board", "beaglebone"), "no board"),
        (("--base", 10), "read as decimal, maps 0 to 'C'"),
        (("--base", 7), "base 7"),
        (("--order", "des"), "not DES's 64"),
        (("--random-bits", 2), "--random-bits"),
        (("--random-cycles", -1), "-1 cycles"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_written(leakgauge, flags, reason):
    leakgauge("build", "sbox", "--table", "present.txt", *flags, "-o", "out").refused(reason)
    assert not Path("out").exists()


def test_the_table_goes_with_sbox_alone(leakgauge):
    leakgauge("build", "sbox", "-o", "out").refused("--table FILE")
    leakgauge("build", "rp-aes", "--seed", 0, "-o", "out").refused("--seed is for `build sbox`")


def test_the_table_is_never_overwritten(leakgauge):
    table = Path("present.txt").rename("plain_sbox.h")
    leakgauge("build", "sbox", "--table", table, "-o", ".", "--force").refused("is an input")
