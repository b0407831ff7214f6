import json
import re
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from leakgauge.analysis.attacks.correlation.cpa import cpa
from leakgauge.analysis.attacks.targets import Hypothesis
from leakgauge.ciphers import aes
from leakgauge.errors import InputError
from leakgauge.evaluation.report import FILES
from leakgauge.traces import open_traces, write_store

NO_PROOF = "no proof of security"


@pytest.fixture
def store(tmp_path):
    def write(samples, columns):
        with write_store(tmp_path / "set.h5", overwrite=True) as append:
            append(samples, columns)
        return "set.h5"

    return write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cw_tutorial_b5", ["{}/Tutorial_B5.cwp"]),
        ("npy_burghoorn", ["{}/traces.npy", "--column", "plaintext={}/textins.npy"]),
        ("ets_dpav2_sub", ["{}/dpa_v2_sub.ets", "--variable", "last-round"]),
    ],
)
def test_all_16_bytes_come_from_real_traces(leakgauge, shared_data, manifest, name, words):
    found = leakgauge("cpa", *(word.format(shared_data / name) for word in words), "--json").json
    expected = manifest[name]["aes"]
    assert found["key"] == expected["key"]
    assert found["confirmed"] is (None if name == "npy_burghoorn" else True)
    assert [row["samples"][0] for row in found["bytes"]] == expected["sample_of_peak"]
    peaks = [abs(row["correlation"]) for row in found["bytes"]]
    np.testing.assert_allclose(peaks, expected["abs_corr_true_key"], atol=6e-5)


def test_a_window_of_a_real_set_gives_its_key(shared_data, manifest):
    traces = open_traces(
        shared_data / "cw_tutorial_b5" / "Tutorial_B5.cwp", samples=slice(1_000, 1_800)
    )
    assert cpa(traces, history=False).key == manifest["cw_tutorial_b5"]["aes"]["key"]


@pytest.mark.slow
def test_real_jittered_traces_give_their_key_only_once_aligned(
    leakgauge, shared_data, manifest, undrawn
):
    project, expected = shared_data / "cw_jitter" / "jittertime.cwp", manifest["cw_jitter"]
    before = cpa(project, history=False, search=0)
    assert (before.key, before.confirmed) == (expected["aes_unaligned"]["best_guess"], False)
    words = "--method", "static", "--max-shift", 700, "-o", "aligned.h5"
    assert leakgauge("align", project, *words).status == 0
    after = leakgauge("cpa", "aligned.h5", "--json").json
    assert (after["key"], after["ranks"]) == (expected["aes"]["key"], [1] * 16)


@pytest.mark.parametrize("variable", ["sbox", "last-round"])
def test_a_key_that_was_not_given_is_confirmed_by_a_pair(leakgauge, store, device, key, variable):
    name = store(*device(200, variable=variable))
    found = leakgauge("cpa", name, "--variable", variable, "--json").json
    assert (found["key"], found["ranks"], found["confirmed"]) == (key.tobytes().hex(), None, True)
    assert found["warnings"] == []


def test_without_a_pair_a_key_is_only_a_guess(device):
    samples, columns = device(200)
    result = cpa(open_traces(samples, columns={"plaintext": columns["plaintext"]}), history=False)
    assert (result.recovered, result.headline()) == (None, "Key guessed, but not confirmed")
    traces = open_traces(samples[:, :1], columns={"plaintext": columns["plaintext"]})
    assert cpa(traces, history=False).headline().endswith("confirmed: 1 of 16 bytes significant")


def test_a_guess_that_mostly_stands_out_is_not_called_a_failure(device):
    samples, columns = device(200)
    del columns["ciphertext"]
    for n_leaks, failed in ((15, False), (1, True)):
        result = cpa(open_traces(samples[:, :n_leaks], columns=columns), history=False)
        assert (NO_PROOF in str(result)) is failed


