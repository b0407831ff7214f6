"""Deletes the hardening pass's wipes one at a time, and asks the checker and the emulator."""

import random
from copy import deepcopy
from functools import cache, partial
from itertools import combinations, islice

import numpy as np
import pytest

from leakgauge.evaluation import emulate, prove
from leakgauge.firmware import registry

pytestmark = pytest.mark.slow

# Each build has the wipes that its proof does not need, named by the instruction after them.
# At order 1 a proof is complete, so these are spare. The pass is coarser than the checker.
ORDER_1 = {
    ("bitsliced-present", 2): ["eor r8, r3, r2"],
    ("bitsliced-aes", 2): ["ldr r7, [r0, #0]", "and r8, r7, r4"],
    ("fg-present", 2): [],
    ("khl-aes", 2): [],
    ("rp-aes", 2): ["ldr r8, [r1, r11]", "ldr r7, [r2, r10]", "ldr lr, [sp, #0]"],
    ("sp-aes", None): [],
    ("ascad-aes", None): [],
    ("m4-fantomas-32", 2): [r"and lr, \a, \b, ror #1"],
    ("m4-aes-32", 2): [r"and lr, \a, \b, ror #1"],
}
# These proofs are of single instructions in round 1. The pass also guards against several
# together, and in the other rounds.
PACKED = {
    ("neon-aes-4", None): [r"vshl.i8 \out, \other, #\distance"],
    ("neon-aes-4x2", None): [
        "vld1.64 {q14}, [r2:128]!",
        "vld1.32 {d26[], d27[]}, [r3:32]!",
        "vstr d1, [r0, #8]",
        "vldr d14, [sp, #176]",
        "veor q14, q2, q13",
    ],
    ("m4-fantomas-32", 4): [
        r"mov \out, #0",
        r"ldr \out, [r12], #4",
        r"and lr, \a, \b, ror #1",
        "eor r2, r1, r9",
        "eor r8, r10, r9",
        "eor r0, r0, r9",
        "str r1, [r4], #4",
    ],
    ("m4-aes-32", 4): [
        r"mov \out, #0",
        r"ldr \out, [r12], #4",
        "eor r7, r7, r0",
        "eor r0, r2, r9",
        "eor r5, r5, r9",
        "eor r10, r7, r9",
        "eor r0, r0, r3",
        "eor r2, r9, r10",
        "eor r2, r5, r2",
        "eor r9, r0, r2",
        "eor r5, r5, r7",
        "str r3, [sp, #88]",
        "str r11, [sp, #52]",
        "str r11, [sp, #112]",
        "str r1, [r4], #4",
    ],
}
# For `bitsliced-present` in 3 shares, whose S-box layer is proved for any two instructions.
ISW_AND = [
    "ldr r6, [r12], #4",
    "and r8, r10, lr",
    "ldr r9, [r12], #4",
    "eor r3, r8, r9",
    "mov r3, #0",
    "ldr r3, [r0, #512]",
]
# The checker catches these wipes of the sample, but the emulator sees no leak without them.
QUIET = [
    ("neon-aes-4", r"veor \c, d30, \c"),  # Real but faint, as the last test here shows.
    ("rp-aes", "ldr r5, [r4]"),  # Safe, as each bit of T(x) ^ x is balanced. T is opaque to proofs.
    ("rp-aes", "ldr r5, [r2, r11]"),  # It can leak only where a share is zero, which is rare.
    ("rp-aes", "eor r4, r0, r1"),  # Both values are sums of T's entries.
]
COUNTS = 10_000, 100_000

program_of = cache(registry.program)


@pytest.fixture(autouse=True)
def generated_once(monkeypatch):
    monkeypatch.setattr(registry, "program", program_of)


