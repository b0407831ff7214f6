import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from leakgauge.evaluation import build
from leakgauge.firmware import registry

# The quickest to build, for tests that any firmware would serve.
SMALL = "bitsliced-present", "--profile", "lean"
NEON = "neon-aes-4", "--profile", "lean"


@pytest.fixture
def tamper(monkeypatch):
    """Make the generator's result pass through a function."""

    def apply(change):
        def changed(family):
            return replace(family, generate=lambda *a, **k: change(family.generate(*a, **k)))

        monkeypatch.setattr(registry, "FAMILIES", tuple(map(changed, registry.FAMILIES)))

    return apply


def edited(cipher, name, old, new):
    assert old in cipher.files[name]
    return replace(cipher, files={**cipher.files, name: cipher.files[name].replace(old, new, 1)})


def test_a_build_reports_its_costs_and_names_no_path_of_this_machine(leakgauge, tmp_path, root):
    built = leakgauge("build", "neon-aes-4", "--profile", "paper", "-o", "out", "--json").json
    assert Path(built["elf"]) == Path("out/agent.elf")
    assert (built["random_bytes"], built["modelled_cycles"]) == (5760, None)
    assert 5000 < built["instructions"] <= 9938
    assert 2000 < built["code_bytes"] < 39_748
    assert 64 <= built["stack_bytes"] < 1024
    assert (built["emulated"], built["warnings"]) == (True, [])

    files = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert files.keys() >= {"Makefile", "masked_aes.S", "masked_aes.h", "agent.c", "agent.elf"}
    for place in (tmp_path, root, sys.prefix):
        assert [name for name, content in files.items() if str(place).encode() in content] == []


@pytest.mark.slow
def test_the_costs_are_measured_on_the_code_that_was_built(leakgauge, tamper):
    plain = leakgauge("build", "neon-aes-4", "-o", "plain", "--json").json
    label = "\nmasked_aes_encrypt:\n"
    padding = label + "sub sp, #2048\nadd sp, #2048\n"
    tamper(
        lambda cipher: edited(replace(cipher, random_bytes=9999), "masked_aes.S", label, padding)
    )
    padded = leakgauge("build", "neon-aes-4", "-o", "padded", "--json").json
    assert padded["instructions"] == plain["instructions"] + 2
    assert padded["code_bytes"] == plain["code_bytes"] + 8
    assert (padded["stack_bytes"], padded["random_bytes"]) == (2048, plain["random_bytes"])


@pytest.mark.slow
def test_the_gnu_compiler_builds_it_too_and_the_text_says_emulated(leakgauge, system_program):
    system_program("arm-linux-gnueabihf-gcc")
    built = leakgauge("build", "neon-aes-4x2", "--shares", 4, "--compiler", "gnu", "-o", "out")
    assert (built.status, built.err) == (0, "")
    assert re.search(r"2 blocks in 4 shares.*\n +[\d,]+ instructions", built.out)
    assert "emulated: nothing was timed on a board" in built.out
    assert b"GCC: (" in Path("out/agent.elf").read_bytes()


def test_only_force_replaces_a_file_and_it_leaves_the_users_own(leakgauge):
    Path("out").mkdir()
    for name in ("Makefile", "notes.txt"):
        Path("out", name).write_text("mine")
    leakgauge("build", *SMALL, "-o", "out").refused("Makefile", "--force")
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine", "mine"]
    assert leakgauge("build", *SMALL, "-o", "out", "--force").status == 0
    assert "firmware.elf" in Path("out/Makefile").read_text()
    assert Path("out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["neon-aes-5"], ["neon-aes-5", "neon-aes-4x2"]),
        ([*NEON, "--shares", 8], ["has 4 shares, not 8", "neon-aes-8"]),
        ([*NEON, "--shares", 0], ["has 4 shares, not 0"]),
        (["neon-aes-4", "--profile", "fast"], ["fast", "lean"]),
        (["neon-aes-4", "--random-bits", 2], ["neon-aes-4", "Leave out --random-bits"]),
        ([*NEON, "--random-cycles", 80], ["no cycle model"]),
        (["neon-aes-4", "--board", "sam4c"], ["sam4c", "beaglebone"]),
        (["m4-aes-32", "--shares", 3], ["3 shares", "2, 4, 8, 16, 32"]),
        (["m4-aes-32", "--shares", 0], ["0 shares"]),
        (["m4-aes-32", "--profile", "lean"], ["lean", "paper"]),
        (["m4-aes-32", "--random-bits", 0], ["cannot be 0", "2 or 4"]),
        (["m4-aes-32", "--random-bits", 2, "--shares", 4], ["for 32 shares, not 4"]),
        (["m4-aes-32", "--board", "pico"], ["pico", "stm32f4"]),
        ([*SMALL, "--random-cycles", -1], ["-1 cycles"]),
        ([*SMALL, "--compiler", "icc"], ["icc", "zig or gnu"]),
    ],
)
def test_a_wrong_choice_is_refused_and_leaves_nothing(words, message, leakgauge, tmp_path):
    leakgauge("build", *words, "-o", "deep/out").refused(*message)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("package", ["ziglang", "unicorn"])
