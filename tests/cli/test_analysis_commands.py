import h5py
import numpy as np
import pytest
from scipy.io import loadmat

from leakgauge import analysis


@pytest.fixture
def leaky(tmp_path, rng):
    """Order 2 leaks at sample 12."""
    groups = rng.integers(0, 2, 4_000)
    samples = rng.normal(0, 10, (4_000, 20))
    samples[groups == 1, 12] *= 1.6
    np.save(tmp_path / "t.npy", samples.astype(np.int8))
    np.save(tmp_path / "g.npy", groups)
    return samples.astype(np.int8), groups


def test_ttest_prints_the_verdict_and_counts_from_the_input(leakgauge, leaky):
    words = "ttest", "t.npy", "--groups", "g.npy", "--samples", "10:", "--traces", "1000:"
    text = leakgauge(*words).out
    assert text.startswith("Leak at order 2: sample 12. |z| = ")
    assert "No leakage detected at order 1 in 3,000 traces." in text
    result = leakgauge(*words, "--orders", "2-3", "--json").json
    assert (result["verdict"], result["leak_order"], result["n_samples"]) == ("leak", 2, 10)
    assert result["n_traces"] == np.bincount(leaky[1][1_000:]).tolist()
    assert [(each["order"], each["leak"]) for each in result["orders"]] == [(2, True), (3, False)]


@pytest.mark.parametrize(
    ("words", "status"),
    [([], 1), (["--orders", "1"], 0), (["--orders", "1", "--traces", ":50"], 1)],
)
def test_fail_on_leak_passes_only_what_was_tested_and_clean(words, status, leakgauge, leaky):
    assert leakgauge("ttest", "t.npy", "--groups", "g.npy", *words).status == 0
    assert (
        leakgauge("ttest", "t.npy", "--groups", "g.npy", "--fail-on-leak", *words).status == status
    )


def test_two_files_against_each_other_equal_one_with_labels(leakgauge, leaky):
    samples, groups = leaky
    np.save("fixed.npy", samples[groups == 0])
    np.save("random.npy", samples[groups == 1])
    apart = leakgauge("ttest", "fixed.npy", "--against", "random.npy", "--json").json
    joined = leakgauge("ttest", "t.npy", "--groups", "g.npy", "--json").json
    assert apart["orders"] == [pytest.approx(each, abs=1e-4) for each in joined["orders"]]


@pytest.mark.usefixtures("undrawn")
def test_ttest_writes_its_report_once_unless_forced(leakgauge, leaky, tmp_path):
    words = "ttest", "t.npy", "--groups", "g.npy", "-o", "out"
    assert leakgauge(*words).status == 0
    (tmp_path / "out" / "notes.txt").write_text("mine")
    leakgauge(*words, "--orders", "1").refused("exists", "--force")
    with h5py.File("out/ttest.h5") as file:
        np.testing.assert_allclose(file["t"], analysis.ttest(*leaky).t)
    assert leakgauge("bound", "--snr", 0.01, "--shares", 4, "-o", "out", "--force").status == 0
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
    assert not (tmp_path / "out" / "ttest.h5").exists()


@pytest.mark.usefixtures("undrawn")
def test_a_files_name_stays_text_in_the_report(leakgauge, leaky, tmp_path):
    name = "a&amp; $x_$ {{7+7}}.npy"
    (tmp_path / "t.npy").rename(tmp_path / name)
    leakgauge("ttest", name, "--groups", "g.npy", "-o", "out")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert page.count("a&amp;amp; $x_$ {{7+7}}.npy") == 4


