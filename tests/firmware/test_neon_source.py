"""What the generated sources say, and what other tools make of them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import ziglang
from elftools.elf.elffile import ELFFile

from leakgauge.firmware.toolchain import CORTEX_A8
from leakgauge.masking.circuit import parse_circuit
from leakgauge.masking.composition import find_flaws
from leakgauge.masking.gadgets import neon_and, neon_refresh
from leakgauge.masking.graph import OperationKind

from .neon_builds import BUILDS, generated


@pytest.fixture(scope="module", params=BUILDS, ids="-".join)
def code(request):
    return generated(*request.param)


@pytest.fixture
def assembly(code):
    return code.files["masked_aes.S"]


def test_each_macro_makes_the_verified_values_and_only_hardened_moves_any(code, assembly):
    macros = re.findall(r"\.macro +masked_(\w+).*?\n(.*?)\.endm", assembly, re.S)
    assert macros
    for gate, body in macros:
        gadget = {"and": neon_and, "refresh": neon_refresh}[gate](code.shares)
        holds = {f"\\{name}": position for name, [position] in gadget.inputs.items()}
        waiting = {
            position: (step.kind, tuple(sorted(step.operands)), step.amount)
            for position, step in enumerate(gadget.operations)
            if step.kind is not OperationKind.INPUT
        }
        for text in body.strip().splitlines():
            if "@ wipe" in text:
                continue
            mnemonic, rest = text.partition("@")[0].split(maxsplit=1)
            target, *sources = re.findall(r"\\\w|[dq]\d+", rest)
            if mnemonic == "vext.8":
                assert sources[0] == sources[1]
                amount = int(rest.partition("#")[2]) / (2 * code.blocks)
                made = (OperationKind.ROTATE, (holds[sources[0]],), amount)
            elif mnemonic.startswith("vld1"):
                made = (OperationKind.BROADCAST if "[]" in rest else OperationKind.RANDOM, (), 0)
                target = f"q{int(target[1:]) // 2}" if sources else target
            else:
                kind = {"veor": OperationKind.XOR, "vand": OperationKind.AND}[mnemonic]
                made = (kind, tuple(sorted(holds[source] for source in sources)), 0)
            position = next(position for position, step in waiting.items() if step == made)
            assert position == min(waiting) or code.profile == "hardened"
            holds[target] = position
            del waiting[position]
        assert not waiting


def test_outside_the_gadgets_no_instruction_can_cross_a_lane_or_multiply(assembly):
    rest = re.sub(r"\.macro +(masked_|first_share).*?\.endm", "", assembly, flags=re.S)
    rest = re.sub(".*@ wipe.*", "", rest)
    in_lane = "veor vbit vbif vmov vmov.i8 vshl.i8 vshr.u8 vsri.8 vrev16.8"
    transfers = "vld1.64 vst1.64 vldr vstr vldmia vstmia vpush vpop"
    used = set(re.findall(r"^ +(v\S+)", rest, re.M))
    assert {"veor"} <= used <= {*in_lane.split(), *transfers.split()}


@pytest.fixture
def sbox(assembly):
    """The circuit that the comments of `sub_bytes` spell out."""
    body = re.search(r"^sub_bytes:(.*?)bx +lr", assembly, re.S | re.M)[1]
    inputs = sorted(set(re.findall(r"\b(?:not_)?x\d\b", body)))
    gates = re.findall(r"@ (\w+ = .*)", body)
    made = [gate.split()[0] for gate in gates]
    inputs = " ".join(wire for wire in inputs if wire not in made)
    ports = [f"inputs = {inputs}", f"outputs = {made[-1]}"]
    return parse_circuit("sbox", "\n".join([*ports, *gates]))


def test_the_emitted_sbox_lacks_no_refresh(sbox):
    assert (len(sbox.inputs), find_flaws(sbox)) == (8, [])


def test_paper_refreshes_an_operand_of_each_of_32_ands_and_the_rest_of_none(code, sbox):
    operands = [gate.operands[1] for gate in sbox.gates if gate.kind == "and"]
    refreshed = [gate.name for gate in sbox.gates if gate.kind == "refresh"]
    if code.profile == "paper":
        assert (len(operands), sorted(operands)) == (32, sorted(refreshed))
    else:
        assert (len(operands), refreshed) == (28, [])


def test_gnu_tools_build_it_with_no_warning_and_no_executable_stack(code, tmp_path, system_program):
    for name, text in code.files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    flags = ["-O2", "-Wall", "-Wextra", "-Wconversion", "-ffreestanding", "-nostdlib", "-static"]
    command = [system_program(CORTEX_A8.gcc), *flags, "-Wl,-e,masked_aes_encrypt"]
    done = subprocess.run(
        [*command, "masked_aes.S", "masked_aes.c"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    with (tmp_path / "a.out").open("rb") as file:
        [stack] = ELFFile(file).iter_segments("PT_GNU_STACK")
        assert stack["p_flags"] & 1 == 0


def test_the_headers_example_refills_the_randomness_for_each_call():
    header = generated("neon-aes-4", "lean").files["masked_aes.h"].partition("*/")[0]
    calls = re.findall(r"\w+\(.*fresh.*\);", header)
    assert [call.startswith("fill(") for call in calls] == [True, False] * 4


def test_cpp_sees_the_functions_under_their_c_names():
    program = generated("neon-aes-4", "lean").files["masked_aes.h"]
    program += "void use(masked_aes_state *state) { masked_aes_unmask(nullptr, state); }"
    headers = Path(ziglang.__file__).parent / "lib" / "include"
    command = [sys.executable, "-m", "ziglang", "clang", f"--target={CORTEX_A8.triple}"]
    command += ["-ffreestanding", "-nostdinc", "-isystem", str(headers), "-Wall", "-Werror"]
    command += ["-x", "c++", "-S", "-o", "-", "-"]
    done = subprocess.run(command, input=program, capture_output=True, text=True)
    assert re.search(r"bl\s+masked_aes_unmask\b", done.stdout), done.stderr


@pytest.mark.slow
def test_another_process_generates_the_same_code():
    program = (
        "from leakgauge.firmware.schemes.neon_aes import generate;"
        "print(ascii(generate('neon-aes-4x2').files), end='')"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-P", "-c", program], env=environment)
    assert printed.decode() == ascii(generated("neon-aes-4x2", "hardened").files)
