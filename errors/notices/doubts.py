"""The notices that stand in the way of a pass. A pass names its caveats in this file's order."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

from .. import Notice
from ..wording import counted, listed
from .entry import CATALOGUE, Text, entry, fixed


def caveats_of(warnings: Iterable[Notice]) -> tuple[str, ...]:
    """Return the codes of the faults that can hide a leak, and of leaks that another test saw."""
    codes = {notice.code for notice in warnings}
    known = (each for each in CATALOGUE.values() if each.code in codes)
    return tuple(each.code for each in known if each.doubt.keys() & {"hides", "shows"})


def qualified(passed: str, caveats: Sequence[str]) -> str:
    """End the words of a pass with its caveats, so that it cannot be quoted without them.

    >>> qualified("No leakage detected", ["duplicates", "clipping", "clipped"])
    'No leakage detected, but duplicates and clipping may hide it'
    >>> qualified("No leakage detected", ["clipping", "univariate_leak"])
    'No leakage detected, but clipping may hide it, and a sample leaks alone'
    """
    doubts = [CATALOGUE[code].doubt for code in caveats]
    faults = listed(dict.fromkeys(each["hides"] for each in doubts if "hides" in each))
    clauses = [f"{faults} may hide it"] if faults else []
    clauses += [each["shows"] for each in doubts if "shows" in each]
    return f"{passed}, but {', and '.join(clauses)}" if clauses else passed


def follow_up(caveats: Sequence[str]) -> list[str]:
    return ["Follow the warnings, and test again before relying on this."] * bool(caveats)


def why_inconclusive(code: str | None) -> str:
    return CATALOGUE[code].doubt.get("inconclusive", code) if code else ""


def _leaving_out(text: str, flags: Mapping[str, str] | None) -> Text:
    """End a message with the flags that leave its traces out. None means that they are too many."""
    if flags is None:
        return f"{text} They are too many to skip: mend the bench and capture again."
    words = " ".join(f"{flag} {value}" for flag, value in flags.items())
    return f"{text} Use {words} to leave them out.", flags


# Faults that can hide a leak.


@entry("The key does not fit the plaintexts and ciphertexts.", hides="a wrong key")
def key_mismatch(name: str, cipher: str, proof: str) -> str:
    return (
        f"The key given for {name} does not fit: with {cipher}, the right one {proof}. Under a "
        "wrong key, a leaking device shows no leak. Check --key and the columns."
    )


key_unchecked = fixed(
    "key_unchecked",
    "The key of the battery's specific tests could not be checked, and under a wrong one they find "
    "nothing. Give the ciphertexts as the column 'ciphertext'.",
    hides="an unchecked key",
)


no_semi_fixed_set = fixed(
    "no_semi_fixed_set",
    "The battery's semi-fixed test was not run. Capture a semi-fixed campaign, and name it in "
    "tvla.semi_fixed.traces.",
    hides="the missing semi-fixed test",
)


labels_at_risk = fixed(
    "labels_at_risk",
    "The scope both missed triggers and took extra ones, and no time stamps could show where the "
    "two cancelled. Batches were then cut to the smallest, but traces before that may have "
    "another's label. Mend the trigger, and capture again.",
    hides="shifted labels",
)


@entry("Each trace is a mean over different masks.", hides="averaging over masks")
def masks_averaged(repeats: int) -> str:
    return (
        f"Each trace is the mean of {repeats:,} encryptions with different masks, which weakens or "
        "hides leaks above the first order. Set campaign.record_masks = true to repeat the masks "
        "too, or do not average."
    )


@entry("One group's inputs failed more often than the other's.", hides="uneven retries")
def uneven_retries(first: int, second: int) -> str:
    return (
        f"Inputs of group 0 were taken again {first:,} times, and those of group 1 {second:,} "
        "times. The faults depend on the data, so the traces that were kept are not a fair sample, "
        "and the test may be biased. Check the trigger level, the target's supply and its clock."
    )


@entry("Some traces lie far from the rest.", hides="outliers")
def outliers(
    name: str,
    count: int,
    which: str,
    *,
    complete: bool,
    all_in_group: int | None = None,
    flags: Mapping[str, str] | None = None,
) -> Text:
    text = (
        f"{'' if complete else 'At least '}{counted(count, 'trace')} of {name} "
        f"{'lie' if count > 1 else 'lies'} far from the rest: {which}."
    )
    if all_in_group is not None:
        advice = "so they may be a rare leak: find their cause first."
        return f"{text} All are in group {all_in_group}, {advice}"
    text += " Even a few such traces can hide a leak, most of all above order 1."
    if flags and "--traces" in flags:
        text += " The bench seems to have been settling, so the next few traces are suspect too."
    return _leaving_out(text, flags)


@entry("Traces match far better once shifted.", hides="misalignment")
def misaligned(name: str, moved: int, pairs: int, median_shift: int) -> str:
    return (
        f"The traces of {name} are misaligned: {moved} of {pairs} pairs that were compared match "
        f"far better once shifted, half of them by {median_shift} samples or more. That smears a "
        "leak, and can hide it. Align them with `leakgauge align`, and test its output. If static "
        "alignment has left this, the clock may drift: try the elastic method."
    )


@entry("Some aligned traces hardly match the reference.", hides="poor alignment")
def poor_alignment(name: str, poor: int, sampled: int, quality: float, *, may_warp: bool) -> str:
    return (
        f"{poor} of {sampled} traces sampled from {name} correlate with the reference by less than "
        f"{quality}, and can hide a leak. Raise the largest shift, align on a band or an envelope, "
        "or drop them with --min-quality (min_quality in a config)."
    ) + " If the clock drifts, use the elastic method." * (not may_warp)


@entry("Traces fit almost as well at another shift.", hides="alignment on the wrong cycle")
def ambiguous_alignment(name: str, max_shift: int, *, may_warp: bool) -> str:
    window = "" if may_warp else "; or match a stretch that stands out with --window"
    return (
        f"Traces of {name} fit almost as well elsewhere, as when clock cycles look alike. Many may "
        "lie on the wrong cycle, however good their quality, which hides a leak. Set --max-shift "
        f"(max_shift in a config), now {max_shift}, just above the real jitter, as both more and "
        f"less do harm{window}. Test the unaligned traces too."
    )


@entry("Some traces moved by the largest shift allowed.", hides="the limit on shifts")
def shift_limit(name: str, at_limit: int, sampled: int, max_shift: int) -> str:
    return (
        f"{at_limit} of {sampled} traces sampled from {name} moved by the largest shift allowed, "
        f"{max_shift}. If the jitter can be larger than that, raise --max-shift (max_shift in a "
        "config)."
    )


@entry("The groups differ in timing, which alignment removes.", hides="the alignment")
def timing_differs(samples: tuple[int, int] | None, delays: Sequence[tuple[float, float]]) -> str:
    where = f"over samples {samples[0]}-{samples[1]}" if samples else "as a whole"
    one, other = (f"{mean:.1f} ± {deviation:.1f}" for mean, deviation in delays)
    return (
        f"The groups differ in timing: {where}, group 0 falls behind by {one} samples, and group 1 "
        f"by {other}. That is a leak itself, and alignment hides it. Test the unaligned traces too."
    )


@entry("One group lost more traces to --min-quality than the other.", hides="uneven dropping")
def uneven_dropping(dropped: Sequence[int], sizes: Sequence[int]) -> str:
    return (
        f"Group 0 lost {dropped[0]:,} of {sizes[0]:,} traces, and group 1 {dropped[1]:,} of "
        f"{sizes[1]:,}. The quality depends on the group, so dropping can hide a leak or change "
        "its order. Test all the traces too."
    )


@entry("Values pile up at the highest or the lowest that the traces take.", hides="clipping")
def clipping(name: str, end: str, rail: float, *, share: float, worst: float, place: str) -> str:
    return (
        f"The traces of {name} are clipped at their {end} value, {rail:g}: {100 * share:.2g}% of "
        f"the samples looked at, and {worst:.0%} at {place}. Clipping hides leaks, and can move "
        "one to a lower order. Widen the scope's range or change its offset, and capture again."
    )


@entry("Captured traces reach the edge of the scope's range.", hides="clipping")
def clipped(count: int, n_traces: int, widen: str) -> str:
    return (
        f"{count:,} of {n_traces:,} traces reach the edge of the scope's range. Clipping can hide "
        f"a leak, or invent one at a lower order. {widen}, or centre the signal."
    )


@entry("Some traces repeat earlier ones.", hides="duplicates")
def duplicates(
    name: str,
    count: int,
    copy: str,
    original: str | None,
    *,
    complete: bool,
    noisy: bool,
    flags: Mapping[str, str] | None,
) -> Text:
    example = f"is a copy of {original}" if original else "repeats the one before"
    text = (
        f"{'' if complete and noisy else 'About '}{counted(count, 'trace')} of {name} "
        f"{'repeat earlier ones' if count > 1 else 'repeats an earlier one'}: trace {copy} "
        f"{example}. Copies can invent a leak, or carry the wrong label. Check that no file is "
        "given twice, and that the scope is armed anew for each trace."
    )
    return _leaving_out(text, flags) if complete else text


@entry("Some traces are flat, as if never captured.", hides="blank traces")
def blank_traces(name: str, count: int, *, left_out: str = "", kept: str = ":") -> Text:
    if left_out:
        flat = f"{counted(count, 'trace')} of {name} {'are' if count > 1 else 'is'} flat"
        return f"{flat}, as if never captured, and left out: {left_out}."
    ends = " and ".join(compress(("first", "last"), kept.split(":")))
    which = f"{count:,} traces of {name} are" if count > 1 else f"trace of {name} is"
    text = f"The {ends} {which} all zeros, as if never captured"
    return _leaving_out(f"{text}, and can fake a leak or hide one.", {"--traces": kept})


# Leaks that were seen, though not by the test that was asked for.


@entry(
    "The verdict leaves out an order that leaks.", shows="an order that was not asked for crosses"
)
def lower_order_leak(order: int) -> str:
    return f"The verdict leaves out a crossing at order {order}. Test that order too."


@entry("The verdict on pairs leaves out a sample that leaks.", shows="a sample leaks alone")
def univariate_leak(place: str) -> str:
    return (
        f"The groups differ at {place} alone, in mean or variance, which the verdict on pairs "
        "leaves out. Run `leakgauge ttest` too."
    )


@entry("The SNR of an intermediate shows a leak that the t-test missed.", shows="the SNR shows one")
def snr_leak(place: str) -> str:
    return (
        f"The tested traces leak at {place}, though the two groups do not differ there. Test "
        "with another fixed input, or split by that value with --groups."
    )


@entry(
    "The t-test alone finds a leak, at an order that the battery passed.",
    shows="the t-test alone finds one",
)
def ttest_alone_leaks(name: str, order: int, place: object) -> str:
    return (
        f"The t-test alone finds a leak at order {order} in {name}, at {place}. The battery has a "
        "higher threshold, and may leave out tests. Take more traces, and run all tests."
    )


@entry("The t-test finds a leak at a higher order than the battery was asked to test.")
def leak_above_battery(name: str, order: int, place: object) -> str:
    return (
        f"The t-test finds a leak at order {order} in {name}, at {place}. That is above the "
        "battery's orders. If the device should resist it, raise ttest.orders."
    )


# Why a test is inconclusive.

drift_explains = fixed(
    "drift_explains",
    "The groups are not interleaved, and the traces drift within them. To be sure, capture with "
    "each trace's group drawn at random.",
    inconclusive="drift between the groups can explain the difference",
)
duplicates_explain = fixed(
    "duplicates_explain",
    "Some traces are copies of others. Leave them out, and test again.",
    inconclusive="copies among the traces can explain the difference",
)
unconfirmed = fixed(
    "unconfirmed",
    "The two halves leave a crossing undecided. Take more traces.",
    inconclusive="the two halves do not confirm the crossing",
)


@entry(
    "A campaign has fewer traces than it was to take.", inconclusive="the campaign is unfinished"
)
def unfinished_campaign(place: object, held: int, wanted: int) -> str:
    return (
        f"The campaign in {place} is unfinished: these are {held:,} of the {wanted:,} traces that "
        "it was to take. Finish it with `capture --resume`, or choose among the traces that are "
        "there with --traces A:B (range in a config)."
    )


@entry(
    "The daemon's live test found a leak that the whole campaign does not show.",
    inconclusive="a leak showed early in the campaign, and then faded",
)
def early_leak(finding: str) -> str:
    return (
        f"{finding} The whole campaign does not show that leak, which the daemon found as the "
        "traces came. Check whether the probe or the target changed, and capture again."
    )


@entry("A group is too small for a pass to mean anything.", inconclusive="too few traces")
def few_traces(fewest: int, least: int) -> str:
    return (
        f"One group has only {fewest} traces. Take at least {least} of each, and many thousands "
        "for a faint leak or a higher order."
    )


@entry(
    "A leak of --min-effect could be missed.", inconclusive="too few traces for the effect asked"
)
def underpowered(needed: int) -> str:
    return f"To rule out the effect asked, take {needed:,} traces a group."


@entry(
    "A histogram is too coarse for most values.", inconclusive="far-off values leave too few bins"
)
def coarse_bins(place: str, more: int = 0) -> str:
    return (
        f"At {place}{f' and {more:,} more' * (more > 0)}, a few far-off values leave too few bins "
        "for the rest, so a leak there can be understated or missed. Find their traces with `plot` "
        "and leave them out with --skip, or leave out those samples with --samples."
    )
