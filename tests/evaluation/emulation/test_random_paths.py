"""The gate on code that branches on its randomness."""

import shutil
from functools import partial
from pathlib import Path

import pytest

from leakgauge.errors import InputError
from leakgauge.evaluation import emulate
from leakgauge.firmware.toolchain import compile_elf, cpu_named

SPEC = """sources = ["f.S"]
function = "f"
argument = [{ role = "output", shares = 2 }, { role = "secret", shares = 2 }]
random = [{ function = "draw", returns = 4 }]
"""
# The shares lie in r6 and r7, and the code under test stands on line 5.
HEAD = """.syntax unified; .global f; .thumb_func
f: push {r4-r8, lr}; ldr r6, [r1]; str r6, [r0]; ldr r7, [r1, #4]; str r7, [r0, #4]
.macro bits n; bl draw; ubfx r0, r0, #0, #\\n; .endm
mov r4, #0
"""
UNMASK = "eor r5, r6, r7"
TABLE = "tbb [pc, r0]; 0: .byte (1f - 0b) / 2, (2f - 0b) / 2"
CASE = "bl draw; clz r0, r0; lsr r0, #5; adr r1, 1f; add r1, r1, r0, lsl #2; orr r1, #1"
CASES = f".align 2; 1: b.w 3f; {UNMASK}; 3:"
REJECT = "1: bits 12; cmp r0, #3328; bhi 1b"


@pytest.fixture
def gate(tmp_path):
    def run(code, more="", **settings):
        (tmp_path / "f.S").write_text(f"{HEAD}{code}\npop {{r4-r8, pc}}\n")
        (tmp_path / "f.toml").write_text(SPEC + more)
        defaults = {"count": 4000, "leakage": "weight", "fixed": "zeros", "orders": [1]}
        return emulate(tmp_path / "f.toml", **defaults | settings)

    return run


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def test_rejection_sampling_passes_and_says_how_many_traces_ran_it(gate):
    found = gate(f"{REJECT}; bits 2; cbnz r0, 2f; mov r5, r6; 2:")
    paths = found.to_json()["gate"]["paths"]
    assert (found.passed, found.branch, len(paths["branches"])) == (True, None, 2)
    assert found.listing[found.paths.rarest].instruction == "mov r5, r6"
    assert 900 < paths["traces"] < 1100
    assert paths["sparse"] > 0


@pytest.mark.parametrize(
    "code",
    [
        f"1: bits 12; cmp r0, #3328; bls 2f; {UNMASK}; b 1b; 2:",
        slow(f"{REJECT}; {UNMASK}"),
        slow(f"bits 6; cbnz r0, 2f; {UNMASK}; 2:"),
        slow(f"bits 1; cmp r0, #0; it eq; {UNMASK.replace('eor', 'eoreq')}"),
        # The first turn clears what the later ones would show.
        slow("mov r8, #0; 1: eor r5, r8, r7; mov r8, r6; bits 1; cmp r0, #0; bne 1b"),
    ],
)
def test_a_flaw_on_a_random_path_is_found_at_its_instruction(code, gate):
    found = gate(code, count=10_000)
    assert (found.passed, found.leak_order) == (False, 1)
    assert [each.entry.instruction[:3] for each in found.failing] == ["eor"]
    assert {each.value[:2] for each in found.causes.of(found.failing[0])[0].values} >= {"r7"}


