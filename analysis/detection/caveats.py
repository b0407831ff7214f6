"""The warnings that stand beside any test's pass: faults that can hide a leak, and other leaks."""

from collections.abc import Iterable, Sequence

from ...errors import Notice

OUTLIERS = "outliers"
HIDING = {
    "key_mismatch": "a wrong key",
    "labels_at_risk": "shifted labels",
    "masks_averaged": "averaging over masks",
    "uneven_retries": "uneven retries",
    OUTLIERS: "outliers",
    "misaligned": "misalignment",
    "poor_alignment": "poor alignment",
    "ambiguous_alignment": "alignment on the wrong cycle",
    "shift_limit": "the limit on shifts",
    "timing_differs": "the alignment",
    "uneven_dropping": "uneven dropping",
    "clipping": "clipping",
    "clipped": "clipping",
    "duplicates": "duplicates",
    "blank_traces": "blank traces",
}
# Leaks that were seen, though not by the test that was asked for.
SEEN = {
    "lower_order_leak": "an order that was not asked for crosses",
    "univariate_leak": "a sample leaks alone",
}


def caveats_of(warnings: Iterable[Notice]) -> tuple[str, ...]:
    codes = {notice.code for notice in warnings}
    return tuple(code for code in HIDING | SEEN if code in codes)


def qualified(passed: str, caveats: Sequence[str]) -> str:
    """End the words of a pass with its caveats, so that it cannot be quoted without them.

    >>> qualified("No leakage detected", ["duplicates", "clipping", "clipped"])
    'No leakage detected, but duplicates and clipping may hide it'
    >>> qualified("No leakage detected", ["clipping", "univariate_leak"])
    'No leakage detected, but clipping may hide it, and a sample leaks alone'
    """
    faults = listed(dict.fromkeys(HIDING[code] for code in caveats if code in HIDING))
    doubts = [f"{faults} may hide it"] if faults else []
    doubts += [SEEN[code] for code in caveats if code in SEEN]
    return f"{passed}, but {', and '.join(doubts)}" if doubts else passed


def advice(caveats: tuple[str, ...]) -> list[str]:
    return ["Follow the warnings, and test again before relying on this."] * bool(caveats)


def listed(words: Iterable[str], last: str = "and") -> str:
    *most, final = list(words) or [""]
    return f"{', '.join(most)} {last} {final}" if most else final
