import functools
import json
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from leakgauge.analysis import snr
from leakgauge.emulation.arch.leakage import MODELS
from leakgauge.evaluation import emulate
from leakgauge.evaluation.emulation import subjects
from leakgauge.firmware import boards, registry
from leakgauge.firmware.schemes import neon_aes
from leakgauge.traces import open_traces

SECRET = '{ name = "x", role = "secret", shares = 2 }'
RANDOM = '{ role = "random", by_value = true }'
OUTPUT = '{ name = "y", role = "output", shares = 2 }'


@pytest.fixture(scope="module", autouse=True)
def built_once():
    """Building takes longer than most of these tests, and the same sources give the same code."""
    compiled, images = subjects._compiled, {}

    def remembered(spec, folder, compiler):
        texts = [(folder / source).read_bytes() for source in spec.sources]
        key = repr((texts, compiler, spec.model_dump(exclude={"argument"})))
        if key not in images:
            images[key] = compiled(spec, folder, compiler)
        return images[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subjects, "_compiled", remembered)
        patch.setattr(subjects, "Firmware", functools.cache(subjects.Firmware))
        yield


@pytest.fixture
def run_c(leakgauge):
    """Emulate the C function `f`, under `weight` unless the flags say otherwise."""

    def run(code, *flags, arguments=(SECRET,), more=""):
        Path("f.c").write_text(f"#include <stdint.h>\ntypedef volatile uint32_t word;\n{code}\n")
        spec = f'sources = ["f.c"]\nfunction = "f"\nargument = [{", ".join(arguments)}]\n{more}'
        Path("f.toml").write_text(spec)
        return leakgauge(
            "emulate", "f.toml", "--count", 2000, "--leakage", "weight", "--json", *flags
        )

    return run


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def codes(found):
    return [warning["code"] for warning in found["warnings"]]


@pytest.mark.parametrize("count", [3_000, slow(100_000)])
def test_a_second_order_flaw_passes_order_1_and_fails_the_default_gate(count, leakgauge):
    flags = "--leakage", "weight", "--count", count, "--fail-on-leak", "--json"
    flags += ("--fixed", "ones") * (count < 100_000)
    single = leakgauge("emulate", "example-flawed", *flags, "--orders", 1)
    assert (single.status, single.json["verdict"], codes(single.json)) == (0, "not_detected", [])
    default = leakgauge("emulate", "example-flawed", *flags)
    assert (default.status, default.json["leak_order"]) == (1, 2)

    pairs = leakgauge("emulate", "example-flawed", *flags, "--bivariate")
    assert (pairs.status, pairs.json["leak_order"], pairs.json["bivariate"]["leak"]) == (1, 2, True)
    by_address = {each["address"]: each for each in pairs.json["culprits"]}
    worst = pairs.json["culprits"][0]
    assert {worst["code"], by_address[worst["partner"]]["code"]} == {"c[i] ^= r;", "c[j] ^= sum;"}
    assert re.fullmatch(r"masked_and\.c:\d+", worst["source"])

    mended = leakgauge("emulate", "example-fixed", *flags, "--bivariate")
    assert (mended.status, mended.json["verdict"]) == (0, "not_detected")


def test_pairs_take_in_an_instruction_that_leaks_at_order_2_by_itself(run_c):
    code = """__attribute__((naked)) void f(void) { __asm__("ldrd r0, r1, [r0]; bx lr"); }"""
    assert run_c(code, "--orders", 1).json["verdict"] == "not_detected"
    done = run_c(code, "--orders", 1, "--bivariate", "--fail-on-leak")
    assert (done.status, done.json["leak_order"], done.json["bivariate"]["leak"]) == (1, 2, False)


