"""`profile` and `attack` on simulated leakage."""

import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import signal, stats

from leakgauge.analysis import attack, load_templates, profile
from leakgauge.ciphers import CIPHERS, aes
from leakgauge.errors import InputError
from leakgauge.traces import open_traces, write_store
from leakgauge.traces.views import Selection

KEY = np.arange(40, 56, dtype=np.uint8)
OTHER_KEY = KEY[::-1].copy()
FIXTURE = Path(__file__).with_name("templates-format-1.h5")


def weight(values):
    return np.unpackbits(values[..., np.newaxis].view(np.uint8), axis=-1).sum(axis=-1, dtype=int)


def campaign(seed, count, leak, key=None, noise=1.0):
    """`leak` takes the S-box outputs and the columns, and returns the signal."""
    rng = np.random.default_rng(seed)
    plaintext, keys, masks, more = rng.integers(0, 256, (4, count, 16), np.uint8)
    keys[:] = keys if key is None else key
    columns = {"plaintext": plaintext, "key": keys, "masks": masks, "more": more}
    clean = leak(aes.first_round_sbox(plaintext, keys), columns)
    white = rng.standard_normal(clean.shape)
    return open_traces(clean + noise * signal.lfilter([0.8], [1, -0.6], white), columns=columns)


def spaced(values, gap=3):
    """Put quiet samples between the columns."""
    spread = np.zeros((len(values), gap * values.shape[1]))
    spread[:, 1::gap] = values
    return spread


def plain(sbox, _):
    return spaced(weight(sbox[:, :2]))


def two_shares(sbox, columns):
    return spaced(weight(np.hstack([sbox ^ columns["masks"], columns["masks"]])))


def codes(result):
    return [each.code for each in result.warnings]


def test_two_commands_recover_the_key_of_a_two_share_aes(leakgauge):
    for name, traces in {
        "known": campaign(1, 3_000, two_shares, noise=0.5),
        "unknown": campaign(2, 300, two_shares, KEY, noise=0.5),
    }.items():
        whole = traces.read(columns=["plaintext", "key", "masks"][: 3 if name == "known" else 1])
        with write_store(f"{name}.h5") as append:
            append(whole.samples.astype(np.float32), whole.columns)
    learning = "profile", "known.h5", "--variable", "sbox:all", "--mask", "masks:all", "-o", "t.h5"
    made = leakgauge(*learning, "--json").json
    assert [each["strongest_sample"] for each in made["shares"]] == list(range(1, 96, 3))
    assert made["shares"][2]["share"] == "sbox:2^masks:2" and not made["warnings"]
    blind = leakgauge("attack", "unknown.h5", "--templates", "t.h5", "--json").json
    assert (blind["key"], blind["ranks"], blind["log2_rank"]) == (KEY.tobytes().hex(), None, None)
    known = "attack", "unknown.h5", "--templates", "t.h5", "--key", KEY.tobytes().hex(), "--json"
    found = leakgauge(*known).json
    assert (found["ranks"], found["log2_rank"]) == ([1] * 16, {"low": 0, "high": 0})
    before = Path("t.h5").read_bytes()
    assert leakgauge(*learning).status == 2 and Path("t.h5").read_bytes() == before
    assert leakgauge("info", "t.h5").status == 2


def test_the_perceived_information_is_that_of_the_true_model():
    rng = np.random.default_rng(3)
    values = rng.integers(0, 256, 25_000, np.uint8)
    samples = spaced(weight(values)[:, np.newaxis]) + rng.standard_normal((25_000, 3))
    x, chances = np.linspace(-8, 16, 4_001), stats.binom.pmf(range(9), 8, 0.5)
    density = chances @ stats.norm.pdf(x - np.arange(9)[:, np.newaxis])
    exact = (-np.sum(density * np.log(density)) * (x[1] - x[0]) - stats.norm.entropy()) / np.log(2)
    result = profile(samples, values)
    assert result.pi[0] == pytest.approx(exact, abs=3 * result.part_pi[1, 0])
    assert result.part_pi[1, 0] < 0.02 and result.rows[0]["model"] == "regression"


