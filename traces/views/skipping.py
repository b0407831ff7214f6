"""Leaves out single traces and runs of them, named by their indices in the input."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from ...errors import InputError, notices
from ..traceset import TraceSet
from .subset import BLOCK_ROWS, Subset

Skip = str | int | np.integer | range


class Skipping(Subset):
    """All traces but those whose indices lie in one of the ranges."""

    def __init__(self, source: TraceSet, skipped: list[range]) -> None:
        self.skipped, text = skipped, written(skipped)
        starts, stops = np.sort([(each.start, each.stop) for each in self.skipped], axis=0).T

        def masks() -> Iterator[np.ndarray]:
            for first in range(0, len(source), BLOCK_ROWS):
                indices = source._indices(slice(first, min(first + BLOCK_ROWS, len(source))))
                yield starts.searchsorted(indices, "right") == stops.searchsorted(indices, "right")

        super().__init__(source, masks())
        if not len(self):
            raise InputError(f"--skip {text} leaves no trace of {self.name}. Name fewer.")
        self.warn(notices.traces_skipped(self.name, text, len(source) - len(self), len(source)))


def skipped_ranges(skip: Skip | Iterable[Skip]) -> list[range]:
    """Read text as `--skip` takes it, indices, or ranges.

    >>> skipped_ranges("17,300:320") == skipped_ranges([17, range(300, 320)])
    True
    """
    if isinstance(skip, str) and not skip:
        return []
    given = skip if isinstance(skip, Iterable) and not isinstance(skip, str | range) else [skip]
    texts = (
        f"{each.start}:{each.stop}" if isinstance(each, range) and each.step == 1 else str(each)
        for each in given
    )
    ranges = []
    for piece in (piece for text in texts for piece in text.split(",")):
        match = re.fullmatch(r"\s*([0-9]{1,15})\s*(?::\s*([0-9]{1,15})\s*)?", piece)
        span = range(int(match[1]), int(match[2] or int(match[1]) + 1)) if match else None
        if not span:
            raise InputError(
                f"--skip has '{piece}', which is no trace and no range. Write it like 17,300:320; "
                "a range's end is not included."
            )
        ranges.append(span)
    return ranges


def ranges_of(indices: Iterable[int]) -> list[range]:
    """Gather indices into runs.

    >>> written(ranges_of([7, 3, 4, 5]))
    '3:6,7'
    """
    ranges: list[range] = []
    for index in sorted(set(map(int, indices))):
        start = ranges.pop().start if ranges and ranges[-1].stop == index else index
        ranges.append(range(start, index + 1))
    return ranges


def written(ranges: Iterable[range]) -> str:
    """Write runs as `--skip` takes them."""
    return ",".join(f"{r.start}:{r.stop}" if len(r) > 1 else f"{r.start}" for r in ranges)