def test_the_culprits_follow_the_statistic(run_c):
    code = '__attribute__((naked)) void f(void) { __asm__("ldm r0, {r0-r2}; bx lr"); }'
    secret, strongest = ['{ role = "secret", shares = 3 }'], {}
    for statistic in ("standard", "calibrated"):
        flags = "--orders", "1-3", "--count", 100_000, "--statistic", statistic
        found = run_c(code, *flags, arguments=secret).json
        assert (found["statistic"], found["leak_order"]) == (statistic, 3)
        strongest[statistic] = abs(found["culprits"][0]["t"])
        assert strongest[statistic] == found["orders"][2]["max_abs_t"]
    assert strongest["calibrated"] > 1.2 * strongest["standard"]


def test_a_leak_that_zeros_and_ones_hide_is_found_by_the_third_input(run_c):
    code = """word out;
        void f(word *x) {
            uint32_t a = x[0], b = x[1];
            a ^= a << 16, b ^= b << 16;
            __asm__("" : "+r"(a), "+r"(b));
            a &= 0x00030000, b &= 0x00030000;
            __asm__("" : "+r"(a), "+r"(b));
            a ^= 0x00010000;
            __asm__("" : "+r"(a));
            out = a ^ b;
        }"""
    flags = "--orders", 1
    assert (
        run_c(code, *flags, "--fixed", "zeros", "--fixed", "ones").json["verdict"] == "not_detected"
    )
    found = run_c(code, *flags).json
    assert [each["leak_order"] for each in found["fixed_inputs"]] == [None, None, 1]
    assert found["orders"][0]["leak"]


def test_overwriting_one_share_with_the_other_leaks_under_distance_alone(run_c):
    code = "word out;\nvoid f(word *x) {\n    out = x[0];\n    out = x[1];\n}"
    assert run_c(code, "--orders", 1).json["verdict"] == "not_detected"
    done = run_c(code, "--orders", 1, "--leakage", "distance", "--fail-on-leak")
    assert (done.status, sum(done.json["n_traces"])) == (1, 2000)
    assert [each["source"] for each in done.json["lines"]] == ["f.c:6"]


def test_neighbouring_shares_leak_at_order_1_under_coupling_alone(run_c):
    code = """word out;
        void f(word *x) { uint32_t a = x[0] & 1, b = x[1] & 1; out = a | b << 1; }"""
    assert run_c(code).json["leak_order"] == 2
    assert run_c(code, "--leakage", "coupling").json["leak_order"] == 1


def test_shares_as_successive_operands_leak_under_bus_alone(run_c):
    code = """void f(uint32_t a, uint32_t b) {
        __asm__ volatile("mvn r2, %0; mvn r3, %1" :: "r"(a), "r"(b) : "r2", "r3"); }"""
    shares = ['{ role = "secret", shares = 2, by_value = true }']
    quiet = run_c(code, "--leakage", "weight,distance", "--orders", 1, arguments=shares)
    assert quiet.json["verdict"] == "not_detected"
    assert run_c(code, "--leakage", "bus", arguments=shares).json["leak_order"] == 1


@pytest.mark.parametrize(
    ("sharing", "join"),
    [("", "x[0] + x[1]"), (", modulus = 3329", "(x[0] + x[1]) % 3329u")],
)
def test_arithmetic_shares_leak_only_once_they_are_added(sharing, join, run_c):
    secret = [f'{{ role = "secret", shares = 2, sharing = "arithmetic"{sharing} }}']
    apart = run_c("word a, b;\nvoid f(word *x) { a = x[0] * 3; b = x[1] * 3; }", arguments=secret)
    assert apart.json["verdict"] == "not_detected"
    joined = run_c(f"word a;\nvoid f(word *x) {{ a = {join}; }}", arguments=secret)
    assert joined.json["leak_order"] == 1


@pytest.mark.parametrize(
    ("declaration", "draw", "keys"),
    [
        slow("uint32_t draw(void)", "r = draw()", ", returns = 4"),
        ("uint64_t draw(void)", "r = draw() >> 32", ", returns = 8"),
        ("void draw(void *to, unsigned n)", "draw(&r, 4)", ", fills = true"),
    ],
)
def test_a_random_function_is_stood_in_for(declaration, draw, keys, run_c):
    code = f"""__attribute__((weak)) {declaration} {{ __builtin_trap(); }}
        void f(word *y, word *x) {{ uint32_t r; {draw};
            y[0] = r; y[1] = x[0] ^ r; y[1] ^= x[1]; }}"""
    options = {"arguments": (OUTPUT, SECRET), "more": f'random = [{{ function = "draw"{keys} }}]'}
    assert run_c(code, **options).json["verdict"] == "not_detected"
    assert run_c(code, "--masks", "off", **options).json["leak_order"] == 1


