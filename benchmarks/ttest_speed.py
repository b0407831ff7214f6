"""The t-test beside SCALib's: in memory, from a store, and on tall and wide sets."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measuring import ROUNDS, median_seconds, noise, print_table, save_store
from scalib.metrics import Ttest

from leakgauge.analysis import TTest, ttest


def compare(
    samples: np.ndarray, groups: np.ndarray, order: int, store: Path, rounds: int = ROUNDS
) -> list[str]:
    # SCALib takes int16 alone. Widening int8 for it is not counted against it.
    widened, labels = samples.astype(np.int16, copy=False), groups.astype(np.uint16)
    found = {}

    def peer() -> None:
        test = Ttest(order)
        test.fit_u(widened, labels)
        found["peer"] = test.get_ttest()

    def in_memory() -> None:
        test = TTest(order)
        test.update(samples, groups)
        found["memory"] = test.result().t

    def from_store() -> None:
        found["store"] = ttest(store, max_order=order, tests="samples").t

    seconds = median_seconds({"peer": peer, "memory": in_memory, "store": from_store}, rounds)
    # At order 1 SCALib divides by n, and Welch by n - 1.
    for name in ("memory", "store"):
        np.testing.assert_allclose(found[name], found["peer"], rtol=2 / len(groups), atol=1e-3)
    rates = {name: f"{samples.size / each / 1e6:,.0f}" for name, each in seconds.items()}
    ratios = {name: f"{seconds['peer'] / each:.1f}" for name, each in seconds.items()}
    shape = f"{len(samples):,} x {samples.shape[1]:,} {samples.dtype}"
    orders = "1" if order == 1 else f"1-{order}"
    return [
        shape,
        orders,
        rates["peer"],
        *(each[name] for name in ("memory", "store") for each in (rates, ratios)),
    ]


def rows(folder: Path) -> Iterator[list[str]]:
    for n_traces, n_samples, dtype, orders, rounds in [
        (8_000, 25_000, "int16", (4, 1), ROUNDS),
        (8_000, 25_000, "int8", (4, 1), ROUNDS),
        (100_000_000, 1, "int16", (4,), 1),
        (400, 1_000_000, "int16", (4,), 3),
    ]:
        samples, groups = noise(n_traces, n_samples, dtype)
        store = save_store(folder / "speed.h5", samples, groups)
        for order in orders:
            yield compare(samples, groups, order, store, rounds)


def main(folder: Path) -> None:
    heads = ["set", "orders", "SCALib", "in memory", "times SCALib", "from a store", "times SCALib"]
    print_table("t-test speed, in millions of samples a second", heads, rows(folder))