def test_the_pair_that_is_shown_is_one_that_the_key_fits(device):
    samples, columns = device(200)
    columns["ciphertext"][0] ^= 1
    result = cpa(open_traces(samples, columns=columns), history=False)
    shown = re.findall("[0-9a-f]{32}", str(result))[1:]
    assert shown == [columns[name][1].tobytes().hex() for name in ("plaintext", "ciphertext")]


@pytest.mark.parametrize(
    ("mistake", "way_out"),
    [
        (lambda x, texts: cpa(x, key="00"), "open_traces(traces, key="),
        (lambda x, texts: cpa(x, textin=texts), "columns={'plaintext'"),
        (lambda x, texts: cpa(open_traces(x, columns={"textin": texts})), "plaintext=textin"),
        (lambda x, texts: cpa([SimpleNamespace(wave=row) for row in x]), "project.waves"),
        (lambda x, texts: cpa(SimpleNamespace(waves=x)), "project.waves"),
        (lambda x, texts: aes.encrypt(texts, "00" * 16), "bytes.fromhex"),
    ],
)
def test_habits_from_other_tools_are_shown_the_way_out(device, mistake, way_out):
    samples, columns = device(20)
    with pytest.raises(InputError, match=re.escape(way_out)):
        mistake(samples, columns["plaintext"])


def test_noise_gives_no_key_and_no_proof(leakgauge, store, device):
    text = leakgauge("cpa", store(*device(100, gain=0)), "--search", 8).out
    for words in ("Key not recovered.", "not significant for any byte", "not fit", NO_PROOF):
        assert words in text


def test_one_byte_that_does_not_leak_is_named(device):
    samples, columns = device(200)
    text = str(cpa(open_traces(np.delete(samples, 6, axis=1), columns=columns), search=0))
    for words in ("15 of 16 bytes significant", "not significant for byte 6:", NO_PROOF):
        assert words in text


def test_a_lone_byte_that_is_right_by_luck_is_not_recovered(device):
    samples, columns = device(100, gain=0)
    traces = open_traces(samples, columns=columns)
    lucky = bytes(cpa(traces, "sbox:0").guesses.tolist() * 16)
    result = cpa(open_traces(traces, key=lucky), "sbox:0")
    assert (result.ranks, result.recovered, "by luck" in result.headline()) == ([1], None, True)


@pytest.mark.slow
def test_noise_is_significant_about_as_often_as_alpha_says(device):
    sets = (
        open_traces(x, columns=columns) for x, columns in (device(200, gain=0) for _ in range(20))
    )
    alarms = sum(cpa(each, alpha=0.2, history=False, search=0).significant.sum() for each in sets)
    assert 40 < alarms < 90  # 64 are expected.


def test_a_wrong_given_key_is_pointed_out(leakgauge, store, device, key):
    found = leakgauge("cpa", store(*device(200)), "--key", "00" * 16, "--json").json
    assert (found["key"], found["recovered"]) == (key.tobytes().hex(), True)
    assert [notice["code"] for notice in found["warnings"]] == ["key_mismatch"]


@pytest.mark.parametrize("variable", ["sbox", "last-round"])
@pytest.mark.parametrize("n_inputs", [1, 2])
def test_fixed_inputs_are_refused_and_give_no_key_of_zeros(rng, variable, n_inputs):
    plaintext = np.tile(rng.integers(0, 256, (n_inputs, 16), np.uint8), (50, 1))
    columns = {"plaintext": plaintext, "ciphertext": aes.encrypt(plaintext, np.zeros(16, np.uint8))}
    with pytest.raises(InputError, match="same in all 50 usable traces"):
        cpa(open_traces(rng.normal(size=plaintext.shape), columns=columns), variable)


@pytest.mark.parametrize(("interleaved", "advice"), [(True, "campaign.kind"), (False, "--traces")])
def test_several_keys_get_advice_that_can_be_followed(rng, device, interleaved, advice):
    (samples, columns), keys = device(100), np.zeros((100, 16), np.uint8)
    keys[50:] = rng.integers(0, 256, (50 if interleaved else 1, 16))
    columns["key"] = rng.permutation(keys) if interleaved else keys
    with pytest.raises(InputError, match=advice):
        cpa(open_traces(samples, columns=columns))