def test_globals_a_setup_and_a_recomputed_table_work_together(run_c):
    code = """uint8_t pad, x[2], sbox[256], table[256], y[2];
        void prepare(void) { for (int i = 0; i < 256; i++) sbox[i] = i * i * 7 + i; }
        void f(uint32_t out, uint32_t flip) {
            volatile uint8_t *shares = x;
            uint8_t in = shares[1];
            for (int i = 0; i < 256; i++) table[i ^ in] = sbox[i] ^ (out & flip);
            y[0] = table[shares[0]], y[1] = out & flip;
        }"""

    def run(flip):
        arguments = (
            '{ symbol = "x", role = "secret", width = 1, shares = 2 }',
            '{ role = "random", by_value = true }',
            f'{{ role = "public", by_value = true, value = {flip} }}',
            '{ symbol = "y", role = "output", width = 1, shares = 2 }',
        )
        return run_c(code, "--orders", 1, arguments=arguments, more='setup = "prepare"').json

    assert (run(255)["verdict"], run(0)["verdict"]) == ("not_detected", "leak")


@pytest.mark.parametrize("body", ["ands r2, r1", "movs r3, #0; mvns r3, r3; eor r3, r2, r1"])
def test_a_leak_that_cancels_in_the_sum_of_models_is_found(body, run_c):
    code = f"""__attribute__((naked)) void f(void) {{
        __asm__("ldr r1, [r0]; ldr r2, [r0, #4]; {body}; bx lr"); }}"""
    found = run_c(code, "--leakage", "weight,distance", "--orders", 1).json
    orders = {each["name"]: each["leak_order"] for each in found["models"]}
    assert orders == {"weight,distance": None, "weight": 1, "distance": 1}
    assert (found["verdict"], found["culprits"][0]["leakage"] in MODELS) == ("leak", True)


@pytest.mark.parametrize(
    ("arguments", "more", "expected"),
    [
        ((OUTPUT, SECRET), "", []),
        (('{ role = "random", count = 2 }', SECRET), "", ["result_unchecked"]),
        (('{ role = "output", count = 2 }', SECRET), "", ["unsteady_result"]),
        (
            (OUTPUT, SECRET, '{ role = "secret", shares = 1, value = 5 }'),
            "",
            ["partly_read"],
        ),
        ((OUTPUT, SECRET), 'random = [{ function = "g", returns = 4 }]', ["random_not_called"]),
    ],
)
def test_what_the_test_cannot_vouch_for_is_said(arguments, more, expected, run_c):
    code = "void g(void) {}\nvoid f(word *y, word *x) { y[0] = ~x[0]; y[1] = x[1]; }"
    assert codes(run_c(code, "--orders", 1, arguments=arguments, more=more).json) == expected


def test_a_function_that_is_missing_and_no_generator_is_refused(run_c):
    code = "word g(void);\nvoid f(word *x) { x[0] ^= g(); }"
    run_c(code, more='random = [{ function = "other", returns = 4 }]').refused(
        "undefined symbol: g"
    )


def test_a_narrow_generator_is_not_taken_for_a_wide_one(run_c):
    code = """uint8_t g(void);
        void f(word *y, word *x) { volatile word m = g(); m ^= x[0]; y[0] = m ^ x[1]; }"""

    def run(keys):
        more = f'random = [{{ function = "g"{keys} }}]'
        return run_c(code, arguments=('{ role = "random", count = 2 }', SECRET), more=more)

    run("").refused("`returns`", "return type")
    run(", returns = 1, fills = true").refused("`returns`", "`fills = true`")
    run(", returns = 4").refused("returns = 1")
    assert run(", returns = 1").json["leak_order"] == 1