def test_the_likelihoods_are_those_of_scalibs_discriminant():
    from scalib.modeling import Lda, LdaAcc

    rng = np.random.default_rng(4)
    values, table = rng.integers(0, 16, 40_000, np.uint8), rng.normal(0, 100, (16, 4))
    noise = signal.lfilter([100], [1, -0.6], rng.standard_normal((40_000, 4)))
    samples = (table[values] + noise).astype(np.int16)
    sums = LdaAcc(nc=16, pois=[[0, 1, 2, 3]])
    sums.fit_u(samples, values[:, np.newaxis].astype(np.uint16))
    result = profile(samples, values)
    ours = result.templates.likelihoods(samples[:500])["labels:0"][:, :16]
    theirs = Lda(sums, p=4).predict_proba(samples[:500])[0]
    assert result.rows[0]["model"] == "discriminant"
    np.testing.assert_allclose(ours / ours.sum(axis=1, keepdims=True), theirs, atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_noise_gives_no_information_and_no_leak(seed):
    def nothing(sbox, _):
        return np.zeros((len(sbox), 20))

    result = profile(campaign(seed, 2_000, nothing), "sbox:0-3")
    assert codes(result) == ["templates_uninformative"]
    assert (result.pi < 3 * result.part_pi[1] + 1e-9).all()
    found = attack(campaign(9, 500, nothing, KEY), result)
    assert found.leakage is None and not found.recovered


def test_a_masked_variable_without_its_masks_is_uninformative():
    assert codes(profile(campaign(1, 2_000, two_shares), "sbox:0")) == ["templates_uninformative"]


def test_shares_that_leak_are_not_written_off_where_their_joint_information_is_negative():
    result = profile(campaign(1, 2_000, two_shares), "sbox:0", "masks:0")
    negative = replace(result, part_pi=result.part_pi * [[-1], [1]])
    assert ["attack may work" in str(each) for each in (result, negative)] == [False, True]


def test_the_neighbours_of_a_leak_cancel_its_noise():
    traces, gain = campaign(1, 25_000, plain, noise=3), (1 + 0.6**2) / (1 - 0.6**2)
    for points, snr in ((1, 2 / 9), (200, gain * 2 / 9)):
        pi = profile(traces, "sbox:0", points=points).pi[0]
        assert pi == pytest.approx(np.log2(1 + snr) / 2, abs=0.035)


@pytest.mark.parametrize("order", [1, 2])
def test_a_leak_of_the_plaintext_does_not_pass_for_the_key_of_a_one_key_profile(order):
    def text(_, columns):
        own = weight(columns["plaintext"][:, :4])
        return spaced(own + 0.2 * own**2)

    result = profile(campaign(1, 8_000, text, KEY, noise=0.2), "sbox:0-3", order=order)
    assert "profile_under_one_key" in codes(result)
    assert attack(campaign(2, 1_000, text, KEY, noise=0.2), result).leakage is None


def test_a_one_key_profile_finds_another_key_in_a_leak_that_is_no_sum_of_bits():
    table = np.random.default_rng(0).normal(0, 1.5, 256)

    def leak(sbox, columns):
        return spaced(np.hstack([table[sbox[:, :2]], 3 * weight(columns["plaintext"][:, :2])]))

    result = profile(campaign(1, 10_000, leak, KEY), "sbox:0-1")
    assert [row["model"] for row in result.rows] == ["discriminant"] * 2
    assert attack(campaign(2, 30, leak, OTHER_KEY), result).ranks == [1, 1]


def test_three_shares_are_joined_and_one_mask_serves_all_parts():
    def leak(sbox, columns):
        masks, common = columns["masks"][:, :2], columns["more"][:, :1]
        return spaced(weight(np.hstack([sbox[:, :2] ^ masks ^ common, masks, common])))

    result = profile(campaign(1, 3_000, leak, noise=0.3), "sbox:0-1", ["masks:0-1", "more:0"])
    assert len(result.rows) == 5
    assert attack(campaign(2, 400, leak, KEY, noise=0.3), result).ranks == [1, 1]


def test_masks_that_take_few_values_are_credited_with_no_others():
    def leak(sbox, columns):
        columns["masks"] &= 0x0F
        return spaced(weight(sbox[:, :1] ^ columns["masks"][:, :1]))

    result = profile(campaign(1, 3_000, leak, noise=0.3), "sbox:0", "masks:0")
    assert result.informative.tolist() == [True, False] and result.pi[0] > 0.3
    assert attack(campaign(2, 100, leak, KEY, noise=0.3), result).ranks == [1]


def test_powers_find_unknown_shares_that_leak_together():
    def leak(sbox, columns):
        return spaced(
            weight(sbox[:, :2] ^ columns["masks"][:, :2]) + weight(columns["masks"][:, :2])
        )

    learning, attacked = campaign(1, 8_000, leak, noise=0.5), campaign(2, 600, leak, KEY, 0.5)
    found = attack(attacked, profile(learning, "sbox:0-1", order=2))
    assert (found.ranks, found.order) == ([1, 1], 2)
    assert not profile(learning, "sbox:0-1").informative.any()


@pytest.mark.slow
def test_a_sixteen_bit_product_gives_up_its_coefficients():
    cipher = next(each for each in CIPHERS.values() if each.name.lower() == "ml-kem-512")
    name, product = max(cipher.intermediates.items(), key=lambda each: each[1].bits)
    variable = f"{next(key for key in CIPHERS if CIPHERS[key] is cipher)}.{name}:0-1"

    def taken(seed, count):
        rng = np.random.default_rng(seed)
        texts = rng.integers(0, 256, (count, cipher.column_bytes(product.text)), np.uint8)
        key = rng.integers(0, 256, cipher.key_bytes, np.uint8) & 0x77
        leak = spaced(weight(product.compute(texts, key)[:, :2].copy()))
        columns = {product.text: texts, "key": np.tile(key, (count, 1))}
        return open_traces(rng.normal(leak), columns=columns)

    result = profile(taken(1, 500), variable)
    assert result.templates.n_values == 1 << 16 and result.informative.all()
    assert attack(taken(2, 60), result).ranks == [1, 1]


@pytest.fixture(scope="module")
def learnt():
    return profile(campaign(1, 2_000, plain), "sbox:0-1")


def changed(traces, change):
    whole = traces.read()
    return open_traces(change(whole.samples.copy()), columns=whole.columns)


def test_noise_free_and_repeated_samples_give_finite_scores():
    def leak(sbox, _):
        return np.tile(spaced(weight(sbox[:, :2])), 3)

    result = profile(campaign(1, 1_000, leak, noise=0), "sbox:0-1")
    assert result.pi == pytest.approx(2.544, abs=0.25)  # The entropy of a byte's weight.
    found = attack(campaign(2, 12, leak, KEY, noise=0), result)
    assert found.ranks == [1, 1] and np.isfinite(found.scores).all()


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1, 1e9)])
def test_units_do_not_matter(learnt, scale, offset):
    other = profile(changed(campaign(1, 2_000, plain), lambda x: x * scale + offset), "sbox:0-1")
    assert other.pi == pytest.approx(learnt.pi, rel=1e-3)


