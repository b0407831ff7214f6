"""The default gate on RISC-V and the smaller Cortex-M cores, from sources."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ARGUMENTS = """argument = [
    { name = "x", role = "secret", shares = 2 },
    { name = "mask", role = "random", by_value = true },
]
"""
# Each refreshes two shares in place. With OTHER the same as the first register, they meet in it.
RISCV = """
    .global f
f:  lw t0, 0(a0)
    xor t0, t0, a1
    sw t0, 0(a0)
    lw OTHER, 4(a0)  # The second share.
    xor OTHER, OTHER, a1
    sw OTHER, 4(a0)
    ret
"""
THUMB = """
    .syntax unified; .global f; .thumb_func
f:  ldr r2, [r0]
    eors r2, r1
    str r2, [r0]
    ldr OTHER, [r0, #4]  @ The second share.
    eors OTHER, r1
    str OTHER, [r0, #4]
    bx lr
"""
CALLS = """
#include <stdint.h>
uint32_t random_word(void);
__attribute__((noinline)) static uint32_t rotated(uint32_t x) { return x << 5 | x >> 27; }
void f(uint32_t y[2], const uint32_t x[2]) {
    uint32_t r = random_word();
    y[0] = rotated(x[0] ^ FIRST) ^ rotated(r);
    y[1] = rotated(x[1] ^ FIRST) ^ rotated(r);
}"""


@pytest.fixture
def gate(leakgauge):
    def run(cpu, name, text, *flags, more=ARGUMENTS):
        Path(name).write_text(text)
        Path("f.toml").write_text(f'sources = ["{name}"]\ncpu = "{cpu}"\nfunction = "f"\n{more}')
        return leakgauge("emulate", "f.toml", "--count", 3000, "--fail-on-leak", "--json", *flags)

    return run


@pytest.mark.parametrize(
    ("cpu", "text", "first", "other"),
    [
        pytest.param("rv32imc", RISCV, "t0", "t1", id="rv32imc"),
        *(
            pytest.param(cpu, THUMB, "r2", "r3", marks=pytest.mark.slow, id=cpu)
            for cpu in ("cortex-m0", "cortex-m0+", "cortex-m3", "cortex-m33")
        ),
    ],
)
def test_a_refresh_passes_until_its_shares_take_one_register(cpu, text, first, other, gate):
    done = gate(cpu, "f.S", text.replace("OTHER", other))
    assert (done.status, done.json["gate"]["calls"]) == (0, 2)
    done = gate(cpu, "f.S", text.replace("OTHER", first))
    # The first call's overwrite is hidden by the mask. The second call's is not.
    (culprit,) = [each for each in done.json["culprits"] if each["order"] == 1]
    assert (done.status, culprit["source"]) == (1, "f.S:3")
    assert culprit["causes"][0]["model"] == "distance"
    assert culprit["causes"][0]["values"][0]["value"].startswith(first)


def test_a_culprit_on_risc_v_has_its_comment(gate):
    text = RISCV.replace("OTHER", "t1").replace("xor t0, t0, a1", "nop").replace(", a1", ", zero")
    culprits = gate("rv32imc", "f.S", text, "--leakage", "bus").json["culprits"]
    assert "The second share." in [each["gate"] for each in culprits if each["order"] == 1]


@pytest.mark.parametrize(("first", "status"), [("0", 0), ("x[1]", 1)])
def test_c_on_risc_v_draws_its_masks_and_names_its_callers(first, status, gate):
    more = """random = [{ function = "random_word", returns = 4 }]
        argument = [{ role = "output", shares = 2 }, { role = "secret", shares = 2 }]"""
    text = CALLS.replace("FIRST", first)
    done = gate("rv32imc_zbb_zbkb", "f.c", text, "--leakage", "weight", more=more)
    assert done.status == status
    inside = [each for each in done.json["culprits"] if each["function"] == "rotated"]
    assert [(each["source"], len(each["causes"][0]["callers"])) for each in inside] == [
        ("f.c:4", 1)
    ] * status


def test_an_unknown_cpu_is_refused(gate):
    gate("rv64gc", "f.S", RISCV).refused("rv64gc", "rv32imc")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "used", "reused"), [("rv32imc", "a3", "a2"), ("cortex_m0", "r3", "r2")]
)
def test_the_shared_cases_pass_and_fail_with_a_flaw(case, used, reused, root, tmp_path, leakgauge):
    folder = root.parent / "shared" / "cases" / "emulation"
    if not folder.is_dir():
        pytest.skip("the cases are not part of the project, and ../shared is absent")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    text, own = (folder / f"{case}.S").read_text(), tmp_path / "case"
    own.mkdir()
    for name in ("build.sh", f"{case}.toml"):
        (own / name).write_bytes((folder / name).read_bytes())
    (own / "other.c").write_text("void gadget(void) {}")  # The script wants a C file too.
    for status, source in enumerate([text, text.replace(used, reused)]):
        (own / f"{case}.S").write_text(source)
        subprocess.run(
            ["sh", own / "build.sh", tmp_path], check=True, env=os.environ | {"PATH": path}
        )
        assert leakgauge("emulate", f"{case}.toml", "--fail-on-leak").status == status