def test_a_mask_that_is_kept_for_the_next_call_fails_the_gate(run_c):
    code = """word g(void); word kept, scratch;
        void f(word *y, word *x) {
            if (!kept) KEEP = g();
            word m = KEEP; y[0] = x[0] ^ m; y[1] = x[1] ^ m; }"""
    more = 'random = [{ function = "g", returns = 4 }]'

    def run(place, *arguments):
        flags = "--orders", 1, "--leakage", "weight", "--fail-on-leak"
        text = code.replace("KEEP", f"*(volatile word *)&{place}")
        return run_c(text, *flags, arguments=(OUTPUT, SECRET, *arguments), more=more)

    kept = run("kept")
    assert (kept.status, json.loads(kept.out)["caveats"]) == (1, ["keeps_state"])
    assert "reads the variable 'kept'" in kept.err
    assert run("scratch").status == 0
    assert run("kept", '{ symbol = "kept", role = "public", value = 0 }').status == 0


@pytest.mark.parametrize(
    ("name", "key"), [("a.c", 'sources = ["a.c"]'), ("a.elf", 'elf = "a.elf"')]
)
def test_code_in_place_of_a_spec_is_told_apart(name, key, leakgauge, tmp_path):
    (tmp_path / name).write_text("int x;")
    leakgauge("emulate", name).refused("not a spec", key, "--function")


def test_a_narrow_signed_value_fills_its_register_with_its_sign(run_c):
    code = "word out;\nvoid f(word *x, int32_t m) { out = x[0]; out = x[0] ^ (x[1] & m >> 20); }"
    for signed, verdict in (("false", "not_detected"), ("true", "leak")):
        mask = f'{{ role = "public", width = 2, by_value = true, value = -1, signed = {signed} }}'
        assert run_c(code, arguments=(SECRET, mask)).json["verdict"] == verdict


def test_a_thumb_label_without_a_type_is_run_as_thumb(run_c):
    code = '__asm__(".text; .global f; f: ldm r0, {r0, r1}; eors r0, r1; bx lr");'
    assert run_c(code).json["culprits"][0]["instruction"] == "eors r0, r1"


@pytest.fixture
def run_linked(leakgauge, system_program):
    """Build C files with GCC and the flags given, and emulate `function`."""

    def run(function, texts, *flags):
        names = [f"m{number}.c" for number in range(len(texts))]
        for name, text in zip(names, texts, strict=True):
            Path(name).write_text(text)
        gcc = system_program("arm-linux-gnueabihf-gcc")
        subprocess.run([gcc, "-O2", "-g", "-static", *flags, *names, "-o", "p.elf"], check=True)
        Path("p.toml").write_text(f'elf = "p.elf"\nfunction = "{function}"\nargument = [{SECRET}]')
        return leakgauge("emulate", "p.toml", "--count", 2000, "--leakage", "weight", "--json")

    return run


UNMASKS = "volatile int out;\n__attribute__((used)) {} void f(int *x) {{\nout = x[0] ^ x[1];\n}}\n"
IDLE = "__attribute__((used)) static void {}(volatile int *x) {{\n" + "x[2] = x[3];\n" * 9 + "}}\n"


@pytest.mark.slow
def test_memcpy_of_a_static_glibc_really_copies(run_linked, system_program):
    library = [system_program("arm-linux-gnueabihf-gcc"), "-print-file-name=libc.a"]
    if not Path(subprocess.check_output(library, text=True).strip()).is_absolute():
        pytest.skip("the cross-compiler has no C library")
    code = """#include <string.h>
        volatile int out, size = 8;
        void f(int *x) { int copy[2] = {0}; memcpy(copy, x, size); out = copy[0] ^ copy[1]; }
        int main(void) { return 0; }"""
    assert run_linked("f", [code]).json["leak_order"] == 1


