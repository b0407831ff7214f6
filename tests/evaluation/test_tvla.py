import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from leakgauge.analysis import ttest
from leakgauge.analysis.detection.splits import Splits, SplitTests
from leakgauge.analysis.runner import run
from leakgauge.analysis.variables import Variable
from leakgauge.ciphers import aes
from leakgauge.traces import open_traces

pytestmark = pytest.mark.usefixtures("undrawn")

KEY = np.arange(16, dtype=np.uint8)
SPECIFIC = 3 * 128 + 2 * 256


def settings(*texts):
    return [word for text in texts for word in ("--set", text)]


def round_output(plaintexts, number=5):
    return aes.forwards(plaintexts, aes.round_keys(KEY), number)


def alarms(found):
    return {row["test"] for row in found["tvla"]["rows"] if row["verdict"] == "leak"}


@pytest.fixture
def stored(leakgauge, rng):
    """Run the battery on a fixed-against-random set with skewed noise, and a leak at sample 3."""

    def evaluate(leak, *more, count=20_000, answers=True):
        plaintexts = rng.integers(0, 256, (count, 16), np.uint8)
        groups = rng.integers(0, 2, count)
        plaintexts[groups == 0] = 7
        samples = rng.exponential(size=(count, 6))
        samples[:, 3] += leak(round_output(plaintexts))
        samples[:, 5] = 2
        texts = {"ciphertext": aes.encrypt(plaintexts, KEY)} if answers else {}
        np.savez("set.npz", traces=samples, group=groups, plaintext=plaintexts, **texts)
        given = "input.traces=set.npz", f"input.key={KEY.tobytes().hex()}", *more
        return leakgauge("evaluate", "tvla", *settings(*given), "--json", "--fail-on-leak")

    return evaluate


def test_two_shares_pass_at_order_one_and_one_share_fails(leakgauge):
    passed = leakgauge("evaluate", "tvla", "--set", "tvla.level=3", "--json", "--fail-on-leak")
    battery = passed.json["tvla"]
    assert (passed.status, passed.json["verdict"]) == (0, "not_detected")
    # The usual t-test finds the two shares, which is said, but was not what the gate asked.
    assert (battery["higher_leak_order"], passed.json["caveats"]) == (2, [])
    assert "order 2" in re.search("<h1>.*</h1>", Path(passed.json["report"]).read_text())[0]
    assert sum(row["n_tests"] for row in battery["rows"]) == SPECIFIC + 2
    assert {row["n_traces"] for row in battery["rows"]} == {10_000}
    # One threshold, which by the union bound keeps alpha, and is hardly higher than it must be.
    assert battery["n_chances"] > (SPECIFIC + 2) * 200
    chance = battery["n_chances"] * 2 * stats.norm.sf(battery["threshold"])
    assert chance == pytest.approx(1e-5, rel=1e-4)
    assert {each["threshold"] for each in passed.json["ttest"]["coverage"]} == {
        battery["threshold"]
    }

    words = settings("campaign.traces=2000", "virtual.shares=1")
    failed = leakgauge("evaluate", "tvla", *words, "--json", "--fail-on-leak")
    assert (failed.status, failed.json["tvla"]["leak_order"]) == (1, 1)
    assert alarms(failed.json) == {"Fixed-against-random", "Semi-fixed", "S-box output, each bit"}
    # The model leaks bit b of byte B at sample 40 + 8 B + b.
    row = failed.json["tvla"]["rows"][2]
    byte, bit = map(int, row["groups"].removeprefix("sbox@5:").split("/bit:"))
    assert row["place"] == f"sample {40 + 8 * byte + bit}"


def test_a_leak_of_one_value_is_found_by_its_specific_test_alone(stored):
    found = stored(lambda state: 2.5 * (state[:, 1] == 0x42)).json
    assert (found["verdict"], found["ttest"]["verdict"]) == ("leak", "not_detected")
    [row] = [row for row in found["tvla"]["rows"] if row["verdict"] == "leak"]
    assert (row["groups"], row["place"]) == ("add-key@5:1=0x42", "sample 3")


def test_skewed_noise_passes_but_not_without_a_semi_fixed_set(stored):
    whole = stored(lambda _: 0, "tvla.semi_fixed.traces=set.npz", "ttest.orders=2")
    assert (whole.status, whole.json["verdict"]) == (0, "not_detected")
    assert {row["order"] for row in whole.json["tvla"]["rows"]} == {1, 2}
    part = stored(lambda _: 0)
    assert (part.status, part.json["caveats"]) == (1, ["no_semi_fixed_set"])


@pytest.mark.slow
def test_an_excluded_sample_raises_no_alarm(stored):
    assert (
        stored(lambda state: state[:, 0] & 1, "ttest.exclude=3:4").json["verdict"] == "not_detected"
    )


def test_values_with_too_few_traces_leave_the_battery_inconclusive(stored):
    assert stored(lambda _: 0, count=2_000).json["verdict"] == "inconclusive"
    stored(lambda _: 0, "tvla.level=3", count=2_000).refused("10,000", "2,000")


def test_a_key_that_is_wrong_or_cannot_be_checked_fails_the_gate(stored):
    wrong = f"input.key={'11' * 16}"
    assert "key_mismatch" in stored(lambda _: 0, wrong, count=2_000).json["caveats"]
    assert "key_unchecked" in stored(lambda _: 0, wrong, count=2_000, answers=False).json["caveats"]