class Build:
    """A default build. Its `wipes` are indices of its assembly's `lines`."""

    def __init__(self, name, shares):
        self.name, self.project = name, registry.program(name, shares=shares).project
        [self.file] = (file for file, text in self.project.files.items() if "@ wipe" in text)
        self.lines = self.project.files[self.file].split("\n")
        self.wipes = [index for index, line in enumerate(self.lines) if "@ wipe" in line]
        self.prove = partial(prove, name, shares=shares, most=1)
        self.emulate = partial(emulate, name, shares=shares, together=False)

    def without(self, wipe, folder):
        project = deepcopy(self.project)
        project.files[self.file] = "\n".join(
            "" if index == wipe else line for index, line in enumerate(self.lines)
        )
        return project.build(folder, "zig")

    def uncaught(self, is_proved, folder):
        assert self.wipes
        assert is_proved(None)
        return [self.after(wipe) for wipe in self.wipes if is_proved(self.without(wipe, folder))]

    def after(self, wipe):
        return " ".join(self.lines[wipe + 1].split(" @ ")[0].split())

    def emulation_agrees(self, wipe, folder):
        """Whether the step that the checker names in round 1 leaks, or None if it names none."""
        settings = {"elf": self.without(wipe, folder), "rounds": 1}
        for named in self.prove(**settings).unproved:
            settings["samples"] = slice(named.step, named.step + 1)
            settings["leakage"] = [*dict.fromkeys(each.model for each in named.causes)]
            return any(self.emulate(count=count, **settings).failing for count in COUNTS)
        return None


@pytest.mark.parametrize(("name", "shares"), ORDER_1)
def test_the_proof_of_all_rounds_needs_each_wipe_but_the_known_ones(name, shares, tmp_path):
    build = Build(name, shares)

    def is_proved(elf):
        # Recording all rounds takes longer than it takes to find most leaks.
        return all(build.prove(elf=elf, rounds=rounds) for rounds in (1, None))

    assert build.uncaught(is_proved, tmp_path) == ORDER_1[name, shares]


@pytest.mark.parametrize(("name", "shares"), PACKED)
def test_the_proof_of_round_1_needs_each_wipe_but_the_known_ones(name, shares, tmp_path):
    """All rounds would take minutes for each wipe that is not caught."""
    build = Build(name, shares)
    left = build.uncaught(lambda elf: bool(build.prove(elf=elf, rounds=1)), tmp_path)
    assert left == PACKED[name, shares]


def test_the_proof_of_any_two_instructions_needs_the_known_wipes_of_an_and_in_3_shares(tmp_path):
    build = Build("bitsliced-present", 3)
    start, stop = (
        next(index for index, line in enumerate(build.lines) if line.split() == ["function", name])
        for name in ("isw_and", "refresh_right")
    )
    build.wipes = [wipe for wipe in build.wipes if start < wipe < stop]
    left = build.uncaught(lambda elf: bool(build.prove(elf=elf, part="sbox")), tmp_path)
    assert left == ISW_AND


def test_emulation_agrees_with_the_checker_on_20_deleted_wipes_but_the_known_ones(tmp_path):
    """The other builds mostly leak at order 3 or 4, which can take millions of traces."""
    builds = [Build(*each) for each in (*ORDER_1, ("neon-aes-4", None), ("neon-aes-4x2", None))]
    wipes = [(build, wipe) for build in builds for wipe in build.wipes]
    random.Random(0).shuffle(wipes)
    tried = ((build, wipe, build.emulation_agrees(wipe, tmp_path)) for build, wipe in wipes)
    sample = [*islice((each for each in tried if each[2] is not None), 20)]
    assert len(sample) == 20
    quiet = [(build.name, build.after(wipe)) for build, wipe, agrees in sample if not agrees]
    assert quiet == QUIET


@pytest.mark.parametrize(("is_wiped", "n_leaks"), [(True, 0), (False, 4)])
def test_the_quiet_wipe_of_the_neon_and_parts_three_bits_that_show_b(is_wiped, n_leaks):
    """On all inputs of `sum4 = r<1> + sum3`. Without the wipe, both operand buses last held b."""
    a, b, r = np.indices((2,) * 12).reshape(3, 4, -1)
    turned = partial(np.roll, shift=-1, axis=0)
    sum3, before = a * b ^ r ^ a * turned(b) ^ turned(a) * b, b * (not is_wiped)
    probes = [*sum3 ^ turned(r), *turned(r), *before ^ turned(r), *before ^ sum3]
    secrets = 2 * (a.sum(axis=0) % 2) + b.sum(axis=0) % 2
    sums = (sum(each) % 2 for size in (1, 2, 3) for each in combinations(probes, size))
    means = (np.bincount(secrets, each) / np.bincount(secrets) for each in sums)
    assert [each.tolist() for each in means if np.ptp(each)] == [[7 / 16, 9 / 16] * 2] * n_leaks
