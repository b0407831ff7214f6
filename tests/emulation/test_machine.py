import sys

import pytest

from leakgauge.emulation.binary.elf import read_elf
from leakgauge.emulation.recorder.machine import Machine
from leakgauge.emulation.recorder.recording import record
from leakgauge.errors import InputError
from leakgauge.firmware.toolchain import compile_elf

from .convention import clobbered

ASSEMBLY = r"""
    .syntax unified
    .macro function name
    .global \name
    .type \name, %function
\name:
    .endm

    .arm
function count_down
    subs r0, r0, #1
    bne count_down
    bx lr
    .size count_down, . - count_down

function xor_vectors
    vld1.8 {q0}, [r0:128]
    vld1.8 {q1}, [r1:128]
    ldrb r2, [r1, #3]
    veor q0, q0, q1
    vst1.8 {q0}, [r0:128]
    bx lr

function use_stack
    push {r4, lr}
    sub sp, sp, #40
    mov r4, #0
    add sp, sp, #40
    pop {r4, pc}

function write_back
    vpush {d8}
    str r0, [sp, #-8]!
    stmdb sp!, {r0, r1}
    str r0, [sp], #-16
    add sp, sp, #40
    bx lr

function break_convention
    mov r5, #0
    vmov.i8 d9, #0
    sub sp, sp, #8
    bx lr

function read_at
    ldrb r0, [r0, r1]
    bx lr

function spin
    b spin

    .thumb
    .thumb_func
function thumb_double
    adds r0, r0, r0
    bx lr
"""
C = """
unsigned weigh(unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned char *f) {
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * *f;
}
unsigned zeroed, initialised = 40;
unsigned next(void) { return ++zeroed + initialised; }
"""


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    (folder / "cases.S").write_text(ASSEMBLY)
    (folder / "more.c").write_text(C)
    return compile_elf(folder, ["cases.S", "more.c"], folder / "cases.elf", entry="spin")


@pytest.fixture
def machine(elf):
    return Machine(elf)


def test_instructions_are_counted_as_executed_and_code_as_linked(machine):
    assert record(machine, "count_down", 7).n_instructions == 2 * 7 + 1
    assert machine.image.symbol("count_down").size == 12


def test_a_function_that_already_ran_unobserved_is_still_measured_in_full(machine):
    for _ in range(2):
        machine.call("count_down", 7)
        assert record(machine, "count_down", 7).n_instructions == 15


def test_neon_code_changes_its_buffers(machine):
    outputs = machine.call("xor_vectors", bytes(range(16)), b"\xf0" * 16)
    assert outputs.buffers == (bytes(range(0xF0, 0x100)), b"\xf0" * 16)


def test_reads_are_counted_for_each_byte_of_each_buffer(machine):
    run = record(machine, "xor_vectors", bytes(16), bytes(20))
    first, second = (run.touched(place, write=False).tolist() for place in run.places)
    assert (first, second) == ([1] * 16, [1, 1, 1, 2] + [1] * 12 + [0] * 4)
    assert {access.step for access in run.accesses if access.write} == {4}


def test_arguments_after_the_fourth_go_on_the_stack(machine):
    assert machine.call("weigh", -1, 10, 100, 1000, 10_000, b"\x07").returned == 54_361


def test_thumb_and_arm_functions_can_be_called_in_turn(machine):
    assert machine.call("thumb_double", 21).returned == 42
    assert machine.call("count_down", 3).returned == 0


def test_globals_start_as_linked_and_last_between_calls(elf):
    machine = Machine(elf.read_bytes())
    assert [machine.call("next").returned for _ in range(2)] == [41, 42]


@pytest.mark.parametrize(("function", "depth"), [("use_stack", 48), ("write_back", 40)])
def test_peak_stack_includes_space_that_is_never_written(function, depth, machine):
    assert (record(machine, function).stack_bytes, clobbered(machine, function)) == (depth, ())


def test_registers_that_a_function_fails_to_preserve_are_named(machine):
    assert clobbered(machine, "break_convention") == ("r5", "d9", "sp")


def test_running_over_a_buffer_is_an_error_and_the_machine_survives_it(machine):
    with pytest.raises(InputError, match="read_at stopped near address"):
        record(machine, "read_at", bytes(32), 32)
    assert machine.call("read_at", bytes(range(32)), 31).returned == 31


def test_an_endless_loop_is_stopped(machine, monkeypatch):
    monkeypatch.setattr("leakgauge.emulation.recorder.machine.MOST_INSTRUCTIONS", 1000)
    with pytest.raises(InputError, match="did not return within 1,000 instructions"):
        machine.call("spin")


def test_a_misspelt_function_gets_a_suggestion(machine):
    with pytest.raises(InputError, match="no symbol countdown. Did you mean count_down"):
        machine.call("countdown", 1)


def test_an_integer_wider_than_a_register_is_refused(machine):
    with pytest.raises(InputError, match="32 bits"):
        machine.call("count_down", 1 << 32)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"#!/bin/sh\n", "not a whole ELF"),
        (lambda content: content[:200], "not a whole ELF"),
        (lambda content: content[:18] + b"\x03\x00" + content[20:], "built for 32-bit x86"),
        (lambda content: content[:16] + b"\x03\x00" + content[18:], "not a static executable"),
    ],
)
def test_a_file_that_is_no_static_arm_program_is_refused(elf, damage, message):
    with pytest.raises(InputError, match=message):
        Machine(damage(elf.read_bytes()))


def test_an_elf_is_parsed_once_but_anew_when_its_file_has_changed(elf, tmp_path):
    path = tmp_path / "own.elf"
    path.write_bytes(elf.read_bytes())
    assert read_elf(path) is read_elf(path)
    path.write_bytes(elf.read_bytes().replace(b"count_down", b"count_away"))
    assert read_elf(path).symbol("count_away").size == 12


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent.elf cannot be read"):
        Machine(tmp_path / "absent.elf")


def test_a_missing_emulator_gets_the_install_command(elf, monkeypatch):
    monkeypatch.setitem(sys.modules, "unicorn", None)
    with pytest.raises(InputError, match=r'pip install "leakgauge\[firmware\]"'):
        Machine(elf)