def test_glitches_do_not_rule_out_the_key(learnt):
    def glitched(samples):
        samples[[3, 17], 1] += 60, -60
        return samples

    assert attack(changed(campaign(2, 60, plain, KEY), glitched), learnt).ranks == [1, 1]


def test_templates_follow_another_level_and_say_so(learnt):
    traces = campaign(2, 100, plain, KEY)
    assert codes(attack(traces, learnt)) == []
    shifted = attack(changed(traces, lambda samples: samples + 25), learnt)
    assert (shifted.ranks, codes(shifted)) == ([1, 1], ["level_shifted"])


def test_the_history_is_that_of_attacks_on_fewer_traces(learnt):
    traces = open_traces(campaign(2, 1_500, plain, KEY, noise=1), skip="3,20:30")
    whole = attack(traces, learnt)
    for count in (7, 25, 1_200):
        part = attack(Selection(traces, slice(count)), learnt)
        at = whole.counts.tolist().index(count)
        np.testing.assert_allclose(whole._scores.history[at], part.scores, rtol=1e-4, atol=1e-3)


def test_points_count_as_in_the_input():
    window = open_traces(campaign(1, 2_000, plain), samples=slice(3, 6))
    result = profile(window, "sbox:1")
    assert result.rows[0]["strongest_sample"] == 4
    assert attack(campaign(2, 40, plain, KEY), result).ranks == [1]
    with pytest.raises(InputError, match="sample 3"):
        attack(open_traces(campaign(2, 40, plain, KEY), samples=slice(3)), result)