def test_two_static_functions_of_one_name_are_not_told_apart_by_chance(run_linked):
    texts = UNMASKS.format("static"), IDLE.format("f")
    run_linked("f", texts, "-nostdlib", "-Wl,-e,0").refused("several static symbols called f")


def test_the_lines_of_discarded_functions_are_not_blamed_for_code_at_address_0(run_linked):
    flags = "-nostdlib", "-ffunction-sections", "-Wl,-e,f,--gc-sections,-Ttext=0,--build-id=none"
    found = run_linked("f", (UNMASKS.format(""), IDLE.format("g")), "-fno-pie", *flags).json
    worst = found["culprits"][0]
    assert (worst["source"], worst["function"], worst["address"] < 32) == ("m0.c:3", "f", True)


def test_masks_off_takes_one_path_through_a_branch_on_a_mask(run_c):
    code = f"{SLOW_PATH}void f(word *x, int r) {{ if (r) slow(); out = x[0]; out = x[1]; }}"
    found = run_c(code, "--masks", "off", arguments=(SECRET, RANDOM)).json
    assert (found["leak_order"], found["branch"]) == (1, None)


SLOW_PATH = "word out;\n__attribute__((noinline)) void slow(void) { out = 1; }\n"


@pytest.mark.parametrize(
    ("condition", "cause", "verdict", "words"),
    [
        slow("(x[0] ^ x[1]) & 1", "secret", "leak", "Timing leak"),
        slow("x[0] == x[1]", "secret", "leak", "Timing leak"),
        ("((x[0] ^ x[1]) & 0x3ff) == 0x123", "secret", "leak", "Timing leak"),
        slow("x[0] & 1", "shares", "inconclusive", "a masked value"),
        ("(x[1] & 0x1ff) == 5", "shares", "inconclusive", "a masked value"),
        slow("(x[0] ^ r) & 1", "shares", "inconclusive", "a masked value"),
    ],
)
def test_a_branch_is_named_with_what_it_depends_on(condition, cause, verdict, words, run_c):
    body = f"out = x[0]; out = x[1];\nif ({condition}) slow();\nout = 2;"
    code = f"{SLOW_PATH}void f(word *x, uint32_t r) {{ {body} }}"
    done = run_c(code, "--fail-on-leak", "--count", 10_000, arguments=(SECRET, RANDOM))
    found, branch = done.json, done.json["branch"]
    assert (done.status, found["verdict"], branch["depends_on"]) == (1, verdict, cause)
    assert words in branch["message"]
    assert branch["instruction"].startswith(("b", "cb"))
    assert branch["source"] == "f.c:6"
    assert (branch["address"] in [each["address"] for each in found["culprits"]]) == (
        cause == "secret"
    )


@pytest.mark.slow
def test_a_cluster_finds_the_same_branch_and_the_same_t(run_c):
    from ..analysis.runner.conftest import local_cluster  # It skips without Dask.

    body = "out = x[0]; out = x[1];\nif (((x[0] ^ x[1]) & 0x3ff) == 0x123) slow();\nout = 2;"
    code = f"{SLOW_PATH}void f(word *x) {{ {body} }}"
    here = run_c(code, "--count", 10_000).json
    with local_cluster() as cluster:
        there = run_c(code, "--count", 10_000, "--scheduler", cluster.scheduler_address).json
    assert (there["branch"]["depends_on"], there["branch"]) == ("secret", here["branch"])
    for ours, theirs in zip(here["orders"], there["orders"], strict=True):
        assert ours == pytest.approx(theirs)


