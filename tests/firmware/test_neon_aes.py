"""Every test here runs the generated code as ARM machine code, in Unicorn."""

import re
from functools import partial
from itertools import product

import numpy as np
import pytest
from capstone import CS_ARCH_ARM, CS_MODE_ARM, Cs
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from leakgauge.emulation.recorder.machine import Machine
from leakgauge.emulation.recorder.recording import record
from leakgauge.firmware.schemes.neon_aes import VARIANTS
from leakgauge.firmware.toolchain import CORTEX_A8, Cpu, compile_elf
from leakgauge.masking.gadgets import neon_and, neon_refresh
from leakgauge.masking.graph import OperationKind

from ..emulation.convention import clobbered
from .arm.cases import slow_but
from .neon_builds import BUILDS, generated

# Instructions and random bytes: those of the paper's own code, and the goals set for the rest.
LIMITS = {
    ("neon-aes-4", "paper"): (9_938, 5_760),
    ("neon-aes-4x2", "paper"): (11_002, 11_520),
    ("neon-aes-8", "paper"): (17_548, 25_600),
    ("neon-aes-4", "lean"): (7_900, 3_200),
    ("neon-aes-4x2", "lean"): (9_000, 6_400),
    ("neon-aes-8", "lean"): (14_200, 15_360),
    ("neon-aes-4", "hardened"): (9_938, 2_800),
    ("neon-aes-4x2", "hardened"): (11_002, 5_600),
    ("neon-aes-8", "hardened"): (17_548, 13_440),
}

# Key, plaintext and ciphertext, two each from FIPS 197 and from AESAVS's GFSbox, KeySbox, VarTxt
# and VarKey. A short field is padded with zeros.
KNOWN_ANSWERS = """
2b7e151628aed2a6abf7158809cf4f3c 3243f6a8885a308d313198a2e0370734 3925841d02dc09fbdc118597196a0b32
000102030405060708090a0b0c0d0e0f 00112233445566778899aabbccddeeff 69c4e0d86a7b0430d8cdb78070b4c55a
00 f34481ec3cc627bacd5dc3fb08f273e6 0336763e966d92595a567cc9ce537f5e
00 9798c4640bad75c7c3227db910174e72 a9a1631bf4996954ebc093957b234589
10a58869d74be5a374cf867cfb473859 00 6d251e6944b051e04eaa6fb4dbf78465
caea65cdbb75e9169ecd22ebe6e54675 00 6e29201190152df4ee058139def610bb
00 80 3ad78e726c1ec02b7ebfe92b23d9ec34
00 ffffffffffffffffffffffffffffffff 3f5b8cc9ea855a0afa7347d23e8d664e
80 00 0edd33d3c621e546455bd8ba1418bec8
ffffffffffffffffffffffffffffffff 00 a1f6258c877d5fcd8964484538bfc92c
"""

CALLER = """
#include "masked_aes.h"
unsigned size(int index) {
    const unsigned sizes[] = {
        sizeof(masked_aes_state), sizeof(masked_aes_key), MASKED_AES_SHARE_RANDOM_BYTES,
        MASKED_AES_KEY_RANDOM_BYTES, MASKED_AES_RANDOM_BYTES, MASKED_AES_SHARES, MASKED_AES_BLOCKS,
        _Alignof(masked_aes_state), _Alignof(masked_aes_key)};
    return sizes[index];
}
int call_from_c(masked_aes_state *state, masked_aes_key *key, uint8_t *random, uint32_t *pin) {
    masked_aes_encrypt_hooked(state, key, random, pin, 41);
    return *pin + 1;
}
"""

# Runs one gadget's macro on two words, into a third, and stores all three back.
MACRO_CALLER = """
    .text
    .global try_{gate}
try_{gate}:
    vldmia r0, {{{span}}}
    masked_{gate} {operands}
    vstmia r0, {{{span}}}
    bx lr
"""


def reference(key, blocks):
    return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks)


