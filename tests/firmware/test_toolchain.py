import sys

import pytest

from leakgauge.emulation.recorder.machine import Machine
from leakgauge.errors import InputError
from leakgauge.firmware import toolchain
from leakgauge.firmware.toolchain import COMPILERS, CORTEX_A8, compile_elf

C = """
#include <stddef.h>
struct large { char bytes[1000]; };
void copy_and_clear(struct large *a, struct large *b) { *a = *b; *b = (struct large){0}; }
void slide(char *text, int to, int from, size_t n) { __builtin_memmove(text + to, text + from, n); }
int is_less(const char *a, const char *b, size_t n) { return __builtin_memcmp(a, b, n) < 0; }
"""
ASSEMBLY = """
    .global twice
    .type twice, %function
twice:
    vdup.32 q0, r0
    vadd.i32 q0, q0, q0
    vmov r0, s0
    bx lr
"""


@pytest.fixture(params=COMPILERS)
def compiler(request, system_program):
    if request.param == "gnu":
        system_program(CORTEX_A8.gcc)
    return request.param


@pytest.fixture
def compile_with(tmp_path, monkeypatch, compiled_once):
    monkeypatch.setattr(toolchain, "_run", compiled_once)  # Here the compiler runs every time.
    folder = tmp_path / "two words"
    folder.mkdir()

    def run(compiler, c=C, entry="twice"):
        (folder / "code.c").write_text(c)
        (folder / "code.S").write_text(ASSEMBLY)
        sources = ["code.c", "code.S"]
        return compile_elf(folder, sources, folder / "out.elf", entry=entry, compiler=compiler)

    return run


def test_c_and_neon_assembly_link_with_no_library_and_keep_their_symbols(compiler, compile_with):
    machine = Machine(compile_with(compiler))
    assert machine.call("twice", 21).returned == 42
    text = bytes(range(250)) * 4
    assert machine.call("copy_and_clear", bytes(1000), text).buffers == (text, bytes(1000))
    assert machine.call("slide", b"abcdef", 1, 0, 4).buffers == (b"aabcdf",)
    assert machine.call("slide", b"abcdef", 0, 1, 4).buffers == (b"bcdeef",)
    assert machine.call("is_less", b"ab\x01", b"ab\xff", 3).returned == 1
    assert machine.call("is_less", b"ab\x01", b"ab\xff", 2).returned == 0


def test_code_may_include_the_standard_headers(compile_with):
    names = "stdint", "assert", "inttypes", "limits", "stdbool", "stdio", "stdlib", "string"
    c = "".join(f"#include <{name}.h>\n" for name in names)
    c += "void fill(uint8_t *to, size_t count) { memset(to, CHAR_BIT, count); }"
    assert Machine(compile_with("zig", c)).call("fill", bytes(3), 2).buffers == (b"\x08\x08\0",)


def test_a_build_is_repeatable_and_leaves_only_its_output(
    compiler, compile_with, tmp_path, monkeypatch
):
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert compile_with(compiler).read_bytes() == compile_with(compiler).read_bytes()
    left = {path.name for path in tmp_path.rglob("*")}
    assert left == {"two words", "code.c", "code.S", "out.elf"}


@pytest.mark.parametrize(
    ("c", "entry", "words"),
    [
        ("\nint f(void) { return oops; }", "twice", "could not compile code.c: code.c:2:.*oops"),
        ("void g(void); void f(void) { g(); }", "twice", "could not link out.elf: .*undefined"),
        (C, "absent", "could not link out.elf: .*absent"),
    ],
    ids=["syntax", "symbol", "entry"],
)
def test_a_failure_is_one_line_with_its_cause(c, entry, words, compiler, compile_with, tmp_path):
    with pytest.raises(InputError, match=words) as caught:
        compile_with(compiler, c, entry)
    assert "\n" not in str(caught.value)
    assert not list(tmp_path.rglob("*.elf"))


def test_a_missing_compiler_is_named_with_the_way_to_install_it(compile_with, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r'ziglang.*pip install "leakgauge\[firmware\]"'):
        compile_with("zig")
    with pytest.raises(InputError, match="not on the PATH.*gcc-arm-linux-gnueabihf"):
        compile_with("gnu")
