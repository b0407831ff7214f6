"""The caveats that fail the gate of `emulate` and `verify`, though no leak was found."""

from collections.abc import Iterable

from ..wording import listed
from .entry import CATALOGUE, entry, fixed


def fails_gate(code: str) -> bool:
    return code in CATALOGUE and "fails_gate" in CATALOGUE[code].doubt


def why_no_pass(caveats: Iterable[str]) -> str:
    return listed(words for code in caveats for words in CATALOGUE[code].doubt.values())


only_a_control = fixed(
    "only_a_control",
    "Both groups are random, so this checks the test and says nothing of the code.",
    fails_gate="both groups are random",
)


def _allowance(code: str) -> str:
    return f'`allow = [{{ caveat = "{code}", reason = "..." }}]`'


@entry("The spec starts the test late.", fails_gate="the code before `start` was not tested")
def start_cut(start: str) -> str:
    accept = _allowance("start_cut")
    return f"Nothing before {start} is tested. Take out `start`, or accept that with {accept}."


@entry("The spec ends the test early.", fails_gate="the code after `until` was not tested")
def until_cut(until: str) -> str:
    accept = _allowance("until_cut")
    return f"Nothing after {until} is tested. Take out `until`, or accept that with {accept}."


@entry(
    "Too few traces take a path that the randomness decides.",
    fails_gate="code on a rare path was not tested",
)
def rare_path(code: str, reached: int, least: int) -> str:
    return (
        f"Only some random values lead to {code}: {reached} of the traces ran it, and a test needs "
        f"{least}. Raise --count, test it as a function of its own, or accept that with "
        f"{_allowance('rare_path')}."
    )


@entry(
    "The randomness picks the target of a jump, as in a switch.",
    fails_gate="a jump may have targets that no trace took",
)
def jump_table(jump: str) -> str:
    return (
        f"The randomness decides where the jump at {jump} leads, and only the targets that some "
        "trace took were tested. Build with -fno-jump-tables; or see in listing.txt that all ran, "
        f"and accept that with {_allowance('jump_table')}."
    )


@entry(
    "A branch reads a share of a secret, though no trace turned for that.",
    fails_gate="a branch may depend on the secret",
)
def branch_on_shares(branch: str) -> str:
    return (
        f"The condition of the branch at {branch} is computed from a share. No trace changed its "
        "way for that, but a rare value could, and so show the secret. Keep the shares "
        f"out of it, or accept that with {_allowance('branch_on_shares')}."
    )


@entry(
    "No output changes with the secret.",
    fails_gate="no output shows that the shares lie as described",
)
def result_unchecked(function: str) -> str:
    return (
        f"No described output of {function} changes with the secret, so nothing shows that its "
        "secrets are shared as the spec says. If they are not, the test is void. Describe one, "
        "with its shares. A return value is an output with `returned = true`. Or check the layout "
        f"yourself, and accept this with {_allowance('result_unchecked')}."
    )


@entry("Other masks give another result.", fails_gate="a result changes with the masks")
def unsteady_result(function: str, argument: str, *, may_be_meant: bool) -> str:
    return "Unless that is meant, " * may_be_meant + (
        f"what {function} leaves in {argument} changes with the masks, so the shares are not as "
        "described, and the test is void. Check each argument's width, count, shares, sharing, "
        "signed and layout. A secret that is left in another sharing needs `becomes`."
    )


@entry("The function leaves bytes of a secret unread.", fails_gate="a secret is only partly read")
def partly_read(function: str, argument: str, read: int, size: int) -> str:
    return (
        f"{function} reads only {read:,} of the {size:,} bytes of {argument}. If that is not "
        "meant, the test is void: check width and count."
    )


@entry(
    "The generator gives fewer random bits than the spec says.",
    fails_gate="the generator gives too few bits",
)
def narrow_random(generator: str, bits: int, claimed: int, *, reads_device: bool) -> str:
    device = (
        " It reads a device, and all those reads were random here, status and error flags too. If "
        f"it gives full bits on the board, accept this with {_allowance('narrow_random')}."
    )
    return (
        f"{generator} gives {bits} random bits where the spec says {claimed}, so the test used "
        "masks that the code does not have. Mend the generator, or give `returns` the bytes that "
        "it fills. For one that takes a buffer, check its `arguments`."
    ) + device * reads_device


@entry(
    "The generator could not be run, so its random bits were not counted.",
    fails_gate="the generator could not be run",
)
def random_unchecked(generator: str, claimed: int) -> str:
    return (
        f"{generator} cannot be run here, as when it waits for a device or calls a pointer that is "
        f"not set, so nothing shows that it gives {claimed} random bits. Declare its device as a "
        "`peripheral`; or test it on the board, and accept that with "
        f"{_allowance('random_unchecked')}."
    )


@entry("A later call may differ from the one tested.", fails_gate="state is kept between calls")
def keeps_state(function: str, variable: str) -> str:
    return (
        f"{function} reads the variable '{variable}' and then changes it, so a later call may "
        "differ, as when a mask is used again. Later calls are not tested. Describe that variable "
        "as an argument with `symbol`, holding what a later call would find."
    )


@entry(
    "The claim needs pairs or triples of instructions, and not all were tested.",
    fails_gate="the test does not cover the claim",
)
def claim_not_covered(covered: int) -> str:
    return f"{_uncovered(covered)}, or settle for less with --orders {_up_to(covered)}."


@entry("The code is too long to prove as a whole.", fails_gate="the proof does not cover the claim")
def single_instructions_only(order: int) -> str:
    return (
        f"Order {order} needs {order} instructions proved together, but this code is too long for "
        "it. Prove a shorter function, or claim only single instructions with --single."
    )


@entry(
    "The secrets have different numbers of shares.", fails_gate="the secrets differ in their shares"
)
def mixed_shares(secret: str, shares: int, fewest: int, order: int) -> str:
    return (
        f"{secret} has {shares} shares, but another secret has {fewest}, so no one claim fits "
        f"both. Say what to test: --orders {_up_to(order)} holds all secrets to the claim of the "
        "fewest shares."
    )


@entry("--count is too low for an order above 1.", fails_gate="too few traces for the claim")
def too_few_for_pairs(count: int, order: int, least: int) -> str:
    return (
        f"{count:,} traces are too few to pass order {order}, where even a plain flaw is faint. "
        f"Give --count at least {least:,}, or better, leave it out."
    )


@entry("The test is weak at the higher orders, where shares are handled at different times.")
def univariate_blind(covered: int, *, firmware: str = "") -> str:
    if firmware:
        return (
            f"{firmware} handles its shares at different times, where this test is weak above "
            f"order {covered}, unless one sample joins them."
        )
    return f"{_uncovered(covered)}, or measure it."


def _uncovered(covered: int) -> str:
    why = "no more than three are" if covered == 3 else "this code is too long for it"
    return (
        f"Order {covered + 1} needs {covered + 1} instructions tested together, but {why}. Test a "
        "shorter function, prove the gadget with `leakgauge verify`"
    )


def _up_to(order: int) -> str:
    return f"1-{order}" if order > 1 else "1"