def test_templates_of_a_column_attack_the_intermediate_that_it_holds():
    whole = campaign(1, 2_000, plain).read()
    labels = aes.first_round_sbox(whole.columns["plaintext"], whole.columns["key"])[:, 1]
    result, traces = profile(whole.samples, labels), campaign(2, 40, plain, KEY)
    assert attack(traces, result, variable="sbox:1").ranks == [1]
    for variable in (None, "sbox:0-1"):
        with pytest.raises(InputError):
            attack(traces, result, variable=variable)


def test_the_flags_that_are_advised_for_a_column_of_several_masks_name_each_mask():
    with pytest.raises(InputError) as refusal:
        profile(campaign(1, 100, two_shares), "sbox:0-1", ["masks:4-7"])
    assert str(refusal.value).split()[-4:] == ["--mask", "masks:4-5", "--mask", "masks:6-7"]


def test_known_masks_are_taken_off_where_the_variable_names_them():
    result = profile(campaign(1, 2_000, two_shares), "sbox:0-1^masks:0-1")
    assert attack(campaign(2, 40, two_shares, KEY), result).ranks == [1, 1]


@pytest.mark.parametrize(
    ("variable", "masks", "count"),
    [
        ("sbox:0-3", ["masks:0-1"], 100),
        ("sbox:0", ["masks:0", "masks:0"], 100),
        ("masks:0", ["masks:0"], 100),
        ("sbox:0", ["absent:0"], 100),
        ("sbox:0", [], 20),
    ],
)
def test_what_cannot_be_profiled_is_refused(variable, masks, count):
    with pytest.raises(InputError):
        profile(campaign(1, count, plain), variable, masks)


def test_a_file_gives_the_scores_of_the_templates_in_memory(learnt, tmp_path):
    learnt.save(tmp_path / "t.h5")
    traces = campaign(2, 20, plain, KEY)
    found, expected = (attack(traces, each).scores for each in (tmp_path / "t.h5", learnt))
    np.testing.assert_array_equal(found, expected)


def test_templates_of_format_1_still_attack():
    def leak(sbox, _):
        return np.pad(10.0 * weight(sbox[:, :1]) - 40, [(0, 0), (5, 6)])

    assert load_templates(FIXTURE).labels == ["sbox:0"]
    assert attack(campaign(2, 200, leak, KEY, noise=20), FIXTURE).ranks == [1]