class Firmware:
    def __init__(self, code, folder, **options):
        self.code, source = code, code.files["masked_aes.S"]
        self.word_bytes = 2 * code.shares * code.blocks
        self.gates = re.findall(r"\.macro +masked_(\w+)", source)
        bank, span = ("q", "d0-d5") if self.word_bytes == 16 else ("d", "d0-d2")
        operands = {"and": f"{bank}2, {bank}0, {bank}1", "refresh": f"{bank}2, {bank}0"}
        for gate in self.gates:
            source += MACRO_CALLER.format(gate=gate, span=span, operands=operands[gate])
        for name, text in (code.files | {"caller.c": CALLER, "masked_aes.S": source}).items():
            (folder / name).write_text(text, encoding="utf-8")
        sources = ["masked_aes.S", "masked_aes.c", "caller.c"]
        elf = compile_elf(folder, sources, folder / "aes.elf", entry="call_from_c", **options)
        self.machine = Machine(elf)
        self.sizes = [self.machine.call("size", index).returned for index in range(9)]
        self.state_bytes, self.key_bytes, self.share_random, self.key_random = self.sizes[:4]

    def first_buffer(self, function, *arguments):
        return self.machine.call(f"masked_aes_{function}", *arguments).buffers[0]

    def arguments(self, key, blocks, draw):
        """Return what masked_aes_encrypt takes. Stale bytes lie where the results go."""
        shared = self.first_buffer("expand_key", b"?" * self.key_bytes, key, draw(self.key_random))
        state = self.first_buffer("share", b"?" * self.state_bytes, blocks, draw(self.share_random))
        return state, shared, draw(self.code.random_bytes)

    def any_arguments(self, rng):
        return self.arguments(rng.bytes(16), rng.bytes(16 * self.code.blocks), rng.bytes)

    def unmask(self, state):
        return self.first_buffer("unmask", bytes(16 * self.code.blocks), state)

    def encrypt(self, key, blocks, draw):
        return self.unmask(self.first_buffer("encrypt", *self.arguments(key, blocks, draw)))

    def shares_of(self, data):
        """Return 16-bit values, indexed by share, word and block."""
        words = np.frombuffer(data, "<u2").reshape(-1, self.code.shares, self.code.blocks)
        return words.swapaxes(0, 1)


@pytest.fixture(scope="module", params=BUILDS, ids="-".join)
def firmware(request, tmp_path_factory):
    return Firmware(generated(*request.param), tmp_path_factory.mktemp("aes"))


@pytest.fixture(scope="module")
def run(firmware):
    arguments = firmware.any_arguments(np.random.default_rng(1))
    return record(firmware.machine, "masked_aes_encrypt", *arguments)


def bytes_read(run):
    """How many bytes of the last argument were loaded."""
    return np.count_nonzero(run.touched(run.places[-1], write=False))


def test_it_gives_the_known_answers_of_fips_197_and_aesavs(firmware, rng):
    for row in KNOWN_ANSWERS.strip().splitlines():
        key, plaintext, ciphertext = (bytes.fromhex(word.ljust(32, "0")) for word in row.split())
        blocks = firmware.code.blocks
        assert reference(key, plaintext) == ciphertext
        assert firmware.encrypt(key, plaintext * blocks, rng.bytes) == ciphertext * blocks


@pytest.mark.parametrize("cases", [50, pytest.param(1000, marks=pytest.mark.slow)])
def test_random_cases_agree_with_openssl(firmware, rng, cases):
    for _ in range(cases):
        key, blocks = rng.bytes(16), rng.bytes(16 * firmware.code.blocks)
        assert firmware.encrypt(key, blocks, rng.bytes) == reference(key, blocks)


def test_instructions_and_random_bytes_stay_within_their_limits(firmware, run):
    instructions, random_bytes = LIMITS[firmware.code.name, firmware.code.profile]
    assert run.n_instructions <= instructions
    assert bytes_read(run) <= random_bytes
    assert firmware.code.profile != "paper" or bytes_read(run) == random_bytes


@pytest.mark.parametrize(
    ("name", "profile"), slow_but({("neon-aes-4", "lean")}, product(VARIANTS, ("lean", "paper")))
)
def test_the_manual_gives_the_measured_costs(name, profile, root, tmp_path, rng):
    firmware = Firmware(generated(name, profile), tmp_path)
    run = record(firmware.machine, "masked_aes_encrypt", *firmware.any_arguments(rng))
    code_bytes = firmware.machine.image.symbol("masked_aes_encrypt").size
    costs = (run.n_instructions, bytes_read(run), code_bytes, run.stack_bytes)
    cells = [f"`{name}`", f"`{profile}`", *(f"{n:,}" for n in costs)]
    assert " | ".join(cells) in (root / "docs" / "papers" / "neon.md").read_text(encoding="utf-8")


