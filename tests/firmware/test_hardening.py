"""The hardening pass on small listings, and the default builds under the default gate."""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from leakgauge.ciphers import aes, present
from leakgauge.evaluation import build_sbox, compare, emulate
from leakgauge.firmware import registry
from leakgauge.firmware.codegen.hardening import BufferArgument, MaskedCode, harden
from leakgauge.firmware.schemes import first_order, m4_ciphers

slow = pytest.mark.slow
ARM = [scheme.name for scheme in registry.ARM_SCHEMES]
RELEASED = json.loads(Path(__file__).with_name("released_sources.json").read_text("utf-8"))


def hardened(*body, shares=2):
    """Harden a function of two sharings at r0, with room at r1. Return its instructions."""
    source = "\n".join(["f:", *body, "bx lr"])
    lines = harden(
        source, MaskedCode(shares, {"f": (BufferArgument(2), BufferArgument())})
    ).splitlines()
    return [
        " ".join(text.split())
        for text in lines[lines.index("f:") + 1 : -1]
        if "@ clear" not in text
    ]


def wipes(*body, shares=2):
    return [text for text in hardened(*body, shares=shares) if "@ wipe" in text]


A0, A1, B0, B1 = "[r0, #0]", "[r0, #4]", "[r0, #8]", "[r0, #12]"
PUBLIC_STORE = "str r0, [r1, #64]"


@pytest.mark.parametrize(
    ("body", "wipe"),
    [
        ((f"ldr r2, {A0}", f"ldr r3, {A1}"), "str r1, [sp, #-4]"),
        ((f"ldr r2, {A0}", PUBLIC_STORE, f"ldr r2, {A1}"), "mov r2, #0"),
        (
            (f"ldr r2, {A0}", PUBLIC_STORE, f"ldr r3, {A1}", "lsl r2, r2, #0", "1:", "mov r4, r3"),
            "and r1, r1, r1",
        ),
        (
            (f"ldr r2, {A0}", "str r2, [r1]", PUBLIC_STORE, f"ldr r3, {A1}", "str r3, [r1]"),
            "str r1, [r1]",
        ),
    ],
    ids=["memory bus", "register", "operand bus", "cell"],
)
def test_each_place_where_two_shares_would_meet_gets_one_wipe(body, wipe):
    assert [text.partition(" @")[0] for text in wipes(*body)] == [wipe]


@pytest.mark.parametrize(
    "loads",
    [
        (f"ldr r2, {A0}", f"ldr r2, {B0}"),
        (f"ldr r2, {A0}", f"ldr r2, {B1}"),
        (f"ldrh r2, {A0}", "ldrh r2, [r0, #6]"),
    ],
    ids=["one index", "two sharings", "two halves"],
)
def test_values_that_show_no_secret_together_get_no_wipe(loads):
    assert wipes(*loads) == []


def test_another_order_is_preferred_to_a_wipe():
    loads = [f"ldr r2, {A0}", f"ldr r3, {A1}", f"ldr r4, {B0}", f"ldr r5, {B1}"]
    found = hardened(*loads)
    assert sorted(found) == loads != found


def test_a_share_that_one_turn_of_a_loop_leaves_does_not_meet_the_next():
    loop = "add r3, r0, #8", "1:", "ldr r2, [r0], #4", "str r0, [r1]", "cmp r0, r3", "bne 1b"
    assert hardened(*loop)[1:4] == ["1:", "mov r2, #0 @ wipe", "ldr r2, [r0], #4"]


def test_with_three_shares_no_two_of_them_meet():
    assert len(wipes(f"ldr r2, {A0}", "ldr r3, [r0, #8]", shares=3)) == 1


def test_an_instruction_that_no_wipe_can_mend_is_refused():
    with pytest.raises(ValueError, match="no wipe can part"):
        hardened("ldm r0, {r2, r3}")


def test_no_share_is_left_in_a_register_for_the_caller():
    source = f"f:\n    ldr r2, {A0}\n    bx lr"
    assert "mov r2, #0" in " ".join(
        harden(source, MaskedCode(2, {"f": (BufferArgument(1),)})).split()
    )


def test_hardened_is_every_firmwares_default():
    assert {family.profiles[0] for family in registry.FAMILIES} == {"hardened"}
    others = {f"{n}:{p}" for f in registry.FAMILIES for n in f.names for p in f.profiles[1:]}
    assert others == RELEASED.keys()