@pytest.mark.parametrize("fault", ["changed", "cut", "newer", "other", "absent"])
def test_a_file_that_is_not_whole_templates_is_refused(fault, tmp_path):
    path = Path(shutil.copy(FIXTURE, tmp_path))
    with h5py.File(path, "r+") as file:
        file["shares/0/low"][0, 0] += fault == "changed"
        file.attrs["leakgauge_templates"] = 1 + (fault == "newer")
        if fault == "other":
            del file.attrs["leakgauge_templates"]
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:3_000])
    with pytest.raises(InputError, match=tmp_path.name):
        load_templates(tmp_path / "absent.h5" if fault == "absent" else path)


def test_a_leak_of_the_plaintext_under_smooth_noise_does_not_pass_for_the_profiles_key():
    def taken(seed, count):
        rng = np.random.default_rng(seed)
        plaintext = rng.integers(0, 256, (count, 16), np.uint8)
        noise = signal.lfilter([0.14], [1, -0.99], rng.normal(size=(count, 220)))[:, 100:]
        peaks = np.exp(-(((np.arange(120) - np.arange(15, 120, 30)[:, np.newaxis]) / 3) ** 2) / 2)
        samples = weight(plaintext[:, :4]) @ peaks + noise
        return open_traces(samples, columns={"plaintext": plaintext}, key=KEY)

    templates = profile(taken(1, 5_000), "sbox:0-3")
    found = attack(taken(2, 5_000), templates, history=False)
    assert (found.leakage, templates.informative.any()) == (None, False)


@pytest.mark.parametrize("rows", [[5, 700, 701, 1_300], [1_900]])
def test_glitches_in_a_profile_are_left_out(rows):
    def glitched(samples):
        samples[rows] += np.random.default_rng(0).normal(0, 500, (len(rows), samples.shape[1]))
        return samples

    clean = campaign(1, 2_000, plain)
    found = profile(changed(clean, glitched), "sbox:0-1")
    assert codes(found) == ["glitches_left_out"] and found.templates.n_traces == 2_000 - len(rows)
    np.testing.assert_allclose(found.pi, profile(clean, "sbox:0-1").pi, atol=0.03)


def test_the_strong_leak_of_a_rare_value_is_no_glitch():
    def zero(sbox, _):
        return spaced(50 * (sbox[:, :1] == 0))

    templates = profile(campaign(1, 5_000, zero), "sbox:0")
    assert templates.templates.n_traces == 5_000
    assert attack(campaign(2, 1_500, zero, KEY), templates).ranks == [1]


def test_glitches_move_neither_the_scores_nor_the_level(learnt):
    clean = campaign(2, 400, plain, KEY)
    raised = changed(clean, lambda samples: samples + 300 * (np.arange(400) >= 380)[:, None])
    found = attack(raised, learnt)
    np.testing.assert_allclose(found.scores, attack(Selection(clean, slice(380)), learnt).scores)
    assert not codes(found)


def test_one_byte_alone_is_recovered_once_its_score_is_significant():
    templates = profile(campaign(1, 2_000, plain), "sbox:0")
    found = attack(campaign(2, 200, plain, KEY), templates)
    assert (found.significant.tolist(), found.recovered, found.leakage) == ([True], True, "leak")


def test_sharp_templates_find_nothing_significant_in_noise():
    templates = profile(campaign(1, 2_000, two_shares, noise=0.05), "sbox:all", "masks:all")
    for count, noise in ((2, 1), (5, 30), (300, 0.01), (300, 1)):
        quiet = campaign(2, count, lambda sbox, _: np.full((len(sbox), 96), 0.0), KEY, noise)
        assert not attack(quiet, templates, alpha=0.01, history=False).significant.any()


def test_a_leak_is_found_under_noise_that_all_samples_share():
    def hummed(sbox, _):
        hum = np.random.default_rng(0).normal(0, 300, (len(sbox), 1))
        return spaced(weight(sbox[:, :4]), 100) + hum

    found = profile(campaign(1, 2_000, hummed), "sbox:0-3")
    assert [row["strongest_sample"] for row in found.rows] == [1, 101, 201, 301]
    assert found.pi.min() > 0.5
