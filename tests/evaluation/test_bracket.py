"""The attack of `evaluate`, beside its bound, on simulated leakage."""

from pathlib import Path

import numpy as np
import pytest
import tomli_w

from leakgauge.ciphers import aes
from leakgauge.traces import write_store

KEY = np.arange(40, 56, dtype=np.uint8)


def store(name, count, leak, noise, seed):
    """`leak` takes the S-box outputs and the masks. The set `tested` has a fixed group."""
    rng = np.random.default_rng(seed)
    plaintext, masks = rng.integers(0, 256, (2, count, 16), np.uint8)
    columns = {"plaintext": plaintext, "key": np.tile(KEY, (count, 1)), "masks": masks}
    if name == "tested":
        columns["group"] = rng.integers(0, 2, count, np.uint8)
        plaintext[columns["group"] == 0] = KEY ^ 0x52
    signal = leak(aes.first_round_sbox(plaintext, KEY), masks)
    with write_store(f"{name}.h5") as append:
        append(rng.normal(signal, noise).astype(np.float32), columns)


def weight(values):
    return np.unpackbits(values[..., np.newaxis], axis=-1).sum(axis=-1, dtype=int)


def unmasked(sbox, _):
    return weight(sbox)


def apart(sbox, masks):
    return weight(np.hstack([sbox ^ masks, masks]))


def together(sbox, masks):
    return weight(sbox ^ masks) + weight(masks)


@pytest.fixture
def evaluated(leakgauge, undrawn):
    def run(*flags, profile=(), **sections):
        own = {"input": {"traces": "profiled.h5"}, **dict(profile)}
        config = {"input": {"traces": "tested.h5"}, "profile": own, **sections}
        Path("mine.toml").write_text(tomli_w.dumps(config))
        return leakgauge("evaluate", "mine.toml", "-o", "out", "--force", "--json", *flags)

    return run


def first_page():
    return Path("out/report.html").read_text().partition('id="verdict"')[2].partition("</sec")[0]


def test_known_masks_give_a_bound_and_an_attack_that_does_not_beat_it(evaluated):
    store("profiled", 4_000, apart, 0.7, 1)
    store("tested", 5_000, apart, 0.7, 2)
    found = evaluated(profile={"masks": ["masks:0"]}).json
    bracket = found["bracket"]
    assert (bracket["shares"], bracket["beaten"], found["attack"]["ranks"]) == (2, False, [1] * 16)
    assert bracket["enough"] == found["attack"]["experiments"]["traces_to_rank_1"]
    assert bracket["at_least"] <= bracket["enough"] < 400
    assert f"{bracket['enough']} were enough" in first_page()
    searching = found["attack"]["experiments"]["traces_to_search"]
    assert searching < bracket["enough"]
    assert f"only {searching} traces" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_a_share_that_leaks_beside_another_is_not_its_noise(evaluated):
    store("profiled", 3_000, together, 0.5, 1)
    store("tested", 1_000, together, 0.5, 2)
    found = evaluated(profile={"masks": ["masks:0"], "attack": False}).json
    assert found["bound"]["snr"] == pytest.approx(0.25 / 0.5**2, rel=0.3)
    assert found["bracket"] is found["attack"] is None


def test_unknown_masks_are_learnt_from_the_tested_traces_and_fail_no_lower_order(evaluated):
    store("profiled", 2_000, unmasked, 0.5, 1)
    store("tested", 12_000, together, 0.5, 2)
    sections = {"bound": {"tested_shares": 2}, "ttest": {"orders": "1"}}
    outcome = evaluated("--fail-on-leak", **sections)
    assert outcome.json["attack"]["recovered"] and not outcome.json["bracket"]["beaten"]
    assert outcome.json["attack"]["templates"]["order"] == 2
    assert (outcome.status, outcome.json["verdict"]) == (0, "not_detected")


@pytest.mark.parametrize("n_leaking", [16, pytest.param(1, marks=pytest.mark.slow)])
def test_an_attack_that_beats_the_bound_leads_the_report_and_fails_the_gate(evaluated, n_leaking):
    def some(sbox, masks):
        return together(sbox, masks) * (np.arange(16) < n_leaking)

    # The profile is of a far noisier bench than the tested traces.
    store("profiled", 8_000, unmasked, 12, 1)
    store("tested", 24_000, some, 0.3, 2)
    bound = {"tested_shares": 2, "security_order": 1, "operations": "1:1:0"}
    outcome = evaluated("--fail-on-leak", bound=bound, ttest={"orders": "1"})
    assert outcome.json["ttest"]["verdict"] == "not_detected" and outcome.status == 1
    assert outcome.json["bracket"]["beaten_at"] < outcome.json["bracket"]["at_least"]
    assert "bound_beaten" in [each["code"] for each in outcome.json["warnings"]]
    assert "beat the bound" in first_page().partition("</h1>")[0]


