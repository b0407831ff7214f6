import csv
from dataclasses import replace
from pathlib import Path

import pytest

from leakgauge.evaluation import BuildResult, build, compare, comparison
from leakgauge.evaluation.comparison import FILES


@pytest.fixture(scope="module")
def neon(tmp_path_factory) -> BuildResult:
    return build("neon-aes-4x2", tmp_path_factory.mktemp("neon"), profile="lean")


@pytest.fixture
def builds(monkeypatch, neon):
    """Note what is asked of `build`, and answer without compiling."""
    asked = []

    def answer(name, _, *, shares, profile, board, random_cycles, compiler):
        asked.append((name, profile, board, shares, random_cycles))
        if name == neon.firmware:
            return neon
        model = "arm7" if board == "arm7" else "cortex-m4"
        return replace(
            neon,
            **{"firmware": name, "profile": profile, "board": board, "shares": shares or 2},
            **{"blocks": 1, "cycle_model": model, "modelled_cycles": 100 * (shares or 2) ** 2},
            reduced=name.startswith("m4") and shares < 32,
            flaw="It leaks." if profile == "original" else None,
        )

    monkeypatch.setattr(comparison, "build", answer)
    return asked


@pytest.mark.slow
def test_the_rows_are_what_build_reports(leakgauge):
    words = "compare", "bitsliced-aes", "sp-aes", "--shares", "2-3", "-o", "costs", "--json"
    rows = leakgauge(*words).json["rows"]
    assert [Path("costs", name).read_bytes()[1:4] for name in FILES[1:]] == [b"PNG", b"PDF"]
    assert [row["shares"] for row in rows] == [2, 3, 2]
    built = leakgauge("build", "bitsliced-aes", "--shares", 3, "-o", "out", "--json").json
    assert {**rows[1], **built} == {**built, **rows[1]}
    assert rows[0]["modelled_cycles"] < built["modelled_cycles"]


def test_a_hardened_row_has_its_cost_over_the_same_scheme_without_hardening():
    hardened, lean = compare(["bitsliced-present", "bitsliced-present:lean"], shares=2).rows
    factor = pytest.approx(hardened.modelled_cycles / lean.modelled_cycles, abs=1e-3)
    assert (hardened.unhardened_profile, hardened.hardening_factor) == ("lean", factor)
    assert (hardened.hardening_factor > 1, lean.hardening_factor) == (True, None)


def test_two_blocks_are_counted_per_block_in_every_output(leakgauge, builds, neon, undrawn):
    done = leakgauge("compare", "neon-aes-4x2", "-o", "out", "--json")
    [row] = done.json["rows"]
    assert (2 * row["random_bytes"], row["code_bytes"]) == (neon.random_bytes, neon.code_bytes)
    assert (2 * row["instructions"], row["modelled_cycles"]) == (neon.instructions, None)
    [saved] = csv.DictReader(Path("out/compare.csv").read_text("utf-8").splitlines())
    assert saved == {key: "" if value is None else str(value) for key, value in row.items()}
    assert {path.name for path in Path("out").iterdir()} == set(FILES)
    leakgauge("compare", "neon-aes-4x2", "-o", "out").refused("--force")
    assert len(builds) == 2


def test_each_firmware_takes_the_options_that_it_has(builds):
    names = ["rp-aes:half-table", "m4-aes-32:paper", "m4-aes-32:paper", "neon-aes-4x2:lean"]
    result = compare(names, shares=[32, 3, 2], board="qemu", random_cycles=80)
    assert builds == [
        ("rp-aes", "half-table", "qemu", 2, 80),
        ("rp-aes", "half-table", "qemu", 3, 80),
        ("m4-aes-32", "paper", "qemu", 2, 80),
        ("m4-aes-32", "paper", "qemu", 32, 80),
        ("neon-aes-4x2", "lean", "beaglebone", None, None),
    ]
    assert [row.reduced for row in result.rows] == [False, False, True, False, False]
    assert [each.code for each in result.warnings] == [*["shares_left_out"] * 3, "other_board"]


def test_two_cycle_models_never_share_an_axis(builds):
    result = compare(["khl-aes", "m4-aes-32", "neon-aes-4x2"])
    arm7, m4, no_model, random, _ = result.plot().axes
    for panel, title, name in [(arm7, "ARM7", "khl"), (m4, "M4", "m4"), (no_model, "No", "neon")]:
        assert title in panel.get_title("left")
        assert [label[: len(name)] for label in panel.get_legend_handles_labels()[1]] == [name]
    assert arm7.lines[0].get_xydata().tolist() == [[d, 100 * d * d] for d in range(2, 11)]
    assert len(random.get_legend_handles_labels()[1]) == 3
    assert "different models do not compare" in str(result)


def test_a_teaching_example_is_marked(builds):
    result = compare(["sp-aes:original", "sp-aes"])
    assert str(result).count("(teaching example)") == 1
    assert [(each.code, each.message) for each in result.warnings] == [
        ("teaching_example", "It leaks.")
    ]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (("rp-aes", "des"), "no firmware 'des'"),
        (("rp-aes", "khl-aes:fast"), "no profile 'fast'"),
        (("rp-aes", "--shares", "5-2"), "not a list of share counts"),
        (("rp-aes", "m4-aes-32", "--shares", 3), "one of 2, 4, 8, 16, 32"),
        (("rp-aes", "--board", "pc"), "the board 'pc'"),
        (("neon-aes-4", "--random-cycles", 1), "cycle model"),
    ],
)
def test_a_mistake_is_refused_before_any_build(leakgauge, builds, words, reason):
    leakgauge("compare", *words).refused(reason)
    assert builds == []
