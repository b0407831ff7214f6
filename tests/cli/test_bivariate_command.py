import json

import h5py
import numpy as np
import pytest


@pytest.fixture
def files(rng, tmp_path):
    """Shares at samples 3 and 7, as one set with labels and as a file for each group."""
    groups, mask, secret = rng.integers(0, 2, (3, 3_000))
    samples = rng.normal(scale=0.5, size=(3_000, 10))
    samples[:, 3] += mask
    samples[:, 7] += mask ^ (secret * groups)
    parts = {"fixed": samples[groups == 0], "random": samples[groups == 1]}
    for name, array in {"set": samples, "labels": groups, **parts}.items():
        np.save(tmp_path / f"{name}.npy", array)
    return "set.npy", "--groups", "labels.npy"


def test_leaking_pair_is_named_reported_and_fails_the_gate(leakgauge, files, tmp_path):
    words = "--samples", "2:", "-o", "out", "--fail-on-leak", "--json"
    outcome = leakgauge("bivariate", *files, *words)
    assert (outcome.status, outcome.json["leak"], outcome.json["samples"]) == (1, True, [3, 7])
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "sample 3 with sample 7" in page
    assert "data:image/png" in page
    saved = json.loads((tmp_path / "out" / "results.json").read_text(encoding="utf-8"))
    with h5py.File(tmp_path / "out" / "bivariate.h5") as file:
        assert file["t"][1, 5] == saved["bivariate"]["max_abs_t"] == outcome.json["max_abs_t"]
    leakgauge("bivariate", *files, *words).refused("--force")


def test_two_files_give_what_labels_give(leakgauge, files):
    labelled = leakgauge("bivariate", *files, "--json").json
    apart = leakgauge("bivariate", "fixed.npy", "--against", "random.npy", "--json").json
    assert apart["max_abs_t"] == pytest.approx(labelled["max_abs_t"], abs=1e-4)
    leakgauge("bivariate", *files, "--against", "random.npy").refused("Give one")


def test_gate_passes_a_quiet_window_but_not_too_few_traces(leakgauge, files):
    words = "bivariate", *files, "--samples", ":7", "--fail-on-leak"
    quiet, few = leakgauge(*words), leakgauge(*words, "--traces", ":50")
    assert (quiet.status, few.status) == (0, 1)
    assert "No leakage detected" in quiet.out
    assert "Inconclusive" in few.out


def test_traces_too_long_for_their_pairs_are_refused_with_the_way_out(leakgauge, rng, tmp_path):
    np.save(tmp_path / "long.npy", rng.integers(0, 9, (4, 1_000_000), np.int8))
    np.save(tmp_path / "labels.npy", [0, 1, 0, 1])
    leakgauge("bivariate", "long.npy", "--groups", "labels.npy").refused("--samples", "--sum")