def test_bytes_that_never_vary_are_not_recovered_under_a_key_of_zeros(rng, weight):
    plaintext = rng.integers(0, 256, (100, 16), np.uint8)
    plaintext[:, 14:] = 7
    columns = {"plaintext": plaintext, "ciphertext": aes.encrypt(plaintext, np.zeros(16, np.uint8))}
    samples = rng.normal(weight(aes.SBOX[plaintext]), 0.5)
    result = cpa(open_traces(samples, columns=columns), history=False, search=0)
    assert (result.key, result.recovered) == ("00" * 16, False)
    assert "at most 1 value(s) in byte(s) 14, 15." in result.warnings[0].message


@pytest.mark.parametrize(("repeats", "codes"), [(1, []), (20, ["few_inputs"])])
def test_a_few_inputs_that_repeat_get_a_warning(device, repeats, codes):
    samples, columns = device(8)
    plaintext = columns["plaintext"].repeat(repeats, axis=0)
    traces = open_traces(samples.repeat(repeats, axis=0), columns={"plaintext": plaintext})
    assert [notice.code for notice in cpa(traces, history=False).warnings] == codes


def test_a_key_that_no_pair_can_check_is_doubted_if_others_are_significant(device, key):
    samples, columns = device(200)
    traces = open_traces(samples, columns={"plaintext": columns["plaintext"]})
    wrong, right = (cpa(open_traces(traces, key=k), "sbox:0") for k in (bytes(16), key.tobytes()))
    assert ("check that key" in str(wrong), "check that key" in str(right)) == (True, False)


def test_a_guess_that_ties_with_the_right_one_puts_no_doubt_on_the_key(rng):
    text = rng.integers(0, 256, (500, 1), np.uint8)
    weights = np.unpackbits(np.arange(256, dtype=np.uint8)[:, np.newaxis], axis=1).sum(axis=1)
    linear = Hypothesis(
        "linear",
        lambda columns: weights[columns["text"].reshape(-1, 1) ^ np.arange(256)],
        0x3C,
        ("text",),
    )
    result = cpa(open_traces(rng.normal(weights[text ^ 0x3C]), columns={"text": text}), linear)
    assert result.ranks == [2] and "check that key" not in str(result)


def test_a_fixed_group_is_left_out(device, key):
    samples, columns = device(400)
    samples[::2] = samples[0] + 5
    for text in columns.values():
        text[::2] = text[0]
    result = cpa(open_traces(samples, columns=columns), history=False)
    assert (result.key, result.n_traces) == (key.tobytes().hex(), 200)
    assert [notice.code for notice in result.warnings] == ["fixed_group_left_out"]


@pytest.mark.parametrize("pair", [[103, 107], pytest.param([105, 105], marks=pytest.mark.slow)])
def test_two_shares_fall_at_order_2_and_not_at_order_1(leakgauge, store, rng, key, weight, pair):
    plaintext, mask = rng.integers(0, 256, (2, 3_000, 16), np.uint8)
    samples = rng.normal(50, 0.5, (3_000, 110))
    samples[:, pair[0]] += weight(mask[:, 2])
    samples[:, pair[1]] += weight(mask[:, 2] ^ aes.SBOX[plaintext[:, 2] ^ key[2]])
    words = "cpa", store(samples, {"plaintext": plaintext}), "--variable", "sbox:2", "--json"
    first, second = (
        leakgauge(*words, "--samples", "100:", "--order", order).json["bytes"][0]
        for order in (1, 2)
    )
    assert not first["significant"]
    assert (second["guess"], second["samples"], second["significant"]) == (key[2], pair, True)


