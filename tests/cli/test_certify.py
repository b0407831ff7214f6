import numpy as np
import pytest

from leakgauge.ciphers import aes
from leakgauge.traces import write_store

BIT = "--variable", "sbox:0", "--model", "bit:0"


@pytest.fixture
def three_shares(rng, tmp_path):
    """Fixed against random, where the first S-box's lowest bit leaks in three shares."""
    group = rng.integers(0, 2, 12_000, dtype=np.uint8)
    plaintext = rng.integers(0, 256, (12_000, 16), dtype=np.uint8) * group[:, np.newaxis]
    key = np.zeros_like(plaintext)
    bit, masks = aes.first_round_sbox(plaintext, key)[:, 0] & 1, rng.integers(0, 2, (2, 12_000))
    samples = rng.normal(scale=0.5, size=(12_000, 6))
    samples[:, 4] += masks.sum(axis=0) + (bit ^ masks[0] ^ masks[1])
    samples[:, 1] += 5 * group
    with write_store(tmp_path / "set.h5") as append:
        append(samples, {"group": group, "plaintext": plaintext, "key": key})
    return "set.h5"


@pytest.fixture
def dpa_contest(shared_data, manifest):
    key = manifest["ets_dpav2_sub"]["aes"]["key"]
    return shared_data / "ets_dpav2_sub" / "dpa_v2_sub.ets", "--key", key


def test_masked_traces_reject_the_gaussian_model_at_their_order(
    leakgauge, three_shares, tmp_path, undrawn
):
    data = leakgauge("certify", three_shares, *BIT, "--json", "-o", "out").json
    assert (data["rejected_moments"][0], data["worst_sample"], data["sample"]) == (3, 4, 4)
    assert [each["code"] for each in data["warnings"]] == [
        "fixed_group_left_out",
        "family_is_blind",
    ]
    assert data["pi_interval"][0] < 0
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "is rejected at moment" in page
    assert {"certification.h5", "information.h5"} <= {p.name for p in (tmp_path / "out").iterdir()}
    leakgauge("certify", three_shares, *BIT, "-o", "out").refused("--force")


def test_another_family_can_give_the_information(leakgauge, three_shares):
    flags = "--family", "pearson", "--pi-family", "histogram", "--folds", 5
    out = leakgauge("certify", three_shares, *BIT, *flags).out
    assert "kurtosis  passes" in out
    assert "Histograms of bit 0 of sbox:0 at sample 4" in out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--family", "histogram"], "gaussian or pearson"),
        (["--pi-family", "mixture"], "--shares"),
        (["--shares", 3], "--pi-family mixture"),
        (["--folds", 0], "folds"),
        (["--traces", ":40"], "at least 100"),
    ],
)
def test_mistaken_flags_are_refused(leakgauge, three_shares, flags, words):
    leakgauge("certify", three_shares, *BIT, *flags).refused(words)


def test_real_traces_fit_gaussian_templates_that_extract_information(leakgauge, dpa_contest):
    variable = "--variable", "last-round:8", "--model", "weight"
    data = leakgauge("certify", *dpa_contest, *variable, "--json").json
    assert (data["verdict"], data["n_traces"], data["sample_moment"]) == ("not_rejected", 20_000, 1)
    # The set's highest SNR is 0.007891, which a Gaussian channel turns into 0.0057 bits.
    assert 0 < data["pi_interval"][0] < 0.0057 < data["hi_interval"][1]


@pytest.mark.parametrize(
    ("family", "traces"),
    [pytest.param("gaussian", ":", marks=pytest.mark.slow), ("pearson", ":800")],
)
def test_the_real_sets_empty_and_tiny_classes_are_reported(leakgauge, dpa_contest, family, traces):
    flags = "--variable", "last-round:0", "--model", "weight", "--family", family
    data = leakgauge("certify", *dpa_contest, *flags, "--traces", traces, "--json").json
    warnings = {each["code"]: each["message"] for each in data["warnings"]}
    # Byte 0 stays in place, and the S-box maps no byte to itself or to its complement.
    assert data["untested_classes"] == ([0, 8] if traces == ":" else [0, 1, 7, 8])
    assert "2 of them are empty" in warnings["classes_not_certified"]
    assert "2 of them are empty" in warnings["small_profiling_classes"]