def test_a_transition_is_from_what_the_trace_itself_left_in_the_register(gate):
    arms = "bits 1; cbz r0, 1f; mov r5, r6; {}; b 2f; 1: mov r5, r7; mov r5, #0; 2: mov r5, r7"
    assert gate(arms.format("mov r5, #0"), leakage="distance").passed
    found = gate(arms.format("nop"), leakage="distance")
    (culprit,) = found.failing
    assert culprit.sample == len(found.recording.path) - 2


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (f"{REJECT}; tst r6, #1; beq 2f; nop; 2: tst r7, #1; beq 3f; nop; 3:", "shares"),
        slow("bits 1; eor r0, r6; tst r0, #1; beq 2f; nop; 2:", "shares"),
        slow(f"{UNMASK}; and r5, #1; 1: bits 2; cmp r0, r5; bls 1b", "secret"),
        # One draw in 256 is rejected, or not, by the secret.
        slow(f"{UNMASK}; and r5, #1; add r5, #200; 1: bits 8; cmp r0, r5; bhi 1b", "shares"),
        slow(f"{REJECT}; {UNMASK}; ubfx r5, r5, #0, #10; cmp r5, #77; bne 2f; nop; 2:", "secret"),
        slow(f"{REJECT}; 2: cmp r6, r7; beq 2b", "secret"),
    ],
)
def test_a_path_that_changes_with_a_share_never_passes(code, cause, gate):
    found = gate(code, count=40_000, leakage="address")
    assert (found.passed, found.branch.depends_on) == (False, cause)
    assert found.listing[found.branch.step].instruction.startswith("b")


def test_a_loop_that_a_secret_turns_too_rarely_to_be_seen_is_a_caveat(gate):
    limit = f"{UNMASK}; sub r5, #77; clz r5, r5; lsr r5, #5; add r5, #3328"
    found = gate(f"{limit}; 1: bits 12; cmp r0, r5; bhi 1b", leakage="address")
    assert (found.branch, found.caveats) == (None, ("branch_on_shares",))


@pytest.mark.parametrize(
    "code",
    [
        f"bits 1; cbnz r6, 1f; {UNMASK}; 1:",
        slow("1: bl draw; cmp r0, r7; beq 1b"),
        slow(f"{REJECT}; eor r5, r6, #77; cmp r5, r7; bne 2f; nop; 2:"),
    ],
)
def test_a_branch_on_a_share_that_no_trace_turns_is_a_caveat(code, gate):
    assert gate(code, leakage="distance").caveats == ("branch_on_shares",)


def test_code_that_handles_a_share_needs_enough_traces_to_show_one_bit(gate):
    """About 125 traces run each arm."""
    assert gate("bits 5; cbnz r0, 1f; mov r5, #1; 1:").passed
    assert gate("bits 5; cbnz r0, 1f; and r5, r6, #1; 1:").caveats == ("rare_path",)


@pytest.mark.slow
def test_pairs_on_a_random_path_need_as_many_traces_as_any_pairs(gate):
    arm = "bits 2; cbnz r0, 1f; mov r5, r6; 1:"
    assert gate(arm).passed
    assert gate(arm, orders=[1, 2]).caveats == ("rare_path",)


@pytest.mark.parametrize(
    ("third", "passes"),
    [
        ("ubfx r5, r5, #0, #12", True),
        (UNMASK, False),
        slow("ubfx r5, r5, #0, #12; mov r1, r6", False),
    ],
)
def test_unrolled_copies_of_a_loop_are_its_late_turns_unless_one_differs(third, passes, gate):
    turn = "ldr r5, [r4]; ubfx r5, r5, #0, #12; cmp r5, #0"
    last = turn.replace("ubfx r5, r5, #0, #12", third)
    code = f"bits 1; mov r4, #0x40000000; 1: {turn}; bne 2f; {turn}; bne 2f; {last}; beq 1b; 2:"
    found = gate(code, 'peripheral = [{ address = 0x40000000, role = "random" }]')
    assert (found.passed, "rare_path" in found.caveats) == (passes, not passes)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4", "rv32imc"])
@pytest.mark.parametrize("rejected", ["!(r &= 255)", "!(r << 16)", "(r &= 0x7fffff) >= 8380417"])
def test_compiled_loops_that_seldom_reject_pass(cpu, rejected, tmp_path):
    (tmp_path / "f.c").write_text(
        f"""void f(volatile unsigned *to, volatile unsigned *from) {{
            unsigned r;
            do r = *(volatile unsigned *)0x40000000; while ({rejected});
            to[0] = from[0] ^ r, to[1] = from[1] ^ r;
        }}"""
    )
    device = 'peripheral = [{ address = 0x40000000, role = "random" }]'
    spec = SPEC.replace("f.S", "f.c").partition("random =")[0]
    (tmp_path / "f.toml").write_text(f'{spec}cpu = "{cpu}"\n{device}')
    assert emulate(tmp_path / "f.toml", leakage="weight", fixed="zeros").passed