def test_the_header_describes_the_code(firmware):
    code = firmware.code
    assert firmware.sizes[4:] == [code.random_bytes, code.shares, code.blocks, 16, 16]
    assert f'#define MASKED_AES_NAME "{code.name}"' in code.files["masked_aes.h"]


def test_the_symbol_covers_all_code_that_runs(firmware, run):
    symbol = firmware.machine.image.symbol("masked_aes_encrypt")
    assert set(run.addresses) <= set(range(symbol.address, symbol.address + symbol.size))


def test_the_calling_convention_is_kept(firmware, run, rng):
    machine, arguments = firmware.machine, firmware.any_arguments(rng)
    assert (clobbered(machine, "masked_aes_encrypt", *arguments), run.stack_bytes % 8) == ((), 0)
    assert clobbered(machine, "masked_aes_encrypt_hooked", *arguments, bytes(4), 1) == ()


def test_each_byte_of_state_key_and_randomness_is_read_exactly_once(run):
    assert [set(run.touched(place, write=False)) for place in run.places] == [{1}, {1}, {1}]


def test_loads_and_stores_are_as_aligned_as_they_claim(firmware, run):
    # Unicorn ignores a broken alignment hint, where a real core faults.
    image, decoder = firmware.machine.image, Cs(CS_ARCH_ARM, CS_MODE_ARM)
    symbol = image.symbol("masked_aes_encrypt")
    start = max(start for start in image.segments if start <= symbol.address)
    text = image.segments[start][symbol.address - start :][: symbol.size]
    hints = {
        address: int(hint[1], 0) // 8
        for address, _, _, operands in decoder.disasm_lite(text, symbol.address)
        if (hint := re.search(r":(\w+)\]", operands))
    }
    first = {access.step: access.address for access in reversed(run.accesses)}
    places = [(run.instruction(step).address, address) for step, address in first.items()]
    assert {address % hints[place] for place, address in places if place in hints} == {0}


@pytest.mark.parametrize("stride", [101, pytest.param(1, marks=pytest.mark.slow)])
def test_each_random_byte_changes_the_output_shares(firmware, rng, stride):
    state, key, random = firmware.any_arguments(rng)
    usual = firmware.first_buffer("encrypt", state, key, random)
    for position in range(0, len(random), stride):
        changed = random[:position] + bytes([random[position] ^ 0xFF]) + random[position + 1 :]
        assert firmware.first_buffer("encrypt", state, key, changed) != usual, position


def test_no_branch_or_address_depends_on_a_secret(firmware, run, rng):
    state, key, blocks = firmware.state_bytes, firmware.key_bytes, 16 * firmware.code.blocks
    for function, sizes in {
        "encrypt": (state, key, firmware.code.random_bytes),
        "expand_key": (key, 16, firmware.key_random),
        "refresh_key": (key, firmware.key_random),
        "share": (state, blocks, firmware.share_random),
        "unmask": (blocks, state),
    }.items():
        called = partial(record, firmware.machine, f"masked_aes_{function}")
        first = called(*map(bytes, sizes))
        second = run if function == "encrypt" else called(*map(rng.bytes, sizes))
        assert np.array_equal(first.addresses, second.addresses), function
        assert first.accesses == second.accesses, function
        assert bytes_read(first) == sizes[-1], function


def test_zero_randomness_leaves_every_value_in_share_0(firmware, rng):
    key, blocks = rng.bytes(16), rng.bytes(16 * firmware.code.blocks)
    arguments = firmware.arguments(key, blocks, bytes)
    result = firmware.first_buffer("encrypt", *arguments)
    assert firmware.unmask(result) == reference(key, blocks)
    for data in (*arguments[:2], result):
        assert not firmware.shares_of(data)[1:].any()


def test_the_state_is_laid_out_as_the_header_says(firmware, rng):
    blocks = np.frombuffer(rng.bytes(16 * firmware.code.blocks), np.uint8).reshape(-1, 16)
    state, _, _ = firmware.arguments(bytes(16), blocks.tobytes(), rng.bytes)
    words, k = np.bitwise_xor.reduce(firmware.shares_of(state)).T, np.arange(8)
    assert (words & 0xFF == blocks[:, k]).all()
    assert (words >> 8 == blocks[:, k ^ 10]).all()


