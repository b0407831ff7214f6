"""The later passes of a profile, over its points alone: the sums to fit, and the held-out score."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....runtime.threads import in_threads, one_blas_thread, thread_count
from ....traces import Batch, TraceSet
from ....traces.spans import spans_of
from ...results import TraceSummary
from ...statistic import AccumulatingStatistic, Curves
from ..targets import KeyParts
from .feature_kernels import add_by_class
from .fitting import ValueSums, fitted, without_the_text
from .points import Points
from .shares import BYTE_BITS, SharedVariable, bytes_of
from .stored import LEAST_LIKELIHOOD, ShareTemplates
from .template import Template, picked

BLOCK_TRACES = 1_024


class _AtPoints(AccumulatingStatistic[Curves]):
    """Its result is its sums, which add up over ranges of traces."""

    def __init__(self, shared: SharedVariable) -> None:
        super().__init__()
        self._shared = shared

    @property
    def columns(self) -> tuple[str, ...]:
        return self._shared.columns

    @property
    def bytes_per_sample(self) -> int:
        return 1

    def check(self, traces: TraceSet) -> None:
        """The first pass has seen to the columns."""

    def conclude(self, curves: Curves, subject: TraceSummary) -> Curves:
        return curves


class FeatureSums(_AtPoints):
    """For each share, the products of its features, and their sums over its classes.

    With a `text`, they are also summed over the classes of what each part takes of it.
    """

    stored_name = "FeatureSums"
    task = "Learning templates"

    def __init__(
        self, shared: SharedVariable, points: Sequence[Points], text: KeyParts | None
    ) -> None:
        super().__init__(shared)
        self._points, self._text = points, text

    @property
    def settings(self) -> dict[str, Any]:
        chosen = [(each.columns, each.means, each.deviations) for each in self._points]
        checksum = zlib.crc32(np.concatenate(chosen, axis=1).tobytes())
        own = {"points": checksum, "order": self._points[0].order, "text": bool(self._text)}
        return self._shared.settings | own

    def bytes_for_pairs(self, n_samples: int) -> int:
        sizes = [each.order * len(each.columns) for each in self._points]
        return 32 * sum(size * (size + 1_024) + (1 << self._shared.width) for size in sizes)

    def add(self, batch: Batch) -> None:
        width = self._shared.width
        labels = {"share": self._shared.values(batch.columns).T}
        if self._text:
            inputs = self._shared.masked(self._text.inputs(batch.columns), batch.columns)
            labels["text"] = inputs.T
        split = {kind: bytes_of(each, width).swapaxes(1, 2).copy() for kind, each in labels.items()}

        def add_share(at: int, rows: slice, block: np.ndarray) -> None:
            features = self._points[at].features(block)
            size = features.shape[1]
            self._total(f"products{at}", (size, size))[:] += features.T @ features
            for kind, own in ((kind, each[at]) for kind, each in split.items() if at < len(each)):
                sums = self._total(f"{kind}_sums{at}", (len(own), 1 << min(BYTE_BITS, width), size))
                for byte, of_byte in zip(own, sums, strict=True):
                    add_by_class(features, byte[rows], of_byte)

        def add_shares(some: np.ndarray) -> None:
            for rows in spans_of(len(batch.samples), BLOCK_TRACES):
                # A copy brings it into the cache far sooner than each share's scattered reads.
                block = batch.samples[rows].copy()
                for at in some.tolist():
                    add_share(at, rows, block)

        with one_blas_thread():
            in_threads(add_shares, np.array_split(np.arange(len(self._points)), thread_count()))
        labels["part"] = self._shared.variable.values(batch.columns).T
        for kind, each in labels.items():
            for at, values in enumerate(each):
                counts = self._total(f"{kind}_counts{at}", (1 << width,), np.int64)
                counts += np.bincount(values, minlength=1 << width)

    def templates(self, sums: Curves) -> tuple[list[Template], list[bool]]:
        """Return each share's template, and whether the text's leak took points from it."""

        def fit(at: int) -> tuple[Template, bool]:
            points, products = self._points[at], sums[f"products{at}"]
            own, cleaning = _of(sums, "share", at), None
            if f"text_sums{at}" in sums:
                cleaning = without_the_text(own, _of(sums, "text", at), products, points.order)
            return fitted(points, own, products, cleaning), cleaning is not None

        with one_blas_thread():
            templates, reduced = zip(*in_threads(fit, range(len(self._points))), strict=True)
        return list(templates), list(reduced)


def _of(sums: Curves, kind: str, at: int) -> ValueSums:
    return ValueSums(sums[f"{kind}_counts{at}"], sums[f"{kind}_sums{at}"])


class HeldOutInformation(_AtPoints):
    """Sums the bits that templates tell of each share and of each part, and their squares.

    That is the perceived information (Renauld et al., Eurocrypt 2011). `learnt` are the sums that
    the templates were fitted to, whose counts say how likely each value is without a trace.
    """

    stored_name = "HeldOutInformation"

    def __init__(self, shared: SharedVariable, templates: ShareTemplates, learnt: Curves) -> None:
        super().__init__(shared)
        self._templates = templates
        self._counts = {name: each for name, each in learnt.items() if "_counts" in name}

    @property
    def settings(self) -> dict[str, Any]:
        return self._shared.settings | {"templates": self._templates.digest}

    def bytes_for_pairs(self, n_samples: int) -> int:
        return sum(each.nbytes for each in self._counts.values())

    def add(self, batch: Batch) -> None:
        templates, shared = self._templates, self._shared
        shares, parts = shared.values(batch.columns), shared.variable.values(batch.columns)

        def score(part: int) -> np.ndarray:
            own, bits = templates.by_part[part], []
            for rows in templates.blocks(len(parts)):
                each = [templates.shares[at].likelihoods(batch.samples[rows]) for at in own]
                told = [
                    self._bits(likelihoods, shares[rows, at], f"share_counts{at}")
                    for at, likelihoods in zip(own, each, strict=True)
                ]
                whole = templates.joined(part, each), parts[rows, part], f"part_counts{part}"
                bits.append([*told, self._bits(*whole) if len(own) > 1 else told[0]])
            every = np.concatenate(bits, axis=1)
            return np.stack([every.sum(axis=1), np.sum(every**2, axis=1)], axis=1)

        with one_blas_thread():
            found = np.array(in_threads(score, range(len(templates.by_part))))
        by_share = np.zeros((len(templates.shares), 2))
        by_share[np.array(templates.by_part)] = found[:, :-1]
        self._total("shares", by_share.shape)[:] += by_share
        self._total("parts", (len(found), 2))[:] += found[:, -1]

    def _bits(self, likelihoods: np.ndarray, values: np.ndarray, name: str) -> np.ndarray:
        counts = self._counts[name]
        own = picked(likelihoods, values[:, np.newaxis])[:, 0].astype(np.float64)
        # A value that the profile never met counts once.
        mean = (likelihoods @ counts.astype(likelihoods.dtype) + own) / (counts.sum() + 1)
        return np.log2(np.maximum(own / mean, LEAST_LIKELIHOOD))