@pytest.mark.slow
@pytest.mark.parametrize(("branch", "order"), [("cbz r0, 1f", 2), ("cbz r4, 1f", None)])
def test_a_path_that_gives_away_one_of_two_masks_leaks_at_order_2(branch, order, tmp_path):
    """r0 and r8 hide a bit of the secret in r5. The bit in r4 hides nothing."""
    draws = "bits 1; mov r4, r0; bits 1; mov r8, r0; bits 1"
    bit = "ldr r2, [r3, #{0}]; str r2, [r12, #{0}]; and r2, #1; eor r5, r2".format
    code = f"{draws}; {branch}; nop; 1: mov r5, r0; {bit(0)}; eor r5, r8; {bit(4)}; {bit(8)}"
    head = HEAD.partition("; ldr r6")[0] + "; mov r12, r0; mov r3, r1\n" + HEAD.splitlines()[2]
    (tmp_path / "f.S").write_text(f"{head}\n{code}; mov r1, r8; pop {{r4-r8, pc}}\n")
    (tmp_path / "f.toml").write_text(SPEC.replace("shares = 2", "shares = 3"))
    found = emulate(tmp_path / "f.toml", leakage="weight", fixed="zeros", orders=[1, 2])
    assert (found.passed, found.leak_order) == (not order, order)


def test_a_path_that_gives_away_a_mask_shows_what_the_mask_hides(gate):
    masked = "bl draw; eor r5, r6, r0; eor r5, r7"
    assert gate(f"bits 1; cbz r0, 1f; nop; 1: {masked}").passed
    found = gate(masked.replace("draw;", "draw; tst r0, #1; beq 1f; nop; 1:"), count=10_000)
    (culprit,) = found.failing
    assert (culprit.entry.instruction, culprit.trial.leakage) == ("eor.w r5, r5, r7", "weight,time")
    assert found.causes.of(culprit)[0].model == "weight"


@pytest.mark.parametrize(
    "code",
    [
        f"bl draw; cbnz r0, 1f; {UNMASK}; 1:",
        slow(f"bits 10; cbnz r0, 1f; {UNMASK}; 1:"),
        slow(f"bl draw; cmp r0, #0; it eq; {UNMASK.replace('eor', 'eoreq')}"),
        slow(f"bl draw; clz r0, r0; lsr r0, #5; push {{r0}}; pop {{r1}}; cbz r1, 1f; {UNMASK}; 1:"),
        # Only the number of turns is random.
        slow(f"1: add r4, #1; bits 1; cmp r0, #0; bne 1b; cmp r4, #40; blo 2f; {UNMASK}; 2:"),
    ],
)
def test_code_that_too_few_traces_reach_is_a_caveat(code, gate):
    assert gate(code).caveats == ("rare_path",)


@pytest.mark.parametrize(
    ("code", "caveats"),
    [
        # Only a draw of 0 takes the second target.
        (f"bl draw; clz r0, r0; lsr r0, #5; {TABLE}; 1: b 3f; 2: {UNMASK}; 3:", ("jump_table",)),
        slow(f"bits 1; {TABLE}; 1: nop; 2:", ("jump_table",)),
        (f"{CASE}; push {{r1}}; pop {{pc}}; {CASES}", ("jump_table",)),
        slow(f"{CASE}; mov lr, r1; bx lr; {CASES}", ("jump_table",)),
        ("bits 1; cmp r0, #0; it eq; bleq 1f; b 2f; 1: bx lr; 2:", ()),
        slow("bits 1; cmp r0, #0; it eq; popeq {r4-r8, pc}; pop {r4-r8, lr}; bx lr", ()),
        (f"mov r0, #0; {TABLE}; 1: nop; 2: bits 1; cmp r0, #0; it eq; popeq {{r4-r8, pc}}", ()),
    ],
)
def test_a_jump_table_is_a_caveat_if_the_randomness_picks_its_target(code, caveats, gate):
    assert gate(code).caveats == caveats


