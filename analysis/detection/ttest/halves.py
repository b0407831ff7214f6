"""Two disjoint halves of each group, for the two-set rule.

Within each group, even traces form one half and odd traces the other. That needs neither the final
count nor any order among the groups, and gives the same halves however the set is split, merged or
extended. Class `group + 2 * half` holds them. With only two classes, nothing is halved.
"""

import numpy as np

from ...moments import ClassMoments


def classes_of(groups: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the classes of the traces that follow those `seen`, a count for each class."""
    if len(seen) == 2:
        return groups
    classes = groups.copy()
    for group, odd in enumerate(_odd(seen)):
        classes[np.flatnonzero(groups == group)[1 - odd :: 2]] += 2
    return classes


def continuing(seen: np.ndarray) -> list[int]:
    """Return the order in which the classes of a part that began afresh go on from those `seen`."""
    return [0, 1] if len(seen) == 2 else [each ^ 2 * _odd(seen)[each % 2] for each in range(4)]


def whole_and_halves(sums: np.ndarray) -> list[np.ndarray]:
    """Return the two groups' sums about one centre, and then those of each half."""
    return [sums] if len(sums) == 2 else [sums[:2] + sums[2:], sums[:2], sums[2:]]


def apart(moments: ClassMoments) -> list[ClassMoments]:
    return [moments.classes(0, 2), moments.classes(2, 4)] if len(moments.counts) == 4 else []


def together(moments: ClassMoments) -> ClassMoments:
    """Return the two groups, whether or not they were halved."""
    if len(moments.counts) == 2:
        return moments
    _, highest, n_samples = moments.sums.shape
    whole = ClassMoments.empty(2, n_samples, highest)
    for half in apart(moments):
        whole.merge(half)
    return whole


def _odd(counts: np.ndarray) -> list[int]:
    return [int(each) % 2 for each in counts[:2] + counts[2:]]