@pytest.mark.slow
def test_the_bracket_is_of_the_tested_shares_when_more_are_bounded(evaluated):
    store("profiled", 2_000, unmasked, 3, 1)
    store("tested", 1_000, unmasked, 3, 2)
    found = evaluated(bound={"tested_shares": 1, "shares": 32, "operations": "1:1:0"}).json
    assert found["bound"]["traces"] > found["bracket"]["enough"] > found["bracket"]["at_least"]
    assert not found["bracket"]["beaten"]


@pytest.mark.slow
def test_a_variable_that_holds_no_key_gets_its_bound_alone(evaluated):
    store("profiled", 1_000, apart, 1, 1)
    store("tested", 1_000, apart, 1, 2)
    found = evaluated(profile={"variable": "masks:0"}).json
    assert found["bound"]["traces"] and found["bracket"]["obstacle"] and found["attack"] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "step", [{"step": "static", "max_shift": 8}, {"step": "elastic", "reference_trace": 1}]
)
def test_sets_that_were_aligned_apart_are_attacked_on_one_time_base(evaluated, step):
    pattern = np.random.default_rng(0).normal(0, 30, 80)

    def late_by(least):
        def leak(sbox, masks):
            signal = pattern + np.pad(apart(sbox, masks), [(0, 0), (24, 24)])
            delays = least + np.random.default_rng(least).integers(0, 5, (len(sbox), 1))
            return np.take_along_axis(signal, (np.arange(80) - delays) % 80, axis=1)

        return leak

    store("profiled", 1_500, late_by(0), 0.5, 1)
    store("tested", 500, late_by(7), 0.5, 2)
    found = evaluated(profile={"masks": ["masks:0"]}, process=[step], ttest={"orders": "1"}).json
    assert found["attack"]["ranks"] == [1] * 16


@pytest.mark.slow
def test_one_byte_that_gives_way_is_a_leak_at_the_order_of_its_shares(evaluated):
    def one(sbox, masks):
        return apart(sbox, masks)[:, [9, 25]]

    store("profiled", 2_000, one, 0.5, 1)
    store("tested", 1_000, one, 0.5, 2)
    sections = {"ttest": {"orders": "1-2", "tests": ["samples"]}}
    found = evaluated(profile={"masks": ["masks:0"]}, **sections).json
    assert (found["ttest"]["verdict"], found["attack"]["ranks"][9]) == ("not_detected", 1)
    assert found["verdict"] == "leak"


@pytest.mark.slow
def test_one_mask_that_serves_all_parts_is_not_taken_for_the_first_of_a_run(evaluated):
    def ninth(sbox, masks):
        return weight(np.hstack([sbox ^ masks[:, :1], masks[:, :1]])) * (
            1 + 2 * (np.arange(17) == 9)
        )

    store("profiled", 3_000, ninth, 3, 1)
    store("tested", 200, ninth, 3, 2)
    found = evaluated(profile={"masks": ["masks:0"], "attack": False}, ttest={"orders": "1"}).json
    assert found["bound"]["snr"] == pytest.approx(0.25, rel=0.5)


@pytest.mark.slow
def test_samples_that_the_t_test_excludes_teach_the_attack_nothing(evaluated):
    def public(sbox, masks):
        # Under one key, a look-up at the plaintext cannot be told from a leak of the key.
        return np.hstack([(aes.INVERSE_SBOX[sbox[:, :2]] ^ KEY[:2]) % 7, 0 * masks])

    store("profiled", 1_000, lambda *both: np.roll(apart(*both), 2, axis=1)[:, :18], 1, 1)
    store("tested", 12_000, public, 0.3, 2)
    sections = {"bound": {"tested_shares": 2}, "ttest": {"exclude": ["0:2"]}}
    found = evaluated(**sections).json
    assert found["verdict"] == "not_detected" and found["attack"]["ranks"][:2] != [1, 1]


@pytest.mark.slow
def test_an_attack_that_failed_counts_the_templates_that_learnt_nothing(evaluated):
    store("profiled", 500, unmasked, 1, 1)
    store("tested", 1_000, lambda sbox, _: 0 * sbox[:, :2], 1, 2)
    found = evaluated(bound={"tested_shares": 2}, ttest={"orders": "1"}).json
    weak = sum(not each["informative"] for each in found["bracket"]["profile"]["shares"])
    assert weak > 12 and f"{weak} of 16" in Path("out/report.html").read_text("utf-8")
