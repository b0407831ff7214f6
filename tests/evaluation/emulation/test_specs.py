"""Each way to describe a function: the sound code passes, its flaw fails, a wrong spec does too."""

import re
import tomllib
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from leakgauge.emulation.calling.arguments import Argument
from leakgauge.emulation.replay.draws import stream
from leakgauge.errors import InputError
from leakgauge.evaluation import draft_spec, emulate
from leakgauge.evaluation.emulation.subjects import CodeSettings, open_subject
from leakgauge.firmware import toolchain

SOURCE = Path(__file__).with_name("described.c")
FLAW = '{ symbol = "flaw", role = "public", value = %d }'
X, Y = '{ name = "x", role = "secret", shares = 2 }', '{ name = "y", role = "output", shares = 2 }'
R, Q = '{ role = "random", by_value = true }', 'sharing = "arithmetic", modulus = 3329'
DEVICES = """peripheral = [{ address = 0x50060800, role = "sink" },
    { address = 0x50060804, value = 1 }, { address = 0x50060808, role = "random" }]"""
FREAD = 'arguments = ["buffer", "size", "count"], status = "count"'
ENCODING = """
def encode(value, random):
    mask = random()
    return [value + 3 * mask, mask]
def decode(shares): return shares[0] - 3 * shares[1]
def biased(value, random):
    mask = random(256)
    return [value + 3 * mask, mask]
def other(shares): return shares[0] - 5 * shares[1]
def fivefold(value, random):
    mask = random()
    return [value + 5 * mask, mask]
def impure(value, random):
    import numpy
    return encode(value, lambda: numpy.random.randint(1 << 30, size=value.shape))
def raises(value, random): return value.nothing
def short(value, random): return [value]
"""
ENCODED = 'encode = "e.py:encode", decode = "e.py:decode"'


def add(table, keys):
    return f"{table[:-2]}, {keys} }}"


def generator(name, keys):
    return f'random = [{{ function = "{name}", {keys} }}]'


SIGNED = f"width = 2, signed = true, {Q}"
STRUCT = """{ name = "s", size = 28, members = [
    { name = "n", offset = 0, role = "public", width = 1, value = 2 },
    { name = "a", offset = 4, role = "secret", width = 2, count = 2, shares = 2, stride = 12 },
    { name = "r", offset = 8, role = "random", count = 2, stride = 12 },
    { name = "b", offset = 12, share_of = "a", stride = 12 }] }"""
POINTERS = """{ members = [{ name = "a", offset = 0, pointer = true, role = "secret", shares = 2 },
    { offset = 4, pointer = true, share_of = "a" }] }"""
