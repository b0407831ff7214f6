"""What `verify` proves of a user's spec, and what it refuses."""

import pytest

from leakgauge.emulation.proof import checker
from leakgauge.errors import InputError
from leakgauge.evaluation import prove

from .gadgets import assembly, leaks, planted, spec

WIPE = "ldr r12, [sp]; eor r12, r12, r12"
ARGUMENTS = (
    '{ name = "y", role = "output", shares = 2 }, { name = "x", role = "secret", shares = 2 }, '
    '{ name = "r", role = "random", count = 2 }'
)
CODED = 'encode = "code.py:encode", decode = "code.py:decode"'
COPY = "; ".join(f"ldr r3, [r1, #{at}]; str r3, [r0, #{at}]; mov r3, #0; {WIPE}" for at in (0, 4))
# Both shares, in r4 and r5, and both randoms, in r6 and r7.
LOAD = f"{COPY}; ldr r4, [r1]; ldr r6, [r2]; ldr r5, [r1, #4]; ldr r7, [r2, #4]; {WIPE}"
JOIN = f"eor r4, r6; {WIPE}; eor r4, r5; mov r5, #0; {WIPE}"  # r4 is the secret, under r6.
LOW_BYTE = f"uxtb r4, r4; {WIPE}; uxtb r5, r5; {WIPE}"
# The first fills a table for the masks in r5 and r7, and reads it at the other share.
TABLE = (
    "sub r8, sp, #256; mov r3, #0; 1: eor r9, r3, r5; {entry}; strb r10, [r8, r9]; add r3, #1; "
    "cmp r3, #{size}; bne 1b; mov r9, #0; " + WIPE + "; ldrb r9, [r8, r4]"
)
SQUARE = "mul r10, r3, r3; eor r10, r7"
SAFE = {
    "masked": JOIN,
    "leaves_share": f"mvn r4, r4; str r4, [r1]; {WIPE}; mov r3, r5",
    "masked_twice": f"{JOIN}; eor r4, r7; {WIPE}; eor r4, r6",
    "product_of_masked": f"{JOIN}; and r8, r4, r7",
    "carry_into_a_mask": f"{JOIN}; and r4, #1; {WIPE}; add r4, r7",
    "look_up": f"{LOW_BYTE}; sub r8, sp, #256; ldrb r9, [r8, r4]",
    "masked_table": f"{LOW_BYTE}; " + TABLE.format(entry=SQUARE, size=256),
    "flags_spend_no_mask": f"eors r4, r6; {WIPE}; and r8, r5, r7; {WIPE}; eor r4, r8; eor r4, r5",
}
# Each with the text of the first instruction that fails.
LEAKY = {
    "random_twice": (f"{JOIN}; eor r4, r6", "eor.w r4, r4, r6"),
    "random_read_twice": (f"{JOIN}; ldr r8, [r2]; {WIPE}; eor r4, r8", "eor.w r4, r4, r8"),
    "product_with_its_mask": (f"{JOIN}; and r8, r4, r6", "and.w r8, r4, r6"),
    "moved_bits": (
        f"ror r4, #5; {WIPE}; ror r5, #6; {WIPE}; eor r8, r4, r5, ror #31",
        "eor.w r8, r4, r5, ror #31",
    ),
    "carry": (
        f"and r4, #1; {WIPE}; and r5, #1; eor r5, r5, r7, lsl #1; {WIPE}; add r8, r4, r4; "
        f"{WIPE}; add r8, r8, r5, lsl #1",
        "add.w r8, r8, r5, lsl #1",
    ),
    "shares_side_by_side": (f"{LOW_BYTE}; orr r8, r4, r5, lsl #8", "orr.w r8, r4, r5, lsl #8"),
    "address_bus": (
        f"{LOW_BYTE}; sub r8, sp, #256; ldrb r9, [r8, r4]; eor r12, r12, r12; ldrb r10, [r8, r5]",
        "ldrb.w sl, [r8, r5]",
    ),
    "unmasked_table": (
        f"{LOW_BYTE}; " + TABLE.format(entry="mul r10, r3, r3", size=256),
        "ldrb.w sb, [r8, r4]",
    ),
    "half_filled_table": (
        f"{LOW_BYTE}; " + TABLE.format(entry=SQUARE, size=128),
        "ldrb.w sb, [r8, r4]",
    ),
    # In the recording r11 is 0, which would hide both.
    "callers_register": (f"and r4, r11; {WIPE}; and r5, r11; {WIPE}; mov r4, r5", "mov r4, r5"),
    "rare_branch": ("cmp r6, #77; bne 1f; eor r4, r5; 1: nop", "bne"),
    "branch_on_callers_register": ("cmp r11, #0; beq 1f; eor r4, r5; 1: nop", "beq"),
    "branch_on_callers_stack": ("ldr r8, [sp]; cmp r8, #0; beq 1f; eor r4, r5; 1: nop", "beq"),
    "rare_condition": ("cmp r6, #77; it eq; moveq r4, r5", "moveq r4, r5"),
}
# Its generator saves both shares, one after the other.
DRAWS = (
    "mov r11, lr; bl saves; bx r11; .global saves; .thumb_func; saves: push {r4, r5}; "
    "ldr r0, =0x50060808; ldr r0, [r0]; add sp, #8"
)
PROGRAMS = SAFE | {name: text for name, (text, _) in LEAKY.items()} | {"draws": DRAWS}
SOURCE = ".syntax unified\n" + "".join(
    f".global {name}; .thumb_func; {name}:\n" + f"{LOAD}; {body}; bx lr; ".replace("; ", "\n")
    for name, body in PROGRAMS.items()
)


