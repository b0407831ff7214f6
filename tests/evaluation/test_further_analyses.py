"""A config's sections beside the t-test, and the one verdict that they give together."""

from pathlib import Path

import numpy as np
import pytest

from leakgauge.ciphers import aes
from leakgauge.evaluation import load_config
from leakgauge.traces import write_store

pytestmark = pytest.mark.usefixtures("unplotted")
COUNT, KEY = 4_000, bytes(range(16))


@pytest.fixture
def evaluated(leakgauge):
    def run(sections, samples, *flags, target=None, **columns):
        with write_store("set.h5", provenance={"target": target or {}}) as append:
            append(samples, columns)
        Path("mine.toml").write_text(f"input.traces = 'set.h5'\n{sections}")
        return leakgauge("evaluate", "mine.toml", "-o", "out", "--json", "--fail-on-leak", *flags)

    return run


@pytest.fixture
def two_shares_apart(rng):
    """Samples 1 and 4 hold the shares of a bit that is 0 in group 0."""
    group, mask, secret = rng.integers(0, 2, (3, COUNT), np.uint8)
    samples = rng.normal(scale=0.3, size=(COUNT, 6))
    samples[:, 1] += mask
    samples[:, 4] += mask ^ (secret & group)
    return samples, group


@pytest.fixture
def unmasked(rng):
    plaintext = rng.integers(0, 256, (500, 16), np.uint8)
    values = aes.first_round_sbox(plaintext, KEY)
    return rng.normal(np.unpackbits(values[..., np.newaxis], axis=2).sum(axis=2)), plaintext


def test_one_test_s_leak_fails_the_evaluation_that_another_passes(evaluated, two_shares_apart):
    samples, group = two_shares_apart
    outcome = evaluated("[ttest]\ntests = 'samples'\n[chi2]\n[bivariate]", samples, group=group)
    verdicts = [outcome.json[name]["verdict"] for name in ("ttest", "chi2", "bivariate")]
    assert (outcome.status, verdicts) == (1, ["not_detected", "not_detected", "leak"])
    assert 'class="verdict leak"' in Path("out/report.html").read_text(encoding="utf-8")


def test_all_tests_pass_sound_traces(evaluated, two_shares_apart, rng):
    samples, group = two_shares_apart
    assert evaluated("[chi2]\n[bivariate]", samples, group=rng.permutation(group)).status == 0


def test_the_bound_credits_no_order_at_which_pairs_leak(evaluated, two_shares_apart, rng):
    samples, group = two_shares_apart
    bit = rng.integers(0, 2, COUNT, np.uint8)
    samples[:, 5] += 0.1 * bit
    sections = "profile.variable = 'bit:0'\n[ttest]\ntests = 'samples'\n[bivariate]"
    bound = evaluated(sections, samples, target={"shares": 8}, group=group, bit=bit).json["bound"]
    assert bound["security_order"] == 1


def test_an_attack_needs_no_groups_and_its_key_is_a_leak(evaluated, unmasked, leakgauge):
    samples, plaintext = unmasked
    outcome = evaluated("[cpa]", samples, "--set", f"input.key={KEY.hex()}", plaintext=plaintext)
    assert (outcome.status, outcome.json["ttest"], outcome.json["cpa"]["key"]) == (
        1,
        None,
        KEY.hex(),
    )
    assert leakgauge("evaluate", "out/repeat.toml", "--json").json["cpa"] == outcome.json["cpa"]


def test_an_evaluation_without_a_test_never_passes(evaluated, unmasked, rng):
    samples, plaintext = unmasked
    assert evaluated("[cpa]", rng.permutation(samples), plaintext=plaintext).status == 1


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ("[cpa]\n[ttest]", ["group"]),
        ("[chi2]", ["group"]),
        ("[snr]", ["snr.variable is missing"]),
        ("[cpa]\norder = 3", ["line 3", "cpa.order"]),
        ("[profile]\n[snr]\nvariable = 'sbox:0'", ["[profile]", "[snr]"]),
    ],
)
def test_a_section_that_cannot_run_is_refused(sections, words, evaluated, unmasked):
    samples, plaintext = unmasked
    evaluated(sections, samples, plaintext=plaintext).refused(*words)


def test_a_value_in_another_encoding_is_refused_and_a_comment_is_not(leakgauge):
    np.savez("set.npz", traces=np.arange(80.0).reshape(8, 10) % 7, group=np.arange(8) % 2)
    Path("mine.toml").write_text("input.traces = 'set.npz'  # Prüfung\n", encoding="cp1252")
    assert leakgauge("evaluate", "mine.toml").status == 0
    Path("mine.toml").write_text("input.traces = 'Prüfung.npz'\n", encoding="cp1252")
    leakgauge("evaluate", "mine.toml").refused("mine.toml", "UTF-8")


@pytest.mark.parametrize(
    ("flags", "verdict"), [((), "inconclusive"), (("--set", f"input.key={KEY.hex()}"), "leak")]
)
def test_an_attack_that_finds_all_but_one_byte_is_no_pass(flags, verdict, evaluated, unmasked, rng):
    samples, plaintext = unmasked
    samples[:, 0], group = rng.normal(size=len(samples)), rng.integers(0, 2, len(samples))
    outcome = evaluated("[cpa]", samples, *flags, plaintext=plaintext, group=group)
    assert (outcome.json["ttest"]["verdict"], outcome.json["cpa"]["recovered"] is True) == (
        "not_detected",
        False,
    )
    assert (outcome.status, outcome.json["verdict"]) == (1, verdict)


@pytest.mark.parametrize("section", ["[chi2]", "[bivariate]"])
def test_a_leak_of_unknown_order_counts_above_the_orders_cleared(
    section, evaluated, rng, leakgauge
):
    group, bit = rng.integers(0, 2, (2, COUNT), np.uint8)
    samples = rng.normal(size=(COUNT, 3)) + 0.3 * np.outer(bit, [0, 0, 1])
    samples[:, 0] *= 1 + group
    sections = f"profile.variable = 'bit:0'\nttest.orders = 1\n{section}"
    found = evaluated(sections, samples, target={"shares": 8}, group=group, bit=bit).json
    assert (found["ttest"]["verdict"], found["bound"]["security_order"]) == ("not_detected", 1)
    assert not leakgauge("evaluate", "mine.toml").out.startswith("No leakage detected at order 1")


def test_an_override_that_reads_as_a_number_stays_a_name():
    config = load_config("files", ["input.against=1.10", "input.skip=007", "input.traces=1e5"])
    assert (config.input.against, config.input.skip, config.input.traces) == (
        ["1.10"],
        ["007"],
        "1e5",
    )
    assert not load_config("files", ["input.against=''"]).input.against