def test_a_missing_extra_gives_the_install_command(package, leakgauge, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    leakgauge("build", *SMALL, "-o", "out").refused(package, 'pip install "leakgauge[firmware]"')
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda cipher: edited(cipher, "masked_aes.c", "0x63", "0x62"), "not 3ad77bb4"),
        (lambda cipher: replace(cipher, random_bytes=cipher.random_bytes - 1), "reads past"),
    ],
    ids=["wrong answer", "too little randomness"],
)
def test_a_faulty_cipher_is_never_written(change, words, leakgauge, tamper, tmp_path):
    tamper(change)
    built = leakgauge("build", *NEON, "-o", "out")
    assert (built.status, built.out) == (4, "")
    assert words in built.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_cortex_m4_cipher_with_a_wrong_answer_is_never_written(leakgauge, tamper, tmp_path):
    tamper(lambda cipher: edited(cipher, "masked_cipher.S", ", ror #1", ", lsr #1"))
    built = leakgauge("build", "m4-fantomas-32", "--shares", 2, "-o", "out")
    assert (built.status, list(tmp_path.iterdir())) == (4, [])
    assert "m4-fantomas-32 gave" in built.err


def test_a_dearer_random_word_changes_only_the_randomness_of_the_split(leakgauge):
    words = "build", "m4-fantomas-32", "--shares", 2, "--profile", "paper", "--json"
    cheap = leakgauge(*words, "-o", "cheap").json
    # This board's code starts at another address, which must not matter.
    dear = leakgauge(*words, "-o", "dear", "--random-cycles", 80, "--board", "qemu").json
    assert (cheap["board"], cheap["random_cycles"], dear["board"]) == ("stm32f4", 10, "qemu")
    assert {"qemu.c", "masked_cipher.h", "firmware.elf"} <= {p.name for p in Path("dear").iterdir()}
    extra = 70 * cheap["random_bytes"] // 4
    assert dear["modelled_cycles"] == cheap["modelled_cycles"] + extra
    split = cheap["cycle_split"]
    assert dear["cycle_split"] == split | {"randomness": split["randomness"] + extra}

    bound = leakgauge(
        *("bound", "--method", "exact", "--shares", 2, "--word-snr", 0.05, "--json"),
        *("--operations", cheap["operations"]),
    )
    assert bound.json["log2_traces"]["all_tuples"] < bound.json["log2_traces"]["one_tuple"]


# Ours, on which the manual's bounds rest, and those of the paper's Table 3.
OPERATIONS = {
    "m4-aes-32": (
        "2:331:2,3:30:9,4:16:3,5:17:10,6:12:3,7:13:5,8:9:0,9:5:0",
        "2:20:2,3:55:16,4:18:2,5:12:7,6:10:5",
    ),
    "m4-fantomas-32": ("2:113:3,3:9:2,4:13:4,5:16:2", "2:13:1,3:18:5,4:10:5"),
}


@pytest.mark.parametrize(
    ("name", "most_cycles", "ands"),
    [
        ("m4-fantomas-32", 850_000, 2112),
        pytest.param("m4-aes-32", 1_900_000, 5120, marks=pytest.mark.slow),
    ],
)
def test_the_manual_gives_the_modelled_costs_which_beat_the_targets(
    name, most_cycles, ands, root, tmp_path
):
    built = build(name, tmp_path / "out", profile="paper")
    manual = (root / "docs" / "papers" / "high-order.md").read_text(encoding="utf-8")
    cycles, words = built.modelled_cycles, built.random_bytes // 4
    assert f"`{name}` | {cycles:,} | {cycles + 70 * words:,} | {words:,} |" in manual
    assert cycles <= most_cycles
    assert "modelled cycles" in str(built)
    assert (built.operations, built.paper_operations) == OPERATIONS[name]
    # A refresh is 11 loads and 22 XORs; what else counts as randomness is small.
    assert 0 < built.cycle_split["randomness"] - 10 * words - 44 * ands < 25_000