def test_a_branch_before_any_sample_still_gives_a_verdict(run_c):
    code = '__attribute__((naked)) void f(void) { __asm__("cbz r0, 1f; nop; nop; 1: bx lr"); }'
    secret = ['{ role = "secret", shares = 1, width = 1, by_value = true }']
    found = run_c(code, "-o", "report", "--save", "t.h5", arguments=secret).json
    assert (found["verdict"], found["n_samples"], found["saved"]) == ("leak", 0, None)
    assert "Timing leak found" in Path("report/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((OUTPUT, SECRET.replace("2", "3")), ["share 2 of the 3 of x"]),
        ((OUTPUT, SECRET.replace(" }", ', sharing = "arithmetic" }')), ["changes with the masks"]),
        ((SECRET, OUTPUT), ["share 0 of the 2 of x"]),
        ((OUTPUT, SECRET.replace(" }", ", width = 2 }")), ["reads past the 4 bytes of x"]),
        ((OUTPUT, SECRET.replace(", shares = 2", "")), ["f.toml", "needs `shares`"]),
        ((OUTPUT, SECRET.replace("shares", "shars")), ["f.toml", "shars", "shares"]),
        ((OUTPUT, SECRET.replace("secret", "privat")), ["f.toml", "role", "'secret'"]),
        ((OUTPUT, SECRET.replace(" }", ", value = 1 }")), ["f.toml", "nothing can leak"]),
        ((OUTPUT, SECRET, SECRET), ["f.toml", "'x' is taken"]),
        ((OUTPUT, SECRET, '{ role = "public", value = "abc" }'), ["f.toml", "4 bytes in hex"]),
        ((OUTPUT, SECRET, '{ role = "random", symbol = "nothing" }'), ["no symbol nothing"]),
        ((OUTPUT, SECRET, '{ role = "public" }'), ["f.toml", "needs a `value`"]),
        ((OUTPUT, SECRET, '{ role = "secret", shares = 2, by_value = true }'), ["share 0"]),
        ((OUTPUT, SECRET, '{ role = "random", shares = 2 }'), ["takes no `shares`"]),
    ],
)
def test_a_wrong_description_is_refused_and_never_passes(arguments, words, run_c):
    run_c("void f(word *y, word *x) { y[0] = ~x[0]; y[1] = x[1]; }", arguments=arguments).refused(
        *words
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["neon-aes-5"], ["neither a file nor a firmware", "neon-aes-4"]),
        (["example-fixed", "--leakage", "hd"], ["no leakage model 'hd'"]),
        (["neon-aes-4", "--count", 5], ["too few"]),
        (["neon-aes-4", "--noise", "nan"], ["noise"]),
        (["neon-aes-4", "--masks", "no"], ["on or off"]),
        (["neon-aes-4", "--profile", "lean", "--rounds", 11], ["1 to 10"]),
        (["neon-aes-4", "--shares", 8], ["has 4 shares"]),
        (["neon-aes-4", "--save", "t.txt"], ["t.txt"]),
        (["neon-aes-4", "--profile", "lean", "--elf", "none.elf"], ["none.elf"]),
        (["example-fixed", "--count", 2**70], ["too many"]),
        (["example-fixed", "--samples", ":1"], ["nothing to test", "--samples"]),
        (["~nobody9/spec.toml"], ["neither a file"]),
        (["example-fixed", "--rounds", 1], ["--rounds"]),
        (["example-fixed", "--fixed", "00"], ["8 bytes in hex"]),
        (["example-fixed", "--samples", "9000:"], ["samples"]),
    ],
)
def test_a_bad_flag_gets_one_message(flags, words, leakgauge):
    leakgauge("emulate", *flags).refused(*words)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """The hardened AES, but with a sharing that its own rotation overwrites, and back."""
    project = boards.beaglebone_project(neon_aes.generate("neon-aes-4", "hardened"))
    files = project.files
    flaw = "    vext.8 d0, d0, d0, #2 @ the planted flaw\n    vext.8 d0, d0, d0, #6 @ undone\n"
    assert files["masked_aes.S"].count("sub_bytes:\n") == 1
    files["masked_aes.S"] = files["masked_aes.S"].replace("sub_bytes:\n", f"sub_bytes:\n{flaw}")
    return project.build(tmp_path_factory.mktemp("planted"))


