"""The aligned view, whichever method moves the traces."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ...runtime.threads import by_blocks
from ...traces import TraceSet
from ...traces.traceset import Column
from ...traces.views.history import Columns, Processed
from ...traces.views.selection import TraceView
from .calibration import mean_present, sample_rows
from .filters import Filter, chain

QUALITY, SHIFT = "quality", "shift"
POOR_QUALITY = 0.5
# In a usual trace's ranges. A wilder sample would overflow a path's cost, and derail the search.
WILDEST_GUIDE = 1e3


class Aligner(ABC):
    """Puts traces on the time base of `reference`. All guides given to it are float32, and centred.

    A `rigid` one gives each trace one offset, and any other one for each sample.
    """

    rigid: ClassVar[bool]
    reference: np.ndarray

    @abstractmethod
    def place(self, guides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each trace's offsets and its quality."""

    @abstractmethod
    def leads(self, guides: np.ndarray, offsets: np.ndarray, mean: np.ndarray, /) -> np.ndarray:
        """Return by how much each trace that has a rival place prefers its best one on `mean`."""

    @abstractmethod
    def move(self, samples: np.ndarray, offsets: np.ndarray, fill: np.ndarray, /) -> np.ndarray:
        """Return samples[i + offset], or `fill[i]` where a trace has no such sample."""

    def along(self, guides: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Move guides, with NaN for what they lack."""
        return self.move(guides, offsets, np.full_like(self.reference, np.nan))


# An aligner, the reason for it, and its settings for the record.
Fit = tuple[Aligner, str, dict[str, Any]]


class AlignedTraces(Processed):
    """Traces on the time base of a reference.

    `fit` makes the aligner from a sample of guides (the filtered copies on which timing is
    found) and the guide of a given reference.
    """

    def __init__(
        self,
        source: TraceSet,
        fit: Callable[[np.ndarray, np.ndarray | None], Fit],
        guide: Sequence[Filter],
        reference: np.ndarray | None,
    ) -> None:
        self._transforms = chain(guide, source)
        self.sampled = sample_rows(source)
        sample = read_rows(source, self.sampled)
        filtered = self._filtered(sample)
        # Guides are float32, and this keeps their digits whatever the samples' offset and size.
        self._centre = float(np.median(filtered.mean(axis=1, dtype=np.float64)))
        ranges = np.ptp(filtered.astype(np.float64), axis=1)
        self._unit = float(np.median(ranges[ranges > 0])) if ranges.any() else 1.0
        given = None if reference is None else self._guides(reference[None])[0]
        guides = self._normalised(filtered)
        self.aligner, self.reason, self.settings = fit(guides, given)

        made, rigid = {QUALITY: Column(np.dtype(np.float32))}, self.aligner.rigid
        super().__init__(source, made | {SHIFT: Column(np.dtype(np.int32))} if rigid else made)
        real = np.promote_types(source.dtype, np.float32)
        self.dtype = source.dtype if rigid else real
        self.sample_offsets, self.sample_quality = by_blocks(self.aligner.place, guides)
        self.sample_leads = self._leads(guides)
        aligned = self.aligner.move(
            sample.astype(real), self.sample_offsets, np.full(self.n_samples, np.nan, real)
        )
        self.sample_absent = np.isnan(aligned)
        # A constant in place of what a trace lacks weakens a leak there, but keeps its order.
        fill = mean_present(aligned, sample.mean(axis=0, dtype=np.float64))
        self._fill = (fill if self.dtype.kind == "f" else np.rint(fill)).astype(self.dtype)

    def _leads(self, guides: np.ndarray) -> np.ndarray:
        """Each half is judged by the other's mean, since a trace always fits its own noise best."""
        good = np.flatnonzero(self.sample_quality >= POOR_QUALITY)
        if len(good) < 2:
            return np.empty(0)
        aligner, offsets, found = self.aligner, self.sample_offsets, []
        for judged, others in ((good[::2], good[1::2]), (good[1::2], good[::2])):
            mean = mean_present(aligner.along(guides[others], offsets[others]), aligner.reference)
            found.append(aligner.leads(guides[judged], offsets[judged], mean))
        return np.concatenate(found)

    def time_base(self) -> str:
        """Return a checksum of what was learnt from the sample."""
        return f"{zlib.crc32(self.aligner.reference.tobytes() + self._fill.tobytes()):08x}"

    def _process(self, samples: np.ndarray) -> tuple[np.ndarray, Columns]:
        def work(block: np.ndarray) -> tuple[np.ndarray, ...]:
            offsets, quality = self.aligner.place(self._guides(block))
            return self.aligner.move(block, offsets, self._fill), quality, offsets[:, 0].copy()

        moved, quality, shifts = by_blocks(work, samples)
        return moved, {QUALITY: quality, SHIFT: shifts * self.axis.step}

    def _guides(self, samples: np.ndarray) -> np.ndarray:
        return self._normalised(self._filtered(samples))

    def _filtered(self, samples: np.ndarray) -> np.ndarray:
        for transform in self._transforms:
            samples = transform(samples.astype(np.float64, copy=False))
        return samples

    def _normalised(self, filtered: np.ndarray) -> np.ndarray:
        real = np.promote_types(filtered.dtype, np.float32)
        with np.errstate(over="ignore"):
            centred = np.subtract(filtered, self._centre, dtype=real)
            centred /= self._unit
        centred.clip(-WILDEST_GUIDE, WILDEST_GUIDE, out=centred)
        return np.ascontiguousarray(centred, np.float32)


def read_rows(traces: TraceSet, rows: np.ndarray) -> np.ndarray:
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    spans = (slice(int(run[0]), int(run[-1]) + 1) for run in runs)
    return np.concatenate([traces.read(span, columns=()).samples for span in spans])


def alignments(traces: TraceSet) -> list[AlignedTraces]:
    """Return the aligned views that a set is made of, earliest first. There may be none."""
    earlier = alignments(traces.source) if isinstance(traces, TraceView) else []
    return [*earlier, traces] if isinstance(traces, AlignedTraces) else earlier
