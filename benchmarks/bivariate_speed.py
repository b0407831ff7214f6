"""The test over all pairs of samples, beside SCALib's MTtest."""

from pathlib import Path

import numpy as np
from measuring import median_seconds, noise, print_table
from scalib.metrics import MTtest

from leakgauge.analysis.detection.bivariate import bivariate


def compare(name: str, samples: np.ndarray, groups: np.ndarray, rounds: int) -> list[str]:
    pairs, labels = np.triu_indices(samples.shape[1], 1), groups.astype(np.uint16)
    points, found = np.array(pairs, np.uint32), {}

    def peer() -> None:
        test = MTtest(2, points)
        test.fit_u(samples, labels)
        found["peer"] = test.get_ttest()

    def ours() -> None:
        found["ours"] = bivariate(samples, groups).t

    seconds = median_seconds({"peer": peer, "ours": ours}, rounds)
    np.testing.assert_allclose(found["ours"][pairs], found["peer"], atol=1e-4)
    rates = [f"{len(samples) * points.shape[1] / each / 1e6:,.0f}" for each in seconds.values()]
    shape = f"{len(samples):,} x {samples.shape[1]:,} int16, {name}"
    return [shape, *rates, f"{seconds['peer'] / seconds['ours']:.1f}"]


def main(_folder: Path) -> None:
    samples, groups = noise(50_000, 300, "int16")
    weights = np.random.default_rng(1).binomial(32, 0.5, (10_000, 1_000)).astype(np.int16)
    rows = [
        compare("Gaussian", samples, groups, 5),
        compare("weights of words", weights, groups[: len(weights)], 3),
    ]
    heads = ["set", "SCALib", "leakgauge", "times SCALib"]
    print_table("Bivariate test, in millions of products a second", heads, rows)