def test_convert_gives_a_store_that_tests_alike_and_spares_its_input(leakgauge, leaky):
    written = leakgauge("convert", "t.npy", "--groups", "g.npy", "-o", "s.h5", "--json").json
    assert written == leakgauge("info", "s.h5", "--json").json
    facts = [
        written[key] for key in ("n_traces", "n_samples", "dtype", "columns", "sample_interval")
    ]
    assert facts == [4_000, 20, "int8", ["group"], None]
    assert leakgauge("ttest", "s.h5").out == leakgauge("ttest", "t.npy", "--groups", "g.npy").out
    leakgauge("convert", "t.npy", "-o", "s.h5").refused("s.h5 exists")
    leakgauge("convert", "s.h5", "--traces", ":5", "-o", "s.h5", "--force").refused("is an input")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("ttest none.npy", "none.npy does not exist"),
        ("ttest t.npy", "--groups"),
        ("ttest t.npy --groups typo", "typo is neither a file nor a column"),
        ("ttest t.npy --groups short.npy", "short.npy has 3,999 labels, but t.npy has 4,000"),
        ("ttest t.npy --groups short.npy --traces :100", "3,999 labels"),
        ("ttest t.npy --groups three.npy", "trace 2 of t.npy has the label 2 in three.npy"),
        ("ttest t.npy --groups g.npy --orders 0-9", "between 1 and 6"),
        ("ttest t.npy --groups g.npy --orders two", "not a list of orders"),
        ("ttest t.npy --groups g.npy --alpha nan", "alpha"),
        ("ttest t.npy --groups g.npy --samples 5-9", "no range"),
        ("ttest t.npy --groups g.npy --sum 21", "--sum 21"),
        ("ttest t.npy --groups g.npy --against t.npy", "Give one"),
        ("ttest t.npy --groups g.npy -o t.npy", "is a file"),
        ("info t.npy --key 123", "--key"),
        ("info t.npy --column x", "NAME=FILE"),
        ("info t.npy --channel 2", "has 1 channel"),
        ("snr t.npy --variable sbox:0 --column plaintext=g.npy", "needs 16 bytes"),
        ("bound --shares 4", "exactly one"),
        ("bound --shares 4 --snr 1 --word-snr 1", "exactly one"),
        ("bound t.npy --shares 4", "--variable"),
        ("bound --shares 4 --snr 0", "SNR is 0"),
        ("bound --shares 4 --snr 1 --method power --cipher fantomas", "the exact method"),
        ("bound --shares 4 --snr 1 --success 90", "such as 0.9"),
    ],
)
def test_bad_input_gets_one_line_and_status_two(words, expected, leakgauge, leaky):
    np.save("short.npy", leaky[1][1:])
    np.save("three.npy", np.arange(4_000) % 3)
    leakgauge(*words.split(), "--json").refused(expected)


def test_a_fault_of_ours_has_status_four(leakgauge, monkeypatch):
    monkeypatch.setattr(analysis, "bound", lambda *_, **__: 1 / 0)
    outcome = leakgauge("bound", "--snr", 1, "--shares", 2)
    assert (outcome.status, outcome.out) == (4, "")


@pytest.mark.parametrize("source", [("--snr", 0.004), ("--word-snr", 0.032)])
def test_bound_gives_the_core_papers_method(source, leakgauge):
    result = leakgauge("bound", *source, "--shares", 8, "--method", "power", "--json").json
    expected = {"ideal": 59.08, "reduced": 25.32, "horizontal": 22.06}
    assert (result["snr"], result["log2_traces"]) == (0.004, pytest.approx(expected, abs=0.005))


def test_bound_gives_the_exact_methods_figures_and_what_a_target_needs(leakgauge):
    words = "bound --word-snr 0.05 --shares 32 --method exact --cipher aes --json"
    result = leakgauge(*words.split()).json
    expected = {"one_tuple": 182.96, "all_tuples": 172.80, "averaging": 97.71}
    assert result["log2_traces"] == pytest.approx(expected, abs=0.005)
    assert (result["snr"], result["word_snr"], result["noise_variance"]) == (0.05 / 32, 0.05, 160)
    mistaken = leakgauge(*words.replace("word-snr", "snr").split()).json
    assert round(mistaken["log2_traces"]["one_tuple"]) == 44
    text = leakgauge(
        "bound", "--snr", 0.004, "--shares", 8, "--method", "power", "--target-bits", 64
    ).out
    assert "ideal:      9 shares at this SNR" in text