# Each function's arguments and further keys, then a mistake in them: what is replaced, and by what.
FORMS = {
    "peripheral": (X, DEVICES, 'role = "random"', 'role = "random", bits = 8'),
    "fread_like": (X, generator("take", FREAD), FREAD, "fills = true"),
    "nist_like": (
        X,
        generator("nist", 'arguments = ["buffer", "length64"]'),
        '"buffer", "length64"',
        '"length64", "buffer"',
    ),
    "hal_like": (X, generator("hal", 'arguments = ["other", "buffer"], width = 4'), "4 }", "2 }"),
    "centre": (f"{add(Y, SIGNED)}, {add(X, SIGNED)}", "", "signed = true, ", ""),
    "lift": (
        f"{add(Y, f'width = 2, {Q}')}, {add(X, SIGNED + ', centred = true')}",
        "",
        "3329",
        "3331",
    ),
    "separate": (
        f'{add(X, "count = 2")}, {{ role = "random", count = 2 }}, {{ share_of = "x" }}',
        "",
        '{ role = "random", count = 2 }, { share_of = "x" }',
        '{ share_of = "x" }, { role = "random", count = 2 }',
    ),
    "wide": (
        f"{add(Y, 'width = 8')}, {add(X, 'width = 8, by_value = true')}, {R}",
        "",
        "width = 8, by_value",
        "by_value",
    ),
    "wide_result": (
        f"{R}, {add(X, 'width = 8, by_value = true')}, {add(Y, 'width = 8')}, "
        '{ share_of = "y", returned = true }',
        "",
        ', { share_of = "y", returned = true }',
        "",
    ),
    "in_struct": (STRUCT, "", '12, share_of = "a", stride = 12', '12, share_of = "a", stride = 2'),
    "by_pointers": (f"{POINTERS}, {R}", "", "4, pointer = true", "4"),
    "rotated": (f"{add(X, 'rotated = [0, 2]')}, {R}", "", "[0, 2]", "[0, 30]"),
    "convert": (
        add(X, 'becomes = { sharing = "arithmetic" }') + f", {R}",
        "",
        ', becomes = { sharing = "arithmetic" }',
        "",
    ),
    "encoded": (
        f"{add(X, ENCODED)}, {R}",
        "",
        ENCODED,
        'encode = "e.py:fivefold", decode = "e.py:other"',
    ),
}
CPUS = ["cortex-m4", "rv32imc"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("described"), {}

    def build(cpu="cortex-m4", *flags):
        if (cpu, flags) not in made:
            made[cpu, flags] = toolchain.compile_elf(
                SOURCE.parent,
                [SOURCE.name],
                folder / f"{len(made)}.elf",
                entry="peripheral",
                cpu=toolchain.cpu_named(cpu),
                flags=flags,
            )
        return made[cpu, flags]

    return build


@pytest.fixture
def gate(leakgauge, built):
    def run(function, arguments, more="", *flags, flaw=0, build=()):
        Path("e.py").write_text(ENCODING)
        Path("f.toml").write_text(
            f'elf = "{built(*build).as_posix()}"\nfunction = "{function}"\n'
            f"argument = [{arguments}, {FLAW % flaw}]\n{more}"
        )
        usual = "--count 400 --orders 1 --leakage weight --fixed zeros --fail-on-leak --json"
        return leakgauge("emulate", "f.toml", *usual.split(), *flags)

    return run


def codes(done):
    return [each["code"] for each in done.json["warnings"]]


def each_form():
    """On RISC-V, only those that its calling convention or its traps bear on are quick."""
    for function in FORMS:
        is_quick = function in ("fread_like", "wide_result")
        yield function, "cortex-m4"
        yield pytest.param(function, "rv32imc", marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("function", "cpu"), list(each_form()))
def test_sound_code_passes_but_not_with_a_flaw_or_a_wrong_spec(function, cpu, gate):
    arguments, more, right, wrong = FORMS[function]
    done = gate(function, arguments, more, build=[cpu])
    assert (done.status, codes(done)) == (0, [])
    done = gate(function, arguments, more, flaw=1, build=[cpu])
    assert (done.status, done.json["leak_order"]) == (1, 1)
    mistaken = arguments.replace(right, wrong, 1), more.replace(right, wrong, 1)
    assert gate(function, *mistaken, build=[cpu]).status != 0


@pytest.mark.parametrize("function", ["peripheral", "encoded"])
def test_masks_off_reaches_devices_and_encodings(function, gate):
    assert gate(function, *FORMS[function][:2], "--masks", "off").json["leak_order"] == 1


@pytest.mark.parametrize("model", ["bus", "distance"])
def test_shares_that_follow_each_other_into_a_sink_leak(model, gate):
    arguments = add(X, "by_value = true")
    assert gate("to_sink", arguments, DEVICES).json["leak_order"] is None
    assert gate("to_sink", arguments, DEVICES, "--leakage", model).json["leak_order"] == 1


def test_an_address_that_is_not_declared_is_refused_with_tables_that_work(gate):
    done = gate("peripheral", X)
    [tables] = re.findall(r"peripheral = \[.*\]", done.err)
    gate("peripheral", X, tables).refused("0x50060804", "0x50060808")
    filled = tables.replace('"?"', '"constant", value = 1', 1).replace("?", "random")
    assert (done.status, gate("peripheral", X, filled).status) == (2, 0)
    gate("reads_systick", X).refused("0xe000e018")
    assert (
        gate("reads_systick", X, "peripheral = [{ address = 0xe000e018, value = 5 }]").status == 0
    )


@pytest.mark.parametrize(
    ("function", "name", "keys", "flags", "expected"),
    [
        ("fread_like", "take", 'arguments = ["size", "buffer", "count"]', (), "declared"),
        ("fread_like", "take", "returns = 8", (), "declared"),
        ("words_like", "words", "fills = true", (), "more than"),
        ("words_like", "words", "fills = true, width = 4", (), "status"),
        ("words_like", "words", "fills = true, width = 4, status = 1", (), []),
        ("draws_anyway", "take", "fills = true", (), ["random_prototype", "random_unfilled"]),
        ("draws_anyway", "take", "returns = 4", (), ["random_prototype"]),
        ("draws_anyway", "take", "fills = true", ("-g0",), ["random_unfilled"]),
    ],
)
def test_a_generator_that_disagrees_with_the_spec_is_named(
    function, name, keys, flags, expected, gate
):
    done = gate(function, X, generator(name, keys), build=["cortex-m4", *flags])
    if isinstance(expected, str):
        done.refused(name, expected)
    else:
        assert (done.status, codes(done)) == (int(bool(expected)), expected)


def test_the_code_before_the_start_is_not_tested_which_is_a_caveat(gate):
    allow = 'allow = [{ caveat = "start_cut", reason = "It masks the input." }]'
    arguments, start = f"{X}, {R}", 'start = "middle"\n'
    assert gate("masks_late", arguments).json["leak_order"] == 1
    done = gate("masks_late", arguments, start)
    assert (done.status, done.json["leak_order"], done.json["caveats"]) == (1, None, ["start_cut"])
    assert gate("masks_late", arguments, start + allow).status == 0
    assert gate("masks_late", arguments, start + allow, flaw=1).status == 1
    gate("masks_late", arguments, 'start = "rotated"').refused("rotated")


def test_a_device_that_is_ready_at_random_changes_no_verdict(gate):
    devices = DEVICES.replace("value = 1", 'role = "random", bits = 1')
    done = gate("peripheral", X, devices)
    assert (done.status, " ".join(done.json["gate"]["covered"]).count("0x5006080")) == (0, 2)
    assert gate("peripheral", X, devices, flaw=1).json["leak_order"] == 1


def test_a_narrow_signed_generator_gives_negative_numbers_too(gate):
    done = gate("minds_sign", X, generator("signed_byte", "returns = 1"))
    assert done.json["leak_order"] == 1


def test_a_share_that_tells_of_the_secret_leaks_and_a_faulty_encoding_is_refused(gate):
    def run(name):
        return gate("encoded", FORMS["encoded"][0].replace(":encode", f":{name}"))

    assert run("biased").json["leak_order"] == 1
    run("fivefold").refused("undo")
    run("impure").refused("randomness")
    run("raises").refused("e.py, line")
    run("short").refused("2 shares")
    run("absent").refused("absent")


def test_an_encoding_gives_the_same_traces_under_any_split_and_on_a_worker(gate):
    gate("encoded", FORMS["encoded"][0])
    traces = emulate("f.toml", count=300, leakage="weight", fixed="zeros").traces
    copy = cloudpickle.loads(cloudpickle.dumps(traces))
    assert np.array_equal(copy.read(slice(77, 201)).samples, traces.read().samples[77:201])


def test_a_second_call_keeps_a_structs_secret_and_renews_its_masks(gate):
    gate("in_struct", STRUCT)
    found = emulate("f.toml", count=300, leakage="weight", fixed="zeros", orders=[1])
    steps = [each.step for each in found.recording.accesses if each.size == 4 and not each.write]
    samples, second = found.traces.read().samples, found.recording.second_call
    varied = [samples[:, each] for each in steps if samples[:, each].std()]
    assert second and len(varied) == 4
    assert np.abs(np.triu(np.corrcoef(varied), 1)).max() < 0.3


def test_a_value_keeps_to_its_range_and_its_shares_to_theirs(gate):
    gate(
        "rotated", f"{add(X, 'bits = 12, below = 3329')}, {R}", "", "--fixed", "010d0000"
    ).refused()
    subject, rows = open_subject("f.toml", CodeSettings()), slice(0, 30_000)
    own = subject.call.arguments[0]
    values = own.uniform(stream(1), rows)
    shares = own.shared(values, stream(2), rows).view("<u4")
    assert (values.view("<u4").max(), *shares.max(axis=0)) == (3328, 4095, 4095)
    assert subject.inputs["ones"] == (3328).to_bytes(4, "little")


@pytest.mark.parametrize("width", [2, 4, 8])
def test_centred_and_rotated_shares_are_as_defined(width):
    rows, bits = slice(0, 30_000), 8 * width
    own = Argument("x", "secret", width, 1, 3, 3329, signed=True, centred=True)
    values = own.uniform(stream(1), rows)
    shares = own.shared(values, stream(2), rows).view(f"<i{width}")
    assert (shares.min(), shares.max()) == (-1664, 1664)
    assert np.array_equal(shares.sum(axis=1) % 3329, values.view(f"<u{width}")[:, 0])
    unreduced = shares + np.array([-3329, 6658, 0], shares.dtype)
    assert np.array_equal(own.unshare(unreduced.view(np.uint8)), values)
    own = Argument("x", "secret", width, 1, 2, rotated=(0, 3))
    for value, (a, b) in zip(
        values[:50].view(f"<u{width}")[:, 0].tolist(),
        own.shared(values[:50], stream(2), slice(0, 50)).view(f"<u{width}").tolist(),
        strict=True,
    ):
        assert a ^ (b >> 3 | b << bits - 3) % 2**bits == value


@pytest.mark.parametrize(
    ("arguments", "more", "word"),
    [
        (f'{X}, {{ share_of = "z" }}', "", "'z'"),
        (f'{X}, {{ share_of = "x" }}, {{ share_of = "x" }}', "", "shares = 2"),
        (f'{X}, {{ share_of = "x", width = 2 }}', "", "width"),
        (add(X, "count = 2, stride = 4, share_stride = 4"), "", "overlap"),
        (add(X, "rotated = [1]"), "", "rotated"),
        (add(X, "centred = true"), "", "centred"),
        (add(X, "bits = 4, below = 17"), "", "below"),
        (add(X, "bits = 4, value = 16"), "", "value"),
        (add(X, 'encode = "e.py:encode"'), "", "decode"),
        (f"{X}, {add(Y, 'count = 2, returned = true')}", "", "hidden"),
        (STRUCT.replace("size = 28", "size = 20"), "", "size"),
        (STRUCT.replace("offset = 0, ", ""), "", "offset"),
        (re.sub(r'{ name = "n".*', "", STRUCT), "", "byte 0 of s"),
        ('{ name = "x" }', "", "role"),
        (X, "peripheral = [{ address = 4 }]", "value"),
        (X, DEVICES.replace('"sink"', '"sink", size = 8'), "overlap"),
        (X, generator("take", 'arguments = ["size", "count"]'), "buffer"),
        (X, generator("take", 'fills = true, status = "count"'), "status"),
        (X, generator("hal", 'arguments = ["other", "buffer"]'), "width"),
    ],
)
def test_a_spec_that_cannot_be_right_is_refused(arguments, more, word, gate):
    gate("in_struct", arguments, more).refused(word)


@pytest.mark.parametrize("cpu", CPUS)
def test_a_draft_has_the_layout_that_the_compiler_chose(cpu, built):
    def drafted(function):
        return tomllib.loads(draft_spec([built(cpu)], function))

    [struct] = drafted("in_struct")["argument"]
    keys = "offset", "width", "count", "stride"
    assert [[each.get(key) for key in keys] for each in struct["members"]] == [
        [0, 1, None, None],
        [4, 2, 2, 12],
        [8, 4, 2, 12],
        [12, 2, 2, 12],
    ]
    assert [each.get("signed") for each in drafted("lift")["argument"]] == [None, True]
    assert drafted("wide_result")["argument"][-1] == {
        "name": "result", "role": "?", "width": 8, "returned": True,
    }  # fmt: skip
    assert [each["pointer"] for each in drafted("pointer_pair")["argument"][0]["members"]] == [
        True
    ] * 2
    assert drafted("nist_like")["random"] == [
        {"function": "nist", "arguments": ["buffer", "length64"], "status": "?"}
    ]
    assert [
        (each["address"] & 0xFF, each["role"]) for each in drafted("peripheral")["peripheral"]
    ] == [
        (0, "sink"),
        (4, "?"),
        (8, "?"),
    ]


def test_a_draft_is_refused_until_its_gaps_are_filled(leakgauge, built):
    Path("f.c").write_text(
        "unsigned draw(void);\nvoid f(volatile unsigned *a0, volatile unsigned *a1) {\n"
        "    unsigned r = draw(); *a0 ^= r; *a1 ^= r; }"
    )
    assert leakgauge("draft", "f.c", "--function", "f", "-o", "specs/f.toml").status == 0
    leakgauge("emulate", "specs/f.toml").refused("role and count of argument a0", "argument a1")
    text = Path("specs/f.toml").read_text().replace('count = "?"', "count = 1")
    text = text.replace('role = "?"', 'role = "secret", shares = 2', 1)
    Path("specs/f.toml").write_text(text.replace('role = "?"', 'share_of = "a0"'))
    flags = "--count", 1000, "--leakage", "weight", "--fail-on-leak"
    assert leakgauge("emulate", "specs/f.toml", *flags).status == 0
    leakgauge("draft", "f.c", "--function", "f", "-o", "specs/f.toml").refused("--force")
    leakgauge("draft", built("cortex-m4", "-g0"), "--function", "wide").refused("-g")


@pytest.mark.parametrize(
    ("flags", "written"),
    [
        (["-Iinclude", "-Dinclude"], ["-I../include", "-Dinclude"]),
        (["-isystem", "include"], ["-isystem", "../include"]),
        (["-Iinclude", "-include", "stdint.h"], ["-I../include", "-include", "stdint.h"]),
    ],
)
def test_a_draft_in_another_folder_finds_the_same_headers(flags, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, kind in ("include", "short"), ("ci/include", "int"):
        Path(folder).mkdir(parents=True)
        Path(folder, "word.h").write_text(f"typedef {kind} word;")
    Path("f.c").write_text('#include "word.h"\nword f(word x) { return x; }')
    spec = tomllib.loads(draft_spec(["f.c"], "f", flags=flags, folder="ci"))
    assert (spec["flags"], spec["cpu"], spec["argument"][0]["width"]) == (written, "cortex-m4", 2)


def test_a_member_is_named_as_in_c(leakgauge):
    Path("f.toml").write_text(
        'sources = ["f.c"]\nfunction = "f"\nargument = [{ name = "p", members = ['
        '{ name = "x", offset = 0, role = "secret", shares = 2 }] }]'
    )
    Path("f.c").write_text("unsigned f(unsigned *p) { return p[0] ^ p[1]; }")
    found = emulate("f.toml", count=1000, leakage="weight")
    values = [str(each) for each in found.causes.of(found.culprits[0])[0].values]
    assert all("of p.x)" in each for each in values) and len(values) == 2


@pytest.mark.parametrize("cpu", ["cortex-m4", "rv32imc"])
def test_a_computed_value_names_the_shares_that_it_is_made_of(cpu, leakgauge):
    Path("f.toml").write_text(
        f'sources = ["f.c"]\ncpu = "{cpu}"\nfunction = "f"\n'
        f'argument = [{X}, {{ name = "r", role = "random", by_value = true }}]'
    )
    Path("f.c").write_text(
        'static unsigned pin(unsigned x) { __asm__ volatile("" : "+r"(x)); return x; }\n'
        "unsigned f(unsigned *x, unsigned r) { return pin(x[0] ^ r) ^ pin(x[1] ^ r); }"
    )
    found = emulate("f.toml", count=1000, leakage="weight")
    values = {each.value.partition(" ")[2] for each in found.causes.of(found.culprits[0])[0].values}
    assert values == {"(made of r and share 0 of x)", "(made of r and share 1 of x)"}


# For each case: what its spec lacks, as a text and its replacement; then a flaw, likewise.
SHARED_CASES = {
    "rng_peripheral.c": (
        "elf =",
        f"{DEVICES}\nelf =",
        "a[0] ^= r;",
        "a[0] ^= a[1], a[1] = 0; a[0] ^= r;",
    ),
    "signed_shares.S": (
        "",
        "",
        "bx      lr",
        "ldrsh r2, [r0]; ldrsh r3, [r0, #2]; add r2, r3; bx lr",
    ),
    "fread_random.S": ("fills = true", FREAD, "movs    r2, #4", "movs r2, #3"),
    "separate_arrays.S": (
        'shares = 1 },\n    { name = "a1", role = "random", count = 2',
        'shares = 2 },\n    { name = "a1", share_of = "a0"',
        "bx      lr",
        "ldr r3, [r0, #4]; ldr r3, [r1, #4]; bx lr",
    ),
    "wide_shares.S": ("", "", "bx      lr", "eor r1, r3; bx lr"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED_CASES)
def test_a_shared_case_passes_with_a_natural_spec_but_not_with_a_flaw(name, root, leakgauge):
    folder = root.parent / "shared" / "cases" / "emulation"
    if not folder.is_dir():
        pytest.skip("the cases are not part of the project, and ../shared is absent")
    lacking, added, sound, flawed = SHARED_CASES[name]
    spec, source = Path(name).with_suffix(".toml"), (folder / name).read_text()
    spec.write_text((folder / spec).read_text().replace(lacking, added, 1))
    for text, status in ((source, 0), (source.replace(sound, flawed), 1)):
        Path(name).write_text(text)
        cpu = toolchain.cpu_named("cortex-m4")
        toolchain.compile_elf(Path(), [name], spec.with_suffix(".elf"), entry="gadget", cpu=cpu)
        done = leakgauge("emulate", spec, "--fail-on-leak", "--json")
        assert (done.status, done.json["leak_order"] == 1) == (status, bool(status))


@pytest.mark.slow
def test_a_static_function_is_refused_with_the_way_out(tmp_path):
    (tmp_path / "f.c").write_text("static int f(int x) { return x + 1; }")
    with pytest.raises(InputError, match="`static`"):
        draft_spec([tmp_path / "f.c"], "f")