def test_experiments_are_attacks_on_disjoint_ranges(device, key):
    samples, columns = device(305, noise=2.5)
    traces = open_traces(samples, columns=columns, key=key.tobytes())
    experiments = cpa(traces, "sbox:0-1", experiments=5).experiments
    parts = (open_traces(traces, traces=slice(61 * at, 61 * at + 61)) for at in range(5))
    ranks = np.array([cpa(part, "sbox:0-1", history=False).ranks for part in parts])
    assert (experiments.counts[-1], len(np.unique(ranks)) > 2) == (61, True)
    assert experiments.guessing_entropy[-1].tolist() == ranks.mean(axis=0).tolist()
    assert experiments.success_rate[-1].tolist() == (ranks == 1).mean(axis=0).tolist()
    assert experiments.key_success_rate[-1] == (ranks.max(axis=1) == 1).mean()


@pytest.mark.parametrize(("gain", "entropy", "rate"), [(1, 1, 1), (0, 128.5, 0)])
def test_guessing_entropy_falls_only_with_a_leak(device, key, gain, entropy, rate):
    samples, columns = device(350, gain=gain)
    traces = open_traces(samples, columns=columns, key=key.tobytes())
    experiments = cpa(traces, "sbox:0-7", experiments=5, history=False).experiments
    assert experiments.guessing_entropy[-1].mean() == pytest.approx(entropy, rel=0.25)
    assert experiments.key_success_rate[-1] == rate


def test_guesses_that_cannot_be_told_apart_are_not_first(device, key, weight):
    def predict(columns):
        return np.repeat(weight(aes.SBOX[columns["plaintext"][:, :1] ^ key[0]]), 2, axis=1)

    samples, columns = device(100)
    result = cpa(
        open_traces(samples, columns=columns), Hypothesis("twins", predict, 0, n_guesses=2)
    )
    assert (result.ranks, result.recovered) == ([2], False)


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_report_holds_the_figures_and_the_numbers(
    leakgauge, store, device, key, tmp_path, undrawn, order
):
    words = "--key", key.tobytes().hex(), "--variable", "sbox:0-2", "--order", order
    name, folder = store(*device(100)), tmp_path / "out"
    found = leakgauge("cpa", name, *words, "--experiments", 2, "-o", "out", "--json").json
    figures = {path.stem for path in (folder / "figures").iterdir()}
    assert figures == {"cpa", "cpa-ranks", "cpa-experiments"}
    assert json.loads((folder / "results.json").read_text())["cpa"]["ranks"] == found["ranks"]
    assert "disjoint experiments of 50 traces" in (folder / "report.html").read_text("utf-8")
    with h5py.File(folder / "cpa.h5") as file:
        assert file["best"].shape == (3, 16 if order == 1 else 136)
        assert file["scores"][:].argmax(axis=1).tolist() == [row["guess"] for row in found["bytes"]]
    leakgauge("cpa", name, "-o", "out").refused("--force")
    assert {f"figures/{name}.png" for name in figures} | {"cpa.h5"} <= set(FILES)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--variable", "masks:0"], "cannot be attacked"),
        (["--variable", "sbox:16"], "0 to 15"),
        (["--model", "distance"], "not a model"),
        (["--order", 3], "order 1 or 2"),
        (["--experiments", 2], "--key HEX"),
        (["--experiments", 6, "--key", "00" * 16], "from 2 to 5"),
        (["--key", "00" * 20], "AES-128"),
        (["--column", "key=plaintext"], "trace 1 of set.h5 has another key"),
        (["--traces", ":3"], "only 3 trace"),
        (["--alpha", 2], "alpha"),
    ],
)
def test_mistakes_get_one_message(leakgauge, store, device, words, message):
    leakgauge("cpa", store(*device(50)), *words).refused(message)


def test_missing_inputs_and_flat_traces_are_refused(leakgauge, store, device):
    samples, columns = device(50)
    leakgauge("cpa", store(samples, {})).refused("--column plaintext=FILE")
    only = {"ciphertext": columns["ciphertext"]}
    leakgauge("cpa", store(samples, only)).refused("--variable last-round")
    leakgauge("cpa", store(0 * samples, columns)).refused("identical")


def test_a_window_too_wide_for_order_2_is_refused(leakgauge, store, device):
    name = store(np.ones((10, 50_000), np.int8), device(10)[1])
    leakgauge("cpa", name, "--order", 2).refused("MB of memory", "--samples A:B")