def test_a_leak_between_the_t_tests_threshold_and_the_batterys_fails_the_gate(stored, leakgauge):
    stored(lambda _: 0, count=2_000)
    arrays = dict(np.load("set.npz"))
    column, is_fixed = arrays["traces"][:, 3], arrays["group"] == 0
    for group in (is_fixed, ~is_fixed):
        column[group] = stats.zscore(np.random.default_rng(0).normal(size=group.sum()))
    column[is_fixed] += 5.75 * np.sqrt(4 / 2_000)
    np.savez("set.npz", **arrays)
    assert ttest("set.npz").leak_order == 1
    words = settings("input.traces=set.npz", f"input.key={KEY.tobytes().hex()}")
    found = leakgauge("evaluate", "tvla", *words, "--json").json
    assert found["verdict"] != "leak" and "ttest_alone_leaks" in found["caveats"]


def test_a_store_of_another_round_and_a_random_group_under_the_level_are_refused(stored, leakgauge):
    words = settings("campaign.traces=200", "tvla=unset", "virtual.round=1")
    assert leakgauge("capture", "tvla", "-o", "first", *words).status == 0
    leakgauge("evaluate", "tvla", "--set", "input.traces=first").refused("round 1", "round 5")
    stored(lambda _: 0, "tvla.level=3", count=12_000).refused("10,000")


def test_a_split_has_the_z_of_the_same_specific_test_in_any_windows(rng):
    plaintexts = rng.integers(0, 256, (3_000, 16), np.uint8)
    bit = round_output(plaintexts)[:, 2] >> 6 & 1
    samples = rng.normal(1e4, 1, (3_000, 2)) + np.outer(bit, [0.5, 0])
    samples[:, 1] += bit * rng.normal(size=3_000)
    traces = open_traces(samples, columns={"plaintext": plaintexts}, key=KEY.tobytes().hex())
    test = SplitTests([Splits(Variable.parse_run("add-key@5:2", "value", traces), "bit")], 2, ())
    [[scores]], [[windowed]] = run(traces, [test]), run(traces, [test], memory=1)
    assert windowed.z == pytest.approx(scores.z)
    assert {scores.splits.groups(scores.tests[at, at]) for at in (0, 1)} == {"add-key@5:2/bit:6"}
    t = stats.ttest_ind(samples[bit == 1, 0], samples[bit == 0, 0]).statistic
    assert scores.z[0, 0] == pytest.approx(t / np.sqrt(1 + t**2 / 3_000), rel=2e-3)
    single = ttest(traces, "add-key@5:2/bit:6", max_order=2, tests="samples").largest_z()
    assert scores.z.diagonal() == pytest.approx(single.diagonal(), rel=1e-3)


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("tvla.round=4", "round 5"),
        ("ttest.threshold=4.5", "ttest.threshold"),
        ("ttest.two_sets=true", "ttest.two_sets"),
        ("chi2.alpha=0.01", "[chi2]"),
        ("campaign.kind=random", "campaign.kind"),
        ("tvla.random.traces=a.npy", "input.traces"),
        ("virtual.firmware=neon-aes-4", "virtual.round"),
    ],
)
def test_a_battery_that_would_test_something_else_is_refused(leakgauge, setting, named):
    leakgauge("evaluate", "tvla", "--set", setting).refused(named)


@pytest.mark.slow
def test_a_battery_is_repeated_by_its_config_and_from_its_stores(leakgauge):
    words = settings("tvla.level=3", "campaign.seed=unset", "ttest.orders=1-2")
    first = leakgauge("evaluate", "tvla", *words, "-o", "a", "--json").json["tvla"]
    assert first["leak_order"] == 2
    assert leakgauge("evaluate", "a/repeat.toml", "--json").json["tvla"] == first
    folders = {
        "input": "traces",
        "tvla.semi_fixed": "semi-fixed-traces",
        "tvla.random": "random-traces",
    }
    words += settings(*(f"{key}.traces=a/{name}" for key, name in folders.items()))
    assert leakgauge("evaluate", "tvla", *words, "-o", "b", "--json").json["tvla"] == first
    assert len(json.loads(Path("b/record.json").read_text())["inputs"]) == 3


@pytest.mark.slow
def test_the_battery_keeps_its_false_alarm_rate(stored):
    verdicts = [
        stored(lambda _: 0, "ttest.alpha=0.1", "ttest.orders=2").json["verdict"] for _ in range(30)
    ]
    assert verdicts.count("leak") <= stats.binom.isf(0.01, 30, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["exponential", "lognormal", "poisson"])
def test_small_groups_of_skewed_noise_reach_no_further_than_a_normal_z(rng, noise):
    samples = getattr(rng, noise)(size=(10_000, 1_500))
    traces = open_traces(samples, columns={"state": rng.integers(0, 256, (10_000, 2), np.uint8)})
    splits = Splits(Variable.parse_run("state:all", "value", traces), "value")
    [[scores]] = run(traces, [SplitTests([splits], 3, ())])
    assert scores.z.max() < stats.norm.isf(0.01 / (2 * 512 * scores.z.size))