@pytest.mark.parametrize(
    "build",
    [pytest.param(each, marks=[slow] * each.startswith(("m4", "neon"))) for each in RELEASED],
)
def test_a_released_profile_keeps_its_sources_byte_for_byte(build):
    name, profile = build.split(":")
    counts = [each for each in registry.family_of(name).shares if each in (2, 3, 4, 10, 32)]
    digest = hashlib.sha256()
    for shares in counts or [None]:
        files = registry.program(name, profile, shares=shares).cipher.files
        for file in sorted(files):
            digest.update((file + files[file]).encode())
    assert digest.hexdigest()[:16] == RELEASED[build]


@slow
def test_another_process_hardens_to_the_same_code():
    program = (
        "from leakgauge.firmware import registry;"
        "print(ascii(registry.program('fg-present', shares=3).cipher.files), end='')"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-P", "-c", program], env=environment)
    assert printed.decode() == ascii(registry.program("fg-present", shares=3).cipher.files)


def leaks(found):
    """What breaks the claim. Code that is too long for all tuples has a caveat besides."""
    assert {each.code for each in found.notices} <= {"claim_not_covered", "low_entropy_masks"}
    return [str(each.entry) for each in found.culprits if each.order <= found.claim.order]


def test_the_default_passes_the_gate_that_its_released_profile_fails():
    settings = {"count": 2000, "rounds": 2, "fixed": "zeros-out"}
    assert emulate("bitsliced-present", **settings).passed
    assert emulate("bitsliced-present", profile="lean", **settings).leak_order == 1


@slow
@pytest.mark.parametrize(
    ("name", "shares", "board"),
    [
        *((name, 2, board) for name in ARM for board in ("arm7", "stm32f4")),
        *((name, None, None) for name in ("neon-aes-4", "neon-aes-4x2", *first_order.VARIANTS)),
        *((name, shares, None) for name in m4_ciphers.VARIANTS for shares in (2, 4)),
        ("bitsliced-present", 3, "arm7"),
    ],
)
def test_a_default_build_passes_the_default_gate(name, shares, board):
    assert emulate(name, shares=shares, board=board, rounds=2).passed


@slow
@pytest.mark.parametrize("shares", [3, 4])
@pytest.mark.parametrize("name", ARM)
def test_with_more_shares_nothing_leaks_as_far_as_the_gate_reaches(name, shares):
    assert leaks(emulate(name, shares=shares, rounds=2)) == []


@slow
@pytest.mark.parametrize(
    ("table", "shares", "settings"),
    [
        *((present.SBOX, shares, {}) for shares in (2, 3, 4)),
        (present.SBOX, 2, {"method": "algebraic", "packed": True, "board": "cortex-m4"}),
        (aes.SBOX, 2, {}),
        (aes.SBOX, 2, {"method": "crv-cprr", "packed": True}),
    ],
)
def test_a_default_sbox_does_not_leak(table, shares, settings, tmp_path):
    found = emulate(build_sbox(table, tmp_path / "box", shares=shares, **settings).spec)
    assert (leaks(found), found.passed or shares > 3) == ([], True)


@slow
@pytest.mark.parametrize(
    ("name", "shares", "most"),
    [
        ("neon-aes-4", 4, 9_938),
        ("neon-aes-8", 8, 17_548),
        ("bitsliced-aes", 2, 53_462),
        ("m4-aes-32", 32, 2_783_510),
    ],
)
def test_hardened_code_costs_less_than_the_papers_unguarded_code(name, shares, most):
    [row] = compare(name, shares=shares).rows
    assert (row.modelled_cycles or row.instructions) < most


@slow
@pytest.mark.parametrize("name", registry.NAMES)
def test_hardening_at_most_doubles_the_cost(name):
    rows = compare(name, shares=[2, 3, 10, 32]).rows
    assert max(row.hardening_factor for row in rows) <= 2


@slow
def test_the_manual_gives_the_costs_that_compare_finds(root):
    manual = (root / "docs" / "reference" / "hardening.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\S+)` \| (\d+) \| ([\d,]+) \| ([\d,]+) \|", manual, re.M)
    assert {name for name, *_ in rows} == set(registry.NAMES)
    for name, shares, *costs in rows:
        [own] = compare(name, shares=shares).rows
        [other] = compare(f"{name}:{own.unhardened_profile}", shares=shares).rows
        found = (round((x.modelled_cycles or x.instructions) * x.blocks) for x in (other, own))
        assert [f"{each:,}" for each in found] == costs