def test_refreshing_the_key_gives_every_share_of_every_block_a_mask_of_its_own(firmware, rng):
    _, key, _ = firmware.any_arguments(rng)
    random = np.arange(1, firmware.key_random // 2 + 1, dtype="<u2")
    refreshed = firmware.first_buffer("refresh_key", key, random.tobytes())
    masks = firmware.shares_of(key) ^ firmware.shares_of(refreshed)
    assert not np.bitwise_xor.reduce(masks).any()
    assert sorted(masks[1:].ravel()) == random.tolist()


def test_the_hook_stores_once_after_the_first_round_and_changes_nothing_else(firmware, rng):
    arguments = firmware.any_arguments(rng)
    run = record(firmware.machine, "masked_aes_encrypt_hooked", *arguments, bytes(4), 0x12345678)
    assert run.buffers[0] == firmware.first_buffer("encrypt", *arguments)
    assert run.buffers[3] == bytes.fromhex("78563412")

    # The pin is the last buffer, and so has the highest address.
    pin = max(access.address for access in run.accesses)
    [store] = [access for access in run.accesses if access.address == pin]
    sub_bytes = firmware.machine.image.symbol("sub_bytes").address
    starts = [step for step, address in enumerate(run.addresses) if address == sub_bytes]
    assert (len(starts), starts[1] - store.step) == (10, 2)


def test_a_barrier_precedes_the_hooks_store_and_the_plain_call_runs_none(firmware, run, rng):
    arguments = firmware.any_arguments(rng)
    hooked = record(firmware.machine, "masked_aes_encrypt_hooked", *arguments, bytes(4), 1)
    store = max(hooked.accesses, key=lambda access: access.address)
    before, image = hooked.instruction(store.step - 1).address, firmware.machine.image
    start = max(start for start in image.segments if start <= before)
    code = image.segments[start][before - start :][:4]
    [(_, _, *instruction)] = Cs(CS_ARCH_ARM, CS_MODE_ARM).disasm_lite(code, before)
    assert instruction == ["dsb", "sy"]
    assert before not in run.addresses


def test_each_macro_gives_the_shares_that_its_graph_gives(firmware, rng):
    for gate in firmware.gates:
        gadget = {"and": neon_and, "refresh": neon_refresh}[gate](firmware.code.shares)
        size = firmware.word_bytes
        given, random, broadcasts = rng.bytes(3 * size), rng.bytes(3 * size), rng.bytes(4)
        result = firmware.machine.call(f"try_{gate}", given, 0, random, broadcasts).buffers[0]

        words = iter(firmware.shares_of(random).swapaxes(0, 1))
        alike = np.frombuffer(broadcasts, "<u2")[None, : firmware.code.blocks]
        randoms = [
            next(words) if operation.kind is OperationKind.RANDOM else alike
            for operation in gadget.operations
            if operation.kind in (OperationKind.RANDOM, OperationKind.BROADCAST)
        ]
        inputs = firmware.shares_of(given).swapaxes(0, 1)[: len(gadget.inputs)]
        [expected] = gadget.evaluate(*inputs, randoms=np.concatenate(randoms))
        assert firmware.shares_of(result)[:, 2].tolist() == expected.tolist()
        assert result[: 2 * size] == given[: 2 * size]


@pytest.mark.parametrize(
    ("name", "compiler"), slow_but({("neon-aes-4", "zig")}, product(VARIANTS, ("zig", "gnu")))
)
def test_thumb_code_with_soft_floats_can_call_it(name, compiler, tmp_path, rng, system_program):
    if compiler == "gnu":
        system_program(CORTEX_A8.gcc)
    cpu = Cpu(CORTEX_A8.triple, ("-mcpu=cortex-a8", "-mfloat-abi=soft", "-mthumb"))
    firmware = Firmware(generated(name, "lean"), tmp_path, compiler=compiler, cpu=cpu)
    key, blocks = rng.bytes(16), rng.bytes(16 * firmware.code.blocks)
    arguments = firmware.arguments(key, blocks, rng.bytes)
    run = firmware.machine.call("call_from_c", *arguments, bytes(4))
    assert firmware.machine.image.symbol("call_from_c").address % 2 == 1
    assert (run.returned, firmware.unmask(run.buffers[0])) == (42, reference(key, blocks))