@pytest.mark.parametrize("count", [8_000, slow(4_000_000)])
def test_a_planted_rotation_leaks_at_order_2_and_is_named(count, planted, leakgauge, undrawn):
    flags = "--elf", planted, "--leakage", "distance", "--count", count, "--fixed", "zeros"
    found = leakgauge("emulate", "neon-aes-4", *flags, "-o", "report", "--json").json
    low = [each for each in found["culprits"] if each["order"] < 4]
    assert {(each["order"], each["gate"]) for each in low} == {
        (2, "the planted flaw"),
        (2, "undone"),
    }
    assert low[0]["instruction"].startswith("vext")
    line = int(low[0]["source"].removeprefix("masked_aes.S:"))
    assert low[0]["gate"] in (planted.parent / "masked_aes.S").read_text().split("\n")[line - 1]

    page = Path("report/report.html").read_text(encoding="utf-8")
    assert "These traces are emulated" in page
    assert page.count('<tr id="step-') == found["n_samples"]
    listing = Path("report/listing.txt").read_text(encoding="utf-8").splitlines()
    assert "*" in next(line for line in listing if "the planted flaw" in line)
    with h5py.File("report/ttest.h5") as file:
        assert file["t"][1, low[0]["sample"]] == low[0]["t"]


@pytest.mark.parametrize(
    ("name", "profile", "built", "given"),
    [
        ("fg-present", "cprr", 2, 3),
        slow("fg-present", "hardened", 3, 2),
        slow("m4-fantomas-32", "hardened", 2, 32),
    ],
)
def test_an_elf_of_other_shares_is_refused_and_never_passes(
    name, profile, built, given, leakgauge, tmp_path
):
    elf = registry.program(name, profile, shares=built).project.build(tmp_path)
    flags = "--profile", profile, "--elf", elf, "--shares", given
    leakgauge("emulate", name, *flags).refused("lay out", "--shares")


def test_saved_traces_give_the_same_t_and_have_the_true_plaintexts(leakgauge):
    flags = "--profile lean --masks off --leakage weight --count 1000 --noise 1 --fixed tvla --json"
    found = leakgauge("emulate", "neon-aes-4", *flags.split(), "--save", "t.h5").json
    again = leakgauge("ttest", "t.h5", "--tests", "samples", "--json").json
    assert (found["leak_order"], again["modelled"]) == (1, True)
    for ours, theirs in zip(found["orders"], again["orders"], strict=True):
        assert ours == pytest.approx(theirs)
    measured = snr(open_traces("t.h5"), "sbox:3", "bit:0")
    assert measured.snr > measured.threshold
    leakgauge("emulate", "neon-aes-4", "--save", "t.h5").refused("t.h5", "--force")


def test_source_text_stays_text_in_the_report(run_c, undrawn):
    run_c("word out;\nvoid f(word *x) { out = x[0] ^ x[1]; /* <script>a</script> */ }", "-o", "r")
    page = Path("r/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def lowest(**options):
    found = emulate("neon-aes-4", **{"fixed": ["zeros"]} | options)
    return found.leak_order


@pytest.mark.slow
def test_transitions_cost_lean_two_orders_and_hardened_none():
    assert lowest(count=4_000_000, profile="lean", leakage="distance") == 2
    assert lowest(count=4_000_000, profile="hardened", leakage="weight,distance,bus") == 4
    assert lowest(count=4_000_000, leakage="distance", fixed=["random"]) is None


@pytest.mark.slow
def test_four_shares_leak_first_at_order_4_under_weight():
    assert lowest(count=4_000_000, leakage="weight") == 4
    assert lowest(count=4_000_000, leakage="weight", masks=False) == 1


@pytest.mark.slow
def test_random_against_random_alarms_no_more_often_than_alpha_says():
    options = {"count": 5_000, "fixed": ["random"], "alpha": 0.05, "leakage": list(MODELS)}
    results = [
        emulate("example-flawed", seed=seed, bivariate=True, **options) for seed in range(40)
    ]
    alarms = [
        [*(order.leak for order in each.ttest.orders), each.bivariate.leak] for each in results
    ]
    assert np.sum(alarms, axis=0).max() <= 7
