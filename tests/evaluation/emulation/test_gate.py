"""What `emulate --fail-on-leak` lets pass, on programs of a few instructions."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from leakgauge.analysis.detection import tuples
from leakgauge.evaluation.emulation import together
from leakgauge.runtime import limits

X, Y = '{ name = "x", role = "secret", shares = 2 }', '{ name = "y", role = "output", shares = 2 }'
RANDOM = '{ name = "r", role = "random", by_value = true }'
KEY = '{ name = "k", role = "secret", shares = 2, value = 0x0ff00ff0 }'
WIPE = "ldr r3, [sp]; eor r12, r3, r3"


def copy(share, register="r3"):
    return f"ldr {register}, [r1, #{4 * share}]; str {register}, [r0, #{4 * share}]; {WIPE}"


def add_key(share, then="nop"):
    """It leaves that share of the state in r2."""
    word = f"[r0, #{4 * share}]"
    return f"ldr r2, {word}; ldr r3, [r1, #{4 * share}]; eor r2, r3; {then}; str r2, {word}; {WIPE}"


COPY, COPY_3 = f"{copy(0)}; {copy(1)}", f"{copy(0)}; {copy(1)}; {copy(2)}"
INVERT = f"ldr r2, [r0]; mvn r2, r2; str r2, [r0]; mov r2, #0; {WIPE}; ldr r2, [r0, #4]"
BYTES = f"ldrb r3, [r1]; strb r3, [r0]; {WIPE}; ldrb r3, [r1, #1]; strb r3, [r0, #1]; {WIPE}"
# Both shares are multiplied by r, and added. A product hides everything but zero.
TIMES = "; ".join(
    f"ldr r4, [r1, #{4 * i}]; {'sub r4, r4, r2' * (not i) or 'nop'}; mul r{5 + i}, r4, r7; "
    f"mov r4, #0; {WIPE}"
    for i in (0, 1)
)
PROGRAMS = {
    "copy": COPY,
    "bus": "ldr r2, [r1]; ldr r3, [r1, #4]; ldr r12, [sp]; str r2, [r0]; ldr r2, [sp]; "
    "str r3, [r0, #4]",
    "address": f"{BYTES}; ldrb r2, [r1]; add r2, sp; sub r2, #1024; {WIPE}; "
    "ldrb r4, [r1, #1]; ldr r3, [sp]; ldrb r5, [r2, r4]",
    "one_hot": f"{BYTES}; ldrb r2, [r1]; mov r4, #1; ror r4, r4, r2; {WIPE}; ldrb r5, [r1, #1]; "
    "ror r4, r4, r5",
    "one_word": f"{BYTES}; ldrh r2, [r1]",
    "packed": "ldrh r3, [r1]; strh r3, [r0]",
    "copy_both": "ldrd r2, r3, [r1]; strd r2, r3, [r0]",
    "two_bits": f"{BYTES}; ldrb r2, [r1]; and r2, #1; {WIPE}; ldrb r4, [r1, #1]; and r4, #1; "
    "orr r5, r2, r4, lsl #9",
    "key": f"{COPY}; ldr r4, [r2]; {WIPE}; ldr r4, [r2, #4]",
    "key_wiped": f"{COPY}; ldr r4, [r2]; {WIPE}; ldr r5, [r2, #4]",
    "product": f"orr r7, r3, #1; {COPY}; {TIMES}; add r8, r5, r6",
    "copy_3": COPY_3,
    "copy_3_key": f"{COPY_3}; ldr r4, [r2]; {WIPE}; ldr r5, [r2, #4]",
    "joins_2_of_3": f"ldr r4, [r1]; {WIPE}; ldr r5, [r1, #4]; eor r6, r4, r5; {WIPE}; {COPY_3}",
    "leaves_share": INVERT,
    "leaves_nothing": f"{INVERT}; mov r2, #0",
    "leaves_share_beside_key": f"{INVERT}; {WIPE}; ldr r4, [r1]; {WIPE}; ldr r5, [r1, #4]",
    "adds_key": f"{add_key(0)}; mov r2, #0; {add_key(1)}",
    "adds_key_and_rotates": f"{add_key(0, 'ror r2, #8')}; mov r2, #0; {add_key(1, 'ror r2, #8')}",
    "half_round": "; mov r2, #0; ".join(
        f"ldr r2, [r0, #{at}]; ldr r3, [r1, #{at}]; eor r3, r2; lsr r3, #16; eor r2, r3; "
        f"str r2, [r0, #{at}]; mov r3, #0"
        for at in (0, 4)
    ),
    "copy_by_fpu": ".fpu fpv4-sp-d16; vldmia r1, {s0, s1}; vstmia r0, {s0, s1}",
    "unpacks": "ldr r3, [r1]; str r3, [r0]; ubfx r4, r3, #0, #8; ubfx r5, r3, #8, #8; mvn r5, r5",
    "rotates_one": f"ldr r2, [r0]; ror r2, #1; str r2, [r0]; {WIPE}; ldr r4, [r0, #4]",
    "cut": f"{COPY}; .global middle; middle: nop",
    "no_output": f"ldr r2, [r0]; {WIPE}; ldr r4, [r0, #4]",
    "status": f"ldr r2, [r1]; {WIPE}; ldr r4, [r1, #4]; {WIPE}; mov r2, #0; str r2, [r0]",
    "is_zero": "ldr r2, [r1]; ldr r3, [r1, #4]; eor r2, r3; clz r2, r2; lsr r2, #5; str r2, [r0]",
    "outer": "push {r4, lr}; bl inner; pop {r4, pc}",
    "inner": "push {r4, lr}; bl copy; bl bus; pop {r4, pc}",
    "endless": "1: ldr r2, [r1]; str r2, [r0]; b 1b",
    "endless_draws": "1: bl full; b 1b",
    "full": "ldr r1, =0x50000000; 1: ldr r0, [r1]; lsls r0, #31; beq 1b; ldr r0, [r1, #4]",
    "narrow": "ldr r1, =0x50000000; ldrb r0, [r1]",
    "repeats": "ldr r1, =0x50000000; ldrh r0, [r1]; orr r0, r0, r0, lsl #16",
    "unseeded": "ldr r1, =seed; ldr r0, [r1]; eor r0, r0, r0, lsl #13; eor r0, r0, r0, lsr #17; "
    "eor r0, r0, r0, lsl #5; str r0, [r1]",
    "trap": "udf #0",
    "waits": "ldr r1, =0x50000000; 1: ldr r0, [r1]; cmp r0, #1; bne 1b; ldr r0, [r1, #4]",
    "hooked": "ldr r1, =seed; ldr r1, [r1]; bx r1",
}
GENERATORS = {"full": 0, "narrow": 1, "repeats": 1, "unseeded": 0, "trap": 0}
for name in (*GENERATORS, "waits", "hooked"):
    PROGRAMS[f"draws_{name}"] = (
        f"push {{r0, r1, r4, lr}}; bl {name}; pop {{r0, r1, r4, lr}}; {COPY}"
    )
SOURCE = ".syntax unified\n.bss\nseed: .space 4\n.size seed, 4\n.text\n" + "".join(
    f".global {name}; .thumb_func; {name}:\n" + body.replace("; ", "\n") + "\nbx lr\n.ltorg\n"
    for name, body in PROGRAMS.items()
)


def line_of(function, instruction):
    lines = SOURCE.split("\n")
    start = next(at for at, each in enumerate(lines) if each.endswith(f" {function}:"))
    return f"f.S:{lines.index(instruction, start) + 1}"


def narrow(argument, more=""):
    return argument.replace(" }", f", width = 1{more} }}")


def of_3(*arguments):
    return [each.replace("shares = 2", "shares = 3") for each in arguments]


@pytest.fixture(scope="module")
def elf(assembled):
    return assembled(SOURCE, "copy")


@pytest.fixture
def gate(leakgauge, elf):
    def run(function, *flags, arguments=(Y, X), more="", fixed=("--fixed", "zeros")):
        Path("f.toml").write_text(
            f'elf = "{elf.as_posix()}"\nfunction = "{function}"\n'
            f"argument = [{', '.join(arguments)}]\n{more}"
        )
        flags = "--count", 3000, "--fail-on-leak", "--json", *fixed, *flags
        return leakgauge("emulate", "f.toml", *flags)

    return run


def model(done):
    return done.json["culprits"][0]["causes"][0]["model"]


def test_the_leak_that_the_shares_allow_is_reported_and_passes(gate):
    done = gate("bus", "--leakage", "weight,distance", "--orders", 1)
    assert done.status == 0
    done = gate("one_word", "--leakage", "weight", arguments=(narrow(Y), narrow(X)))
    assert (done.status, done.json["leak_order"], done.json["gate"]["orders"]) == (0, 2, [1])
    assert gate("copy", fixed=()).status == 0
    assert gate("copy", "--orders", "1-2", "--leakage", "weight").status == 1


@pytest.mark.parametrize(
    ("function", "sharing", "needed"),
    [
        ("bus", None, "bus"),
        ("address", ', sharing = "arithmetic", modulus = 16', "address"),
        ("one_hot", ', sharing = "arithmetic", modulus = 32', "unequal"),
        ("one_word", "", "spread"),
        ("two_bits", "", "spread"),
    ],
)
def test_each_default_model_finds_what_weight_does_not(function, sharing, needed, gate):
    arguments = (Y, X) if sharing is None else (narrow(Y, sharing), narrow(X, sharing))
    assert gate(function, "--leakage", "weight", arguments=arguments, fixed=()).status == 0
    done = gate(function, arguments=arguments)
    orders = {each["name"]: each["leak_order"] for each in done.json["models"]}
    assert (done.status, orders[needed]) == (1, 1)


def test_code_that_packs_its_shares_is_spared_the_meeting_of_bits(gate):
    assert gate("packed", arguments=(narrow(Y), narrow(X))).status == 1
    done = gate("packed", arguments=(narrow(Y), narrow(X)), more="packed = true")
    assert (done.status, done.json["gate"]["packed"]) == (0, True)
    assert "spread" not in done.json["leakage"]


def test_a_packed_spec_that_is_too_long_for_its_claim_does_not_pass(gate, monkeypatch):
    monkeypatch.setattr(together, "MOST_FOR_TRIPLES", 2)
    bytes_of = [f'{{ role = "{role}", shares = 4, width = 1 }}' for role in ("output", "secret")]
    flags = "--leakage", "weight,distance", "--fixed", "zeros"
    done = gate("unpacks", *flags, arguments=bytes_of, more="packed = true")
    assert (done.status, done.json["caveats"]) == (1, ["claim_not_covered"])


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("copy", (Y, X)),
        ("copy_both", (Y, X)),
        ("copy_by_fpu", (Y, X)),
        ("one_word", (narrow(Y), narrow(X))),
    ],
)
def test_shares_that_are_loaded_apart_cannot_be_called_packed(function, arguments, gate):
    gate(function, arguments=arguments, more="packed = true").refused("packed")


def test_a_key_is_tested_alone(gate):
    options = {"arguments": (Y, X, KEY), "fixed": ()}
    done = gate("key", "--leakage", "distance", **options)
    assert (done.status, done.json["culprits"][0]["fixed"]) == (1, "key-zeros")
    assert gate("key_wiped", "--leakage", "distance", **options).status == 0


def test_an_input_that_cancels_a_known_value_is_tried(gate):
    shared = [each.replace(" }", ', sharing = "arithmetic" }') for each in (Y, X)]
    known = '{ name = "k", role = "public", by_value = true, value = 0x12345679 }'
    done = gate("product", "--leakage", "weight", arguments=(*shared, known, RANDOM), fixed=())
    inputs = {each["name"]: each["orders"][0]["max_abs_t"] for each in done.json["fixed_inputs"]}
    assert (done.status, max(inputs, key=inputs.get)) == (1, "equal-k")
    assert inputs["equal-k"] > 10 * inputs["zeros"]


def test_pairs_are_tested_by_default(gate):
    assert gate("copy_3", arguments=of_3(Y, X)).status == 0
    done = gate("joins_2_of_3", arguments=of_3(Y, X))
    assert (done.status, done.json["leak_order"]) == (1, 2)
    assert gate("joins_2_of_3", "--orders", 1, arguments=of_3(Y, X)).status == 0


def test_a_claim_that_cannot_be_covered_fails_unless_the_orders_are_given(gate, monkeypatch):
    monkeypatch.setattr(tuples, "MOST_FOR_ALL", 2)
    monkeypatch.setattr(tuples, "NEAR", 1)
    options = {"arguments": of_3(Y, X)}
    done = gate("joins_2_of_3", "--leakage", "weight", **options)
    assert (done.status, done.json["caveats"]) == (1, ["claim_not_covered"])
    monkeypatch.setattr(together, "MOST_STEPS", 4)
    done = gate("copy_3", "--leakage", "weight", "--orders", "1-2", **options)
    assert (done.status, [each["code"] for each in done.json["warnings"]]) == (
        0,
        ["univariate_blind"],
    )


def test_a_share_that_is_left_for_the_second_call_is_found(gate):
    done = gate("leaves_share", arguments=[X])
    assert (done.status, done.json["gate"]["calls"], model(done)) == (1, 2, "distance")
    assert gate("leaves_share", arguments=[X], more="calls = 1").status == 0
    assert gate("leaves_nothing", arguments=[X]).status == 0


@pytest.mark.parametrize(
    ("function", "other", "more", "calls"),
    [
        ("leaves_share_beside_key", KEY, "", 2),
        ("adds_key_and_rotates", KEY, "", 2),
        ("half_round", KEY, "", 2),
        ("adds_key", X.replace('"x"', '"k"'), "", 2),
        ("adds_key", KEY, "calls = 2", 2),
        ("adds_key", KEY, "", 1),
    ],
)
def test_a_second_call_is_spared_only_if_it_takes_a_key_off(function, other, more, calls, gate):
    done = gate(function, "--leakage", "distance", arguments=(X, other), more=more, fixed=())
    assert (done.status, done.json["gate"]["calls"]) == (calls - 1, calls)
    assert ("`calls = 2`" in " ".join(done.json["gate"]["covered"])) == (calls == 1)


@pytest.mark.parametrize(
    ("function", "arguments", "more", "caveat"),
    [
        ("rotates_one", [X], "calls = 1\n", "unsteady_result"),
        ("cut", (Y, X), 'until = "middle"\n', "until_cut"),
        ("no_output", [X], "", "result_unchecked"),
        ("status", ['{ role = "output" }', X], "", "result_unchecked"),
    ],
)
def test_a_test_that_shows_nothing_fails_unless_the_spec_accepts_that(
    function, arguments, more, caveat, gate
):
    done = gate(function, "--leakage", "weight", arguments=arguments, more=more)
    assert (done.status, done.json["caveats"]) == (1, [caveat])
    more += f'allow = [{{ caveat = "{caveat}", reason = "Meant." }}]'
    done = gate(function, "--leakage", "weight", arguments=arguments, more=more)
    assert (done.status, done.json["accepted"][0]["reason"]) == (0, "Meant.")


def test_a_control_never_passes(gate):
    assert gate("copy", fixed=("--fixed", "random")).json["caveats"] == ["only_a_control"]


@pytest.mark.parametrize(("name", "status"), GENERATORS.items())
def test_a_generator_must_give_all_the_bits_of_its_type(name, status, gate):
    more = f'random = [{{ function = "{name}", returns = 4 }}]'
    done = gate(f"draws_{name}", "--leakage", "weight", more=more)
    assert (done.status, done.json["caveats"]) == (status, ["narrow_random"] * status)
    assert ("reads were random" in done.err and "`allow = " in done.err) == bool(status)
    assert ("not checked" in " ".join(done.json["gate"]["covered"])) == (name == "trap")


def test_a_culprit_has_its_model_its_values_and_its_callers(gate):
    found = gate("outer").json
    assert [each["source"] for each in found["lines"]] == [line_of("bus", "ldr r3, [r1, #4]")]
    [cause] = found["culprits"][0]["causes"]
    assert cause["model"] == "bus"
    assert [(each["value"], each["from"]["source"]) for each in cause["values"]] == [
        ("share 0 of x", line_of("bus", "ldr r2, [r1]")),
        ("share 1 of x", line_of("bus", "ldr r3, [r1, #4]")),
    ]
    assert [each["source"] for each in cause["callers"]] == [
        line_of("inner", "bl bus"),
        line_of("outer", "bl inner"),
    ]


def test_the_allow_list_accepts_only_what_it_names(gate, undrawn):
    def allowing(keys, *flags):
        return gate("bus", *flags, more=f'allow = [{{ {keys}, reason = "A dummy load follows." }}]')

    source = f'source = "{line_of("bus", "ldr r3, [r1, #4]")}"'
    done = allowing(f'{source}, models = ["bus"]', "-o", "out")
    assert (done.status, len(done.json["accepted"][0]["culprits"])) == (0, 1)
    assert "A dummy load follows." in Path("out/report.html").read_text(encoding="utf-8")
    assert allowing(f'{source}, models = ["distance"]').status == 1
    other = allowing('function = "copy"')
    assert (other.status, other.json["warnings"][0]["code"]) == (1, "allow_unused")
    gate("bus", more=f"allow = [{{ {source} }}]").refused("reason")
    allowing(f'{source}, function = "bus"').refused("one of")
    allowing('function = ""').refused("function")


def test_an_accepted_pair_hides_no_other(gate):
    def run(*instructions):
        entries = (
            f'{{ source = "{line_of("joins_2_of_3", each)}", reason = "x" }}'
            for each in instructions
        )
        more = f"allow = [{', '.join(entries)}]"
        return gate("joins_2_of_3", "--leakage", "weight", arguments=of_3(Y, X), more=more).status

    assert (run("ldr r3, [r1, #8]"), run("eor r6, r4, r5")) == (1, 0)


def test_an_entry_waives_only_its_own_models_under_unequal(gate):
    sharing = ', sharing = "arithmetic", modulus = 32'

    def allowing(*models):
        more = f'allow = [{{ function = "one_hot", models = {list(models)}, reason = "x" }}]'
        arguments = narrow(Y, sharing), narrow(X, sharing)
        return gate(
            "one_hot", "--leakage", "weight,address,unequal", arguments=arguments, more=more
        )

    done = allowing("address")
    assert (done.status, model(done), done.json["accepted"]) == (1, "unequal", [])
    assert [allowing(each).status for each in ("coupling", "weight", "unequal")] == [1, 0, 0]


@pytest.mark.parametrize("name", ["waits", "hooked"])
def test_a_generator_that_cannot_be_run_fails_unless_the_spec_accepts_that(name, gate):
    more = f'random = [{{ function = "{name}", returns = 4 }}]\n'
    done = gate(f"draws_{name}", "--leakage", "weight", more=more)
    assert (done.status, done.json["caveats"]) == (1, ["random_unchecked"])
    more += 'allow = [{ caveat = "random_unchecked", reason = "Tested on the board." }]'
    assert gate(f"draws_{name}", "--leakage", "weight", more=more).status == 0


def test_a_result_that_changes_for_one_secret_only_is_checked(gate):
    options = {"arguments": ['{ role = "output" }', X]}
    assert gate("is_zero", "--leakage", "weight", **options).json["caveats"] == []
    assert 'caveat = "result_unchecked"' in gate("status", "--leakage", "weight", **options).err


def test_secrets_that_differ_in_their_shares_need_the_orders(gate):
    flags, arguments = ("--leakage", "weight"), (*of_3(Y, X), KEY)
    done = gate("copy_3_key", *flags, arguments=arguments)
    assert (done.status, done.json["caveats"]) == (1, ["mixed_shares"])
    assert gate("copy_3_key", *flags, "--orders", 1, arguments=arguments).status == 0


def test_a_few_hundred_traces_pass_order_1_only(gate):
    flags = "--leakage", "weight", "--count", 300
    done = gate("copy_3", *flags, arguments=of_3(Y, X))
    assert (done.status, done.json["caveats"]) == (1, ["too_few_for_pairs"])
    assert gate("copy", *flags).status == 0


def test_noise_is_named_in_the_coverage(gate):
    covered = gate("copy", "--leakage", "weight", "--noise", 2.5).json["gate"]["covered"]
    assert "Noise of standard deviation 2.5" in " ".join(covered)


def test_an_endless_loop_is_refused(gate, monkeypatch):
    monkeypatch.setattr(limits, "CALL_INSTRUCTIONS", 100_000)
    monkeypatch.setattr(limits, "CALL_DRAWS", 1_000)
    gate("endless").refused("did not return")
    gate("endless_draws", more='random = [{ function = "full", returns = 4 }]').refused("generator")


@pytest.mark.slow
def test_the_shared_cases_fail_and_their_twins_pass(root, tmp_path, leakgauge):
    folder = root.parent / "shared" / "cases" / "emulation"
    if not folder.is_dir():
        pytest.skip("the cases are not part of the project, and ../shared is absent")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run([folder / "build.sh", tmp_path], check=True, env=os.environ | {"PATH": path})
    rows = (each for each in (folder / "README.md").read_text().split("\n") if each[:3] == "| `")
    leaky = [each.split("`")[1] for each in itertools.islice(rows, 10)]
    expected = dict.fromkeys(leaky, 1) | {each.stem: 0 for each in tmp_path.glob("*_twin.toml")}
    found = {
        name: leakgauge("emulate", f"{name}.toml", "--fail-on-leak").status for name in expected
    }
    assert found == expected
