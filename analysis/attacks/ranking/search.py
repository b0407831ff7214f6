"""Try the likeliest keys on a plaintext and its ciphertext.

Keys are listed from the histograms that rank them, as in Poussier, Standaert and Grosso, "Simple
key enumeration (and rank estimation) using histograms", CHES 2016.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ....ciphers.declaration import KeyTest
from ....runtime.progress import progress
from ....traces import TraceSet
from ...variables.key_tests import key_tests
from ..targets import KeyParts
from .histogram_kernels import add_part, keys_at
from .histograms import costs_of

# The order is right but for one bin a part, of this many between the best key and the last.
BINS = 1 << 13
# The guesses in a batch of keys. It bounds the memory.
BATCH_GUESSES = 1 << 20
FIRST_BATCH = 1 << 10
# A wrong key passes with a chance of about 2^-64, or with very few pairs, of 2^-32 at most.
SURE_BITS, LEAST_BITS = 64, 32


def likeliest(log_likelihoods: np.ndarray, n_keys: int) -> Iterator[np.ndarray]:
    """Yield that many of the best keys, nearly in order, as batches of keys x parts."""
    costs = costs_of(log_likelihoods)
    n_parts, n_guesses = costs.shape
    n_keys, parts = min(n_keys, n_guesses**n_parts), np.arange(n_parts)
    # An impossible guess comes after all keys of possible ones.
    possible = np.isfinite(costs)
    costs[~possible] = 1 + n_parts * costs[possible].max()
    order = costs.argsort(axis=1, kind="stable")
    costs = np.take_along_axis(costs, order, axis=1)
    bins, counts = _histograms(costs, n_keys)
    ends = np.minimum(counts[-1], n_keys).cumsum()
    starts, done = np.append(0, ends), 0
    while done < n_keys:
        size = min(max(FIRST_BATCH, 3 * done), max(1, BATCH_GUESSES // n_parts), n_keys - done)
        places = np.arange(done, done + size, dtype=float)
        totals, keys = ends.searchsorted(places, side="right"), np.empty((size, n_parts), np.intp)
        keys_at(counts, bins, totals, places - starts[totals], keys)
        keys += n_guesses * parts
        yield order.take(keys[costs.take(keys).sum(axis=1).argsort(kind="stable")])
        done += size


def _histograms(costs: np.ndarray, n_keys: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each guess's bin, and the histogram of the first 0, 1, ... parts.

    The bins shrink until the last key that is wanted lies in their upper half.
    """
    reach, least = costs[:, -1].sum() or 1.0, costs[costs > 0].min(initial=math.inf)
    while True:
        bins = (np.minimum(costs, 2 * reach) / reach * BINS).astype(np.intp)
        counts = np.zeros((len(costs) + 1, BINS + 1))
        counts[0, 0] = 1
        for part, row in enumerate(bins):
            filled, sizes = np.unique(row, return_counts=True)
            add_part(counts[part], filled, sizes.astype(float), counts[part + 1])
            np.minimum(counts[part + 1], n_keys, out=counts[part + 1])  # Floats stay whole.
        last = int(counts[-1].cumsum().searchsorted(n_keys)) + len(costs) + 1
        if last > BINS // 2 or reach < least:
            return bins, counts
        reach *= last / BINS


@dataclass(frozen=True, eq=False)
class Search:
    """`key` fits, and was the last of the `tried`. `guesses` are the right ones by it.

    `pair` is a plaintext and its ciphertext under that key, in hex, if such pairs were the test.
    """

    tried: int
    guesses: np.ndarray | None = None
    key: np.ndarray | None = None
    pair: tuple[str, str] | None = None


@dataclass(frozen=True, eq=False)
class Pairs:
    """Tests of a target's keys, each on `bits` of output: mostly a plaintext's ciphertext.

    Each test is made of the texts in one of these `rows` of `traces`.
    """

    target: KeyParts
    traces: TraceSet
    rows: list[int]
    tests: list[KeyTest]
    bits: int

    @classmethod
    def of(cls, traces: TraceSet, target: KeyParts) -> Self | None:
        """Return None without pairs, or if no search can make a whole key of the guesses."""
        cipher = target.cipher
        if not target.leads_to_key:
            return None
        tests = key_tests(traces, cipher, distinct=True)
        bits = SURE_BITS if cipher.key_test else 8 * cipher.column_bytes("ciphertext")
        return cls(target, traces, list(tests), list(tests.values()), bits) if tests else None

    def _fits(self, key: np.ndarray, place: int) -> bool:
        """Whether a key fits more pairs than any of `place` keys would by luck."""
        needed = math.ceil((SURE_BITS + math.log2(place)) / self.bits)
        return sum(test(key[np.newaxis])[0] for test in self.tests) >= min(needed, len(self.tests))

    def _sifted(self, keys: np.ndarray, tried: int) -> int | None:
        """Return which of the keys fits, if one does."""
        # Two pairs sift the keys, since one may be corrupt. The first answers are often stale.
        sifting = {(len(self.tests) - 1) // 2, len(self.tests) - 1}
        passed = np.flatnonzero(np.any([self.tests[at](keys) for at in sifting], axis=0)).tolist()
        return next((at for at in passed if self._fits(keys[at], tried + at + 1)), None)

    def key_of(self, guesses: np.ndarray, place: int = 1) -> np.ndarray | None:
        """Return the key that fits, if one guess at each part holds it or can be completed."""
        if (key := self.target.cipher_keys(guesses)) is not None and self._fits(key, place):
            return key
        if (keys := self.target.completions(guesses)) is None:
            return None
        at = self._sifted(keys, (place - 1) * len(keys))
        return None if at is None else keys[at]

    def _found(self, tried: int, key: np.ndarray) -> Search:
        return Search(tried, self.target.guess.right(key), key.copy(), self._pair(key))

    def _pair(self, key: np.ndarray) -> tuple[str, str] | None:
        if self.target.cipher.key_test:
            return None
        tests = zip(self.rows, self.tests, strict=True)
        row = next(row for row, test in tests if test(key[np.newaxis])[0])
        plaintext, ciphertext = (
            self.traces.column(name, slice(row, row + 1)).astype(np.uint8).tobytes().hex()
            for name in ("plaintext", "ciphertext")
        )
        return plaintext, ciphertext

    def search(self, log_likelihoods: np.ndarray, bits: int) -> Search:
        """Try up to 2^`bits` keys, and stop at the first that fits."""
        if (key := self.key_of(log_likelihoods.argmax(axis=1))) is not None:
            return self._found(1, key)
        bits, tried = min(bits, self.bits * len(self.tests) - LEAST_BITS), 0
        if bits <= 0:
            return Search(1)
        with progress("Searching", 1 << bits, "keys") as advance:
            for guesses in likeliest(log_likelihoods, 1 << bits):
                if (keys := self.target.cipher_keys(guesses)) is None:
                    for place, each in enumerate(guesses, tried + 1):
                        if (key := self.key_of(each, place)) is not None:
                            return self._found(place, key)
                elif (at := self._sifted(keys, tried)) is not None:
                    return self._found(tried + at + 1, keys[at])
                tried += len(guesses)
                advance(len(guesses))
        return Search(tried)