@pytest.mark.parametrize("byte", [8, 0])
def test_the_exact_bound_of_real_traces_takes_one_bits_snr(byte, leakgauge, shared_data):
    traces = shared_data / "ets_dpav2_sub" / "dpa_v2_sub.ets"
    words = f"--variable last-round:{byte} --model weight --shares 8 --method exact --json"
    outcome = leakgauge("bound", traces, *words.split())
    assert 0.0005 < outcome.json["snr"] < 0.007891
    assert "not the" in outcome.json["snr_source"]
    assert byte or "2 of 9 classes" in outcome.err
    assert not byte or outcome.json["log2_traces"]["averaging"] > 10


def test_traces_without_noise_have_no_factor_of_noise_to_add(leakgauge, leaky):
    np.save("clean.npy", leaky[1][:, None].astype(np.int8))
    words = "bound clean.npy --column v=g.npy --variable v:0 --shares 4 --target-bits 20"
    text = leakgauge(*words.split()).out
    assert "or 4 shares at one share's SNR of 0.01" in text and "times the noise" not in text


def test_bound_from_noise_is_null(leakgauge, leaky, rng):
    np.save("t.npy", rng.normal(size=leaky[0].shape))
    words = "bound t.npy --column v=g.npy --variable v:0 --shares 4 --json"
    result = leakgauge(*words.split()).json
    assert result["log2_traces"] is None
    assert "snr_not_significant" in [warning["code"] for warning in result["warnings"]]


@pytest.mark.slow
def test_real_masked_and_agrees_with_its_authors(leakgauge, shared_data, undrawn):
    folder = shared_data / "biu_masked_and"
    words = "ttest", folder / "traces" / "*.mat", "--groups", folder / "groups.npy", "--json"
    result = leakgauge(*words, "--tests", "samples", "--no-hashes", "-o", "out").json
    peaks = [each["max_abs_t"] for each in result["orders"]]
    assert peaks == pytest.approx([2.986399, 2.401823, 2.114957, 1.602656], abs=1e-4)
    theirs = loadmat(folder / "authors" / "t_inc_all_2d_.mat")
    (theirs,) = (values for name, values in theirs.items() if not name.startswith("_"))
    with h5py.File("out/ttest.h5") as file:
        np.testing.assert_allclose(file["t"][:2, ::2], theirs.reshape(2, 300), atol=1e-4)


@pytest.mark.slow
def test_real_masked_and_leaks_when_summed(leakgauge, shared_data):
    folder = shared_data / "biu_masked_and"
    words = "ttest", folder / "traces" / "*.mat", "--groups", folder / "groups.npy", "--json"
    summed = leakgauge(*words, "--traces", "100:", "--samples", "100:600", "--sum", 500).json
    assert summed["leak_order"] == 2
    assert summed["orders"][1]["max_abs_t"] == pytest.approx(8.46, abs=0.005)
    assert summed["orders"][1]["sample"] == 100


def test_real_dpa_contest_traces_give_the_reference_t_and_snr(leakgauge, shared_data):
    folder = shared_data / "ets_dpav2_sub"
    traces = folder / "dpa_v2_sub.ets"
    first = leakgauge("ttest", traces, "--groups", folder / "groups.npy", "--json").json["orders"][
        0
    ]
    assert (first["max_abs_t"], first["sample"]) == (pytest.approx(22.29454, abs=1e-4), 43)
    words = "snr", traces, "--model", "weight", "--json", "--variable"
    result = leakgauge(*words, "last-round:8").json
    assert (result["snr"], result["sample"]) == (pytest.approx(0.007891, abs=1e-6), 48)
    assert "2 of 9 classes" in leakgauge(*words, "last-round:0").err