def test_a_pass_names_the_generator_and_the_code_that_no_trace_ran(gate):
    found = gate(f"bl draw; cbz r4, 1f; {UNMASK}; 1:")
    covered = " ".join(found.to_json()["gate"]["covered"])
    assert found.passed and "code of draw" in covered and "cbz r4" in covered


@pytest.mark.slow
def test_a_rare_path_can_be_accepted_and_others_need_nothing(gate):
    accept = 'allow = [{ caveat = "rare_path", reason = "It only traps." }]'
    assert gate("bl draw; cbnz r0, 1f; udf #0; 1:", accept).passed
    assert gate("1: bl draw; cmp r0, #0; beq 1b; cbz r4, 2f; udf #0; 2:").passed
    assert gate("bl draw; adds r0, r6; it eq; addeq r0, #1").passed


@pytest.mark.slow
def test_a_branch_that_the_first_traces_miss_is_followed_too(gate):
    found = gate(f"bits 12; cbnz r0, 1f; {UNMASK}; 1:", count=1_000_000)
    assert found.failing[0].entry.instruction.startswith("eor")


@pytest.mark.slow
def test_a_loop_that_never_ends_on_a_rare_path_is_refused(gate):
    for code in ("bits 8; cbnz r0, 2f; 1: b 1b; 2:", "bits 8; 1: subs r0, #1; bne 1b"):
        with pytest.raises(InputError, match="did not return"):
            gate(code)


@pytest.mark.slow
@pytest.mark.parametrize(("fixed", "orders"), [("zeros", [1]), ("random", [1, 2, 3, 4])])
def test_turns_that_few_traces_take_raise_no_false_alarm(fixed, orders, gate):
    """Each test has alpha 0.05. More than 12 alarms in 100 have a chance of 0.0015."""
    code = "1: bits 8; mov r5, r6; eor r5, r0; mov r5, #0; cmp r0, #100; blo 1b; mov r5, r0"
    run = partial(gate, code, leakage="weight,distance", alpha=0.05, fixed=fixed, orders=orders)
    alarms = sum(bool(run(seed=seed).failing) for seed in range(100))
    assert alarms <= 12


@pytest.mark.slow
def test_the_shared_case_passes_and_fails_with_a_flaw_in_its_rejected_turns(root, tmp_path):
    folder = root.parent / "shared" / "cases" / "emulation"
    if not folder.is_dir():
        pytest.skip("the cases are not part of the project, and ../shared is absent")
    sound, spec = (folder / "rejection_sampling.S").read_text(), tmp_path / "f.toml"
    shutil.copy(folder / "rejection_sampling.toml", spec)
    flaw = "blo 2f; ldrh r1, [r4]; ldrh r1, [r4, #2]; b 1b; 2:"
    for text in (sound, sound.replace("bhs     1b", flaw)):
        (tmp_path / "f.S").write_text(text)
        elf, cpu = tmp_path / "rejection_sampling.elf", cpu_named("cortex-m4")
        compile_elf(tmp_path, ["f.S"], elf, entry="gadget", cpu=cpu)
        found = emulate(spec)
        assert (found.passed, found.branch) == (text == sound, None)


@pytest.mark.slow
@pytest.mark.parametrize("flaw", [None, "FLAW_IN_LOOP", "FLAW_AFTER"])
def test_masked_polynomials_get_their_verdict(flaw, root, tmp_path):
    for each in (root / "benchmarks").glob("masked_polynomials.*"):
        shutil.copy(each, tmp_path)
    spec = Path(tmp_path, "masked_polynomials.toml")
    spec.write_text(f'flags = ["-D{flaw or "SOUND"}"]\n{spec.read_text()}')
    count = 4000 if flaw else 20_000
    found = emulate(spec, count=count, leakage="weight,distance", fixed="zeros", orders=[1])
    assert found.passed == (not flaw)
    if flaw:
        assert f"/* {flaw} */" in found.failing[0].entry.code