@pytest.fixture(scope="module")
def spec_of(assembled):
    elf = assembled(SOURCE, "masked")

    def write(function, more="", arguments=ARGUMENTS):
        path = elf.with_name("f.toml")
        path.write_text(f'elf = "f.elf"\nfunction = "{function}"\nargument = [{arguments}]\n{more}')
        return path

    return write


@pytest.mark.parametrize("name", SAFE)
def test_safe_code_is_proved(name, spec_of):
    assert prove(spec_of(name, "calls = 1"))


@pytest.mark.parametrize("name", LEAKY)
def test_the_proof_fails_at_the_planted_leak(name, spec_of):
    assert prove(spec_of(name)).unproved[0].entry.instruction.startswith(LEAKY[name][1])


def test_a_proof_names_each_caveat_that_its_spec_accepts(spec_of):
    arguments = ARGUMENTS.replace('"output", shares = 2', '"output", count = 2')
    assert prove(spec_of("masked", arguments=arguments)).caveats == ("unsteady_result",)
    allow = 'allow = [{ caveat = "unsteady_result", reason = "These are shares." }]'
    proof = prove(spec_of("masked", allow, arguments))
    [accepted] = (each for each in proof.to_json()["assumed"] if "unsteady_result" in each)
    assert proof and accepted in str(proof) and "These are shares." in accepted


def test_a_result_is_one_probe_beside_other_instructions_too(assembled):
    halves = f"ldrh r4, [r0, #4]; {WIPE}; ldrh r5, [r0, #8]; {WIPE}; ldrh r6, [r0]; {WIPE}"
    body = f".syntax unified; .global f; .thumb_func; f:; {halves}; mov r8, #0; "
    elf = assembled(f"{body}orr r8, r4, r5, lsl #16; bx lr; ".replace("; ", "\n"), "f")
    path = elf.with_name("f.toml")
    path.write_text('elf = "f.elf"\nfunction = "f"\nargument = [{ role = "secret", shares = 3 }]')
    assert not prove(path, leakage="distance").unproved
    assert prove(path, leakage="distance,spread").unproved


def test_a_share_that_one_call_leaves_meets_the_next(spec_of):
    assert prove(spec_of("leaves_share", "calls = 1")).left_behind == ("r3", "r4", "r5", "r6", "r7")
    first = prove(spec_of("leaves_share")).unproved[0]
    assert first.causes[0].values[0].in_first_call


