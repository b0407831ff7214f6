"""The warnings of faults that can hide a leak. They stand beside any test's pass."""

from collections.abc import Iterable

from ...errors import Notice

HIDING = {
    "key_mismatch": "a wrong key",
    "labels_at_risk": "shifted labels",
    "masks_averaged": "averaging over masks",
    "uneven_retries": "uneven retries",
    "outliers": "outliers",
    "misaligned": "misalignment",
    "poor_alignment": "poor alignment",
    "timing_differs": "the alignment",
    "uneven_dropping": "uneven dropping",
    "drift": "drift",
    "clipping": "clipping",
    "clipped": "clipping",
    "duplicates": "duplicates",
    "blank_traces": "blank traces",
}


def caveats_of(warnings: Iterable[Notice]) -> tuple[str, ...]:
    codes = {notice.code for notice in warnings}
    return tuple(code for code in HIDING if code in codes)


def qualified(passed: str, caveats: Iterable[str]) -> str:
    """End the words of a pass with its caveats, so that it cannot be quoted without them.

    >>> qualified("No leakage detected", ["drift", "clipping", "clipped"])
    'No leakage detected, but drift and clipping may hide it'
    """
    faults = listed(dict.fromkeys(HIDING[code] for code in caveats))
    return f"{passed}, but {faults} may hide it" if faults else passed


def advice(caveats: tuple[str, ...]) -> list[str]:
    return ["Follow the warnings, and test again before relying on this."] * bool(caveats)


def listed(words: Iterable[str], last: str = "and") -> str:
    *most, final = list(words) or [""]
    return f"{', '.join(most)} {last} {final}" if most else final
