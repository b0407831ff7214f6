"""The ARM ciphers at two shares, under `emulate` and behind the virtual scope."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

from leakgauge.acquisition.instruments import Request
from leakgauge.acquisition.virtual.config import VirtualConfig
from leakgauge.acquisition.virtual.signal import make_signal
from leakgauge.ciphers import CIPHERS, present
from leakgauge.evaluation import emulate, evaluate
from leakgauge.firmware import registry
from leakgauge.traces import open_traces

from .cases import SCHEMES, slow_but, vectors

QUICK, LEAN = "bitsliced-present", "virtual.profile=lean"
TARGETS = list(product(SCHEMES, ("arm7", "qemu")))


def edited(name, folder, old, new):
    program = registry.program(name, "lean")
    assert old in program.project.files["masked_cipher.S"]
    program.project.files["masked_cipher.S"] = program.project.files["masked_cipher.S"].replace(
        old, new
    )
    return program.project.build(folder, "zig")


@pytest.mark.parametrize(
    ("name", "board", "count"),
    [
        (QUICK, "arm7", 3000),
        *slow_but((), [(*target, 100_000) for target in TARGETS]),
    ],
)
def test_under_weight_order_1_is_clean_and_no_word_joins_shares(name, board, count):
    # The second round starts from what the first has left, and not from fresh shares.
    settings = {"leakage": "weight", "fixed": "zeros-out", "rounds": 2}
    found = emulate(name, board=board, count=count, **settings)
    assert found.ttest.suspect_order != 1
    assert "no instruction should leak alone" not in str(found)
    assert not [each for each in found.culprits if each.order < 3]
    assert found.passed


@pytest.mark.parametrize(("name", "board"), slow_but({(QUICK, "arm7")}, TARGETS))
def test_pairs_of_summed_instructions_leak(name, board):
    settings = {"leakage": "weight", "count": 4000, "fixed": "zeros-out", "orders": (1,)}
    unhardened = SCHEMES[name].profiles[1]
    found = emulate(name, profile=unhardened, board=board, bivariate=True, sum=16, **settings)
    assert (found.leak_order, found.bivariate.leak, found.ttest.orders[0].leak) == (2, True, False)
    assert "a leak at order 2 is expected" in str(found)


def test_a_missing_refresh_is_found_in_the_and_that_needed_it(tmp_path):
    elf = edited(QUICK, tmp_path, "bl          refresh_right", "nop")
    found = emulate(QUICK, profile="lean", elf=elf, leakage="weight", count=3000)
    # Both halves of one register hold the two shares, so the mean weight hides what the
    # variance shows.
    assert found.leak_order == 2
    assert {each.entry.function for each in found.culprits} == {"isw_and"}
    assert "no instruction should leak alone" in str(found)


@pytest.mark.parametrize("name", [QUICK, pytest.param("bitsliced-aes", marks=pytest.mark.slow)])
def test_an_and_that_misses_its_fresh_word_leaks_at_order_1(name, tmp_path):
    source = registry.program(name, "lean").cipher.files["masked_cipher.S"]
    draw = next(text for text in source.split("\n") if "r0_1: fresh" in text)
    elf = edited(name, tmp_path, draw, f"mov {draw.split()[1]} #0")
    found = emulate(name, profile="lean", elf=elf, leakage="weight", count=3000, orders=(1,))
    assert found.leak_order == 1


def test_the_sboxes_alone_leak_once_the_masks_are_off(leakgauge):
    words = "emulate", QUICK, "--part", "sbox", "--leakage", "weight", "--count", 1000, "--json"
    words += "--profile", "lean"
    found = leakgauge(*words, "--masks", "off").json
    assert [(each["name"], each["leak_order"]) for each in found["fixed_inputs"]] == [
        (name, 1) for name in ("zeros", "zeros-out", "ones")
    ]
    leakgauge(*words, "--fixed", "00").refused("8 bytes in hex")
    leakgauge(*words, "--sum", 9999).refused("--sum 9999 does not fit")


@pytest.mark.slow
def test_summed_samples_are_listed_by_their_first_instruction(leakgauge, undrawn):
    flags = "--samples", "10:", "--sum", 100, "--count", 2000, "--fixed", "zeros-out"
    found = leakgauge("emulate", QUICK, "--leakage", "weight", *flags, "-o", "out", "--json").json
    assert (found["leak_order"], found["n_samples"]) == (2, 4)
    assert "summed" in [warning["code"] for warning in found["warnings"]]
    rows = Path("out/listing.txt").read_text(encoding="utf-8").splitlines()[2:]
    assert [int(row.split()[0]) for row in rows] == [10, 110, 210, 310]


@pytest.mark.parametrize(("name", "board"), slow_but((), TARGETS))
def test_the_virtual_bench_gives_the_published_vectors(name, board):
    config = VirtualConfig(firmware=name, shares=3, board=board)
    keys, plaintexts, ciphertexts = vectors(name)
    found, _ = make_signal(config, np.random.SeedSequence(1)).run(Request(plaintexts, keys))
    assert np.array_equal(found, ciphertexts)


def capture(leakgauge, *settings):
    Path("bench.toml").write_text("[campaign]\ntraces = 200\nseed = 1\n[virtual]\n")
    flags = (word for setting in settings for word in ("--set", setting))
    return leakgauge("capture", "bench.toml", *flags, "-o", "run", "--json")


def test_a_campaign_takes_presents_sizes_and_checks_its_outputs(leakgauge):
    key = "00112233445566778899"
    settings = f"virtual.firmware={QUICK}", f"campaign.key='{key}'", "virtual.wrong_ciphertext=0.02"
    assert capture(leakgauge, *settings, LEAN).json["retries"] > 0
    columns = open_traces("run").read(slice(None), slice(0, 1)).columns
    plaintexts, keys = columns["plaintext"], columns["key"]
    assert bytes(keys[0]).hex() == key
    assert np.array_equal(columns["ciphertext"], present.encrypt(plaintexts, keys))
    assert np.array_equal(columns["sbox_1"], present.first_round_sbox(plaintexts, keys))
    found = leakgauge("snr", "run", "--variable", "sbox:3", "--model", "bit:0", "--json").json
    assert found["variable"] == "bit 0 of present.sbox:3"


@pytest.mark.parametrize(
    ("leakage", "tests", "order"),
    [("weight", "samples", None), ("weight", "samples,pairs", 2), ("distance", "samples", 1)],
)
def test_an_evaluation_needs_pairs_above_order_1_or_says_so(
    leakage, tests, order, undrawn, tmp_path
):
    bench = f"[campaign]\ntraces = 600\nseed = 1\n[virtual]\nfirmware = '{QUICK}'\n"
    bench += "profile = 'lean'\n"
    (config := tmp_path / "bench.toml").write_text(
        f"{bench}leakage = '{leakage}'\n[ttest]\ntests = '{tests}'"
    )
    found = evaluate(config, tmp_path / "out")
    assert found.ttest.leak_order == order
    assert ("univariate_blind" in [notice.code for notice in found.warnings]) == (order is None)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            [f"virtual.firmware={QUICK}", LEAN, f"campaign.key={'ab' * 16}"],
            ["16 bytes", "takes 10"],
        ),
        pytest.param(
            [f"virtual.firmware={QUICK}", "campaign.kind=semi-fixed"],
            ["present-80"],
            marks=pytest.mark.slow,
        ),
        ([f"virtual.firmware={QUICK}", "virtual.random_bits=2"], ["fewer random bits"]),
        (["virtual.board=arm7"], ["needs virtual.firmware"]),
    ],
)
def test_a_campaign_that_does_not_fit_the_firmware_is_refused(settings, words, leakgauge):
    capture(leakgauge, *settings).refused(*words)


@pytest.mark.slow
def test_the_bench_runs_fantomas_with_few_random_bits_and_checks_it(leakgauge):
    found = capture(leakgauge, "virtual.firmware=m4-fantomas-32", "virtual.random_bits=2").json
    assert "output_unchecked" not in [warning["code"] for warning in found["warnings"]]
    traces = open_traces("run")
    columns = traces.read(slice(None), slice(0, 1)).columns
    expected = CIPHERS["fantomas"].encrypt(columns["plaintext"], columns["key"])
    assert np.array_equal(columns["ciphertext"], expected)
    leakgauge("snr", "run", "--variable", "mix-columns@1:0").refused("taken of fantomas")
