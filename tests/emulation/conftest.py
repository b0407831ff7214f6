import ctypes
import itertools

import numpy as np
import pytest
import unicorn
from unicorn import arm_const, riscv_const
from unicorn.unicorn_py3.unicorn import uclib

from leakgauge.emulation.arch.riscv import REGISTERS, RISCV
from leakgauge.emulation.binary.elf import read_elf
from leakgauge.emulation.lowering.program import ReplayProgram
from leakgauge.emulation.recorder.machine import Machine
from leakgauge.emulation.recorder.recording import record
from leakgauge.emulation.replay.interpreter import STAYED
from leakgauge.firmware.toolchain import compile_elf

NAMES = [*(f"r{n}" for n in range(15)), *(f"d{n}" for n in range(32))]
ARM_IDS = [getattr(arm_const, f"UC_ARM_REG_{name.upper()}") for name in (*NAMES, "cpsr")]
RISCV_IDS = [getattr(riscv_const, f"UC_RISCV_REG_X{n}") for n in range(32)]
# The name of each slot that is compared.
ARM_STATE = dict(zip([*range(15), *range(16, 53)], [*NAMES, "N", "Z", "C", "V", "GE"], strict=True))
RISCV_STATE = dict(enumerate(REGISTERS))


def stepped_in_unicorn(recording, entry, inputs):
    """Return the addresses run, the state before each and after the last, and the buffers."""
    cpu = recording.architecture.core(unicorn, lambda: None)
    is_arm = recording.architecture is not RISCV
    numbers = ARM_IDS if is_arm else RISCV_IDS
    if is_arm:
        cpu.reg_write(arm_const.UC_ARM_REG_FPEXC, 1 << 30)
        cpu.reg_write(arm_const.UC_ARM_REG_APSR_NZCVQG, 0)
    for start, content in recording.memory.items():
        cpu.mem_map(start, len(content))
        cpu.mem_write(start, content)
    for register, value in zip(numbers, recording.registers, strict=False):
        cpu.reg_write(register, value)
    for place, content in zip(recording.places, inputs, strict=True):
        if place.in_register:
            cpu.reg_write(numbers[place.start], int.from_bytes(content, "little"))
        else:
            cpu.mem_write(place.start, content)
    addresses, states, state = [], [], np.zeros(len(numbers), np.uint64)
    # The C function is far faster than its Python wrapper.
    ids = (ctypes.c_int * len(numbers))(*numbers)
    cells = (ctypes.c_void_p * len(numbers))(*range(state.ctypes.data, 2**63, 8)[: len(numbers)])

    def note(_cpu, address, *_):
        addresses.append(address)
        assert uclib.uc_reg_read_batch(cpu._uch, ids, cells, len(numbers)) == 0
        states.append(state.copy())

    cpu.hook_add(unicorn.UC_HOOK_CODE, note)
    cpu.emu_start(entry, recording.end)
    note(cpu, recording.end)
    states = np.array(states, np.uint64)
    buffers = [cpu.mem_read(*place[:2]) for place in recording.places if not place.in_register]
    if not is_arm:
        return addresses, states, buffers
    status = states[:, -1].astype(np.int64)
    greater = sum((status >> 16 + lane & 1) * 0xFF << 8 * lane for lane in range(4))
    flags = np.stack([*(status >> bit & 1 for bit in (31, 30, 29, 28)), greater], axis=1)
    return addresses, np.hstack([states[:, :-1], flags.astype(np.uint64)]), buffers


@pytest.fixture(scope="session")
def require_same_as_unicorn():
    """Record on the first row of each input, replay all rows, and compare after every step.

    An input of type uint32 is passed by value, and one of uint8 as a buffer.
    """

    def compare(image, function, *inputs, models=("weight", "distance", "bus", "coupling")):
        first = [int(each[0]) if each.ndim == 1 else each[0].tobytes() for each in inputs]
        recording = record(Machine(image), function, *first)
        program = ReplayProgram(recording, models)
        rows = [each.reshape(len(each), -1).view(np.uint8) for each in inputs]
        done = program.run(
            [*rows, None],
            slice(0, 0),
            seeds=np.zeros((len(rows[0]), 8), np.uint8),
            outputs=[place for place in recording.places if not place.in_register],
            history=True,
        )
        assert (done.left == STAYED).all()
        state = RISCV_STATE if image.architecture is RISCV else ARM_STATE
        names, path = list(state.values()), [*recording.addresses.tolist(), recording.end]
        for trace in range(len(rows[0])):
            own = [each[trace].tobytes() for each in rows]
            entry = image.symbol(function).address
            addresses, states, buffers = stepped_in_unicorn(recording, entry, own)
            # Unicorn leaves out what an IT block skips.
            remaining = iter(enumerate(path))
            steps = [next(step for step, at in remaining if at == each) for each in addresses]
            ours = done.history[np.array(steps[1:]) - 1, :, trace][:, list(state)]
            for row, column in np.argwhere(ours != states[1:])[:1]:
                pytest.fail(
                    f"after '{recording.instruction(steps[row]).text}', {names[column]} is "
                    f"{ours[row, column]:#x} and not {states[row + 1, column]:#x}"
                )
            assert [each[trace].tobytes() for each in done.outputs] == buffers
        return recording, done.history

    return compare


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """Compile the text of one C or assembly file."""
    numbers, folder = itertools.count(), tmp_path_factory.mktemp("compiled")

    def build(text, suffix, entry, **options):
        source = folder / f"unit{next(numbers)}{suffix}"
        source.write_text(text)
        elf = compile_elf(folder, [source.name], source.with_suffix(".elf"), entry=entry, **options)
        return read_elf(elf)

    return build