@pytest.mark.parametrize(
    ("count", "cpu"),
    [
        (2, "cortex-m4"),
        pytest.param(200, "cortex-m4", marks=pytest.mark.slow),
        pytest.param(64, "rv32imc", marks=pytest.mark.slow),
    ],
)
def test_gadgets_with_planted_flaws_are_judged_as_by_brute_force(count, cpu, assembled):
    gadgets = list(planted(count, 3, cpu))
    elf = assembled("".join(assembly(each, f"g{n}") for n, each in enumerate(gadgets)), "g0", cpu)
    for number, gadget in enumerate(gadgets):
        elf.with_name("g.toml").write_text(spec(gadget, f"g{number}", elf.name))
        assert prove(elf.with_name("g.toml"), most=1).secure != leaks(gadget), number


def test_the_command_names_the_instruction_its_line_and_the_shares(leakgauge):
    assert leakgauge("verify", "example-chi-fixed").status == 0
    done = leakgauge("verify", "example-chi-flawed", "--json")
    first = done.json["unproved"][0]
    assert (done.status, done.json["secure"], first["order"]) == (1, False, 1)
    assert (first["source"], first["causes"][0]["model"]) == ("keccak_chi.S:39", "bus")
    met = [each["value"] for each in first["causes"][0]["values"]]
    assert met == ["share 0 of x[1]", "share 1 of x[1]"]


def test_a_flaw_of_two_instructions_never_passes_unless_single_ones_are_claimed(monkeypatch):
    [found] = prove("example-flawed", leakage="weight").unproved
    assert len({each.entry for each in found.causes}) == 2
    monkeypatch.setattr(checker, "MOST_TUPLES", 10)
    assert prove("example-flawed", leakage="weight").caveats == ("single_instructions_only",)
    proof = prove("example-flawed", leakage="weight", single=True)
    assert (proof.secure, proof.together) == (True, False)


@pytest.mark.slow
def test_the_other_examples_get_their_verdicts():
    assert prove("example-fixed", leakage="weight").together
    assert prove("example-fixed", leakage="weight")
    for name in ("example-b2a-fixed", "example-b2a-flawed"):  # They draw until a mask is below q.
        assert prove(name).unproved[0].reason


def test_a_model_or_a_sharing_that_no_proof_has_is_refused(spec_of):
    with pytest.raises(InputError, match="coupling"):
        prove(spec_of("masked"), leakage="coupling")
    path = spec_of("masked", arguments=ARGUMENTS.replace('"secret"', f'"secret", {CODED}'))
    path.with_name("code.py").write_text(
        "def encode(x, random):\n    return [x, 0 * x]\n\ndef decode(s):\n    return s[0] ^ s[1]\n"
    )
    with pytest.raises(InputError, match="encode"):
        prove(path)


@pytest.mark.parametrize(
    "arguments", [("isw-and", "--rounds", 1), ("example-fixed", "--notion", "sni"), ("no.toml",)]
)
def test_flags_of_the_other_kind_of_subject_are_refused(arguments, leakgauge):
    assert leakgauge("verify", *arguments).status == 2


def test_a_generator_is_named_as_not_covered_and_fails_once_it_is_run(spec_of):
    device = 'calls = 1\nperipheral = [{ address = 0x50060808, role = "random" }]\n'
    stood_in = prove(spec_of("draws", device + 'random = [{ function = "saves", returns = 4 }]'))
    assert stood_in.secure and any("saves" in each for each in stood_in.assumed)
    assert prove(spec_of("draws", device)).unproved[0].entry.instruction.startswith("push")


@pytest.mark.slow
def test_the_hardened_profile_of_a_first_order_scheme_is_its_machine_code(leakgauge):
    done = leakgauge("verify", "sp-aes", "--profile", "hardened", "--json")
    assert (done.status, done.json["order"], done.json["together"]) == (0, 1, True)
