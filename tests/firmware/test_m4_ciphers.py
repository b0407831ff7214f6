import functools
import re

import numpy as np
import pytest

from leakgauge.ciphers import aes, fantomas
from leakgauge.emulation.calling.arguments import PackedArgument
from leakgauge.emulation.recorder.machine import Machine
from leakgauge.emulation.recorder.recording import record
from leakgauge.firmware import toolchain
from leakgauge.firmware.codegen.circuits import count_operations
from leakgauge.firmware.codegen.gadgets import circuit_block
from leakgauge.firmware.codegen.listing import plan_block
from leakgauge.firmware.isa.thumb2 import REGISTERS, Thumb
from leakgauge.firmware.schemes import m4_ciphers
from leakgauge.masking import parallel_and, parallel_refresh, parse_circuit, verify
from leakgauge.masking.graph import OperationKind

from ..emulation.convention import clobbered
from .arm.cases import slow_but

VERSIONS = [*((shares, None) for shares in m4_ciphers.SHARES), (32, 2), (32, 4)]
# The quick ones are the full version, and one of each reduced kind.
QUICK = [(32, None), (2, None), (32, 2)]
# Hardening takes seconds, and `build` checks the answer of each version after it.
BUILDS = slow_but(
    [(*each, "paper") for each in QUICK],
    [*((*each, "paper") for each in VERSIONS), (4, None, "hardened")],
)
KEY_ROOM = bytes(13 * 512)

# A xorshift generator that counts what it gives, and spoils every register that it may.
RANDOM = """
#include "masked_cipher.h"
static uint32_t state, given;
uint32_t seed(uint32_t value) { uint32_t was = given; state = value; given = 0; return was; }
void masked_random(uint32_t *words, uint32_t bytes) {
    for (given += bytes; bytes; bytes -= 4) {
        state ^= state << 13; state ^= state >> 17; state ^= state << 5;
        *words++ = state;
    }
    __asm__ volatile("mov r0, #-1; mov r1, r0; mov r2, r0; mov r3, r0; mov r12, r0"
                     ::: "r0", "r1", "r2", "r3", "r12", "memory");
}
"""


class Cipher:
    def __init__(self, code, folder, compiler):
        for name, text in {**code.files, "random.c": RANDOM}.items():
            (folder / name).write_text(text, encoding="utf-8")
        elf = toolchain.compile_elf(
            folder,
            ["masked_cipher.S", "masked_cipher.c", "random.c"],
            folder / "cipher.elf",
            entry="masked_encrypt",
            compiler=compiler,
            cpu=toolchain.CORTEX_M4,
            flags=["-Werror"],
        )
        self.code, self.machine = code, Machine(elf)

    def seed(self, value=2017):
        return self.machine.call("seed", value).returned

    def __call__(self, function, *arguments):
        return self.machine.call(f"masked_{function}", *arguments).buffers[0]

    def encrypt(self, block, key):
        state = self("encrypt", self("share", bytes(512), block), self("refresh_key", key))
        return self("unmask", bytes(16), state)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.cache
    def once(name, shares, random_bits, profile, compiler):
        code = m4_ciphers.generate(name, profile, shares=shares, random_bits=random_bits)
        return Cipher(code, tmp_path_factory.mktemp("m4"), compiler)

    def build(name, shares=32, random_bits=None, profile="paper", compiler="zig"):
        cipher = once(name, shares, random_bits, profile, compiler)
        cipher.seed()
        return cipher

    return build


def check_aes(cipher):
    # FIPS 197, appendices B and C.1.
    for key, block, expected in (
        (
            "2b7e151628aed2a6abf7158809cf4f3c",
            "3243f6a8885a308d313198a2e0370734",
            "3925841d02dc09fbdc118597196a0b32",
        ),
        (
            "000102030405060708090a0b0c0d0e0f",
            "00112233445566778899aabbccddeeff",
            "69c4e0d86a7b0430d8cdb78070b4c55a",
        ),
    ):
        shared = cipher("expand_key", KEY_ROOM, bytes.fromhex(key))
        assert cipher.encrypt(bytes.fromhex(block), shared).hex() == expected


@pytest.mark.parametrize(("shares", "random_bits", "profile"), BUILDS)
def test_aes_gives_the_standard_answers(shares, random_bits, profile, built):
    check_aes(built("m4-aes-32", shares, random_bits, profile))


def test_the_gnu_compiler_builds_the_same_cipher(built, system_program):
    system_program(toolchain.CORTEX_M4.gcc)
    check_aes(built("m4-aes-32", compiler="gnu"))


@pytest.mark.parametrize(("shares", "random_bits", "profile"), [*BUILDS, (2, None, "hardened")])
def test_fantomas_gives_the_five_reference_vectors(shares, random_bits, profile, built, root):
    cipher = built("m4-fantomas-32", shares, random_bits, profile)
    _, *lines = (root / "tests" / "ciphers" / "fantomas-vectors.txt").read_text().splitlines()
    assert len(lines) == 5
    for key, block, expected in (map(bytes.fromhex, line.split()) for line in lines):
        shared = cipher("expand_key_with", KEY_ROOM, key, fantomas.STANDARD.tobytes())
        assert cipher.encrypt(block, shared) == expected

    starred = fantomas.encrypt(np.frombuffer(block, np.uint8), np.frombuffer(key, np.uint8))
    assert cipher.encrypt(block, cipher("expand_key", KEY_ROOM, key)) == starred.tobytes()


@pytest.mark.slow
def test_the_sbox_function_is_right_on_all_inputs(built, rng):
    cipher, layout = built("m4-aes-32"), PackedArgument("x", "secret")
    values = np.arange(256, dtype=np.uint8)[:, np.newaxis]
    shared = layout.share(values, rng.integers(0, 256, (256, 32), np.uint8))
    outputs = [np.frombuffer(cipher("sbox", bytes(32), bytes(row)), np.uint8) for row in shared]
    assert np.array_equal(layout.unshare(np.stack(outputs))[:, 0], aes.SBOX)


@pytest.mark.parametrize(
    ("name", "ands", "keys"), [("m4-aes-32", 5120, 11), ("m4-fantomas-32", 2112, 13)]
)
def test_a_run_draws_19_words_an_and_and_one_for_each_key_bit(name, ands, keys, built):
    cipher = built(name)
    cipher("encrypt", bytes(512), cipher("refresh_key", KEY_ROOM))
    assert cipher.seed() == cipher.code.random_bytes == 4 * (19 * ands + 128 * keys)


def binary_rank(words):
    """Over the reals, masks would have full rank even if some of their bits always summed to 0."""
    basis = []
    for word in words.tolist():
        for known in basis:
            word = min(word, word ^ known)
        basis += [word] * bool(word)
    return len(basis)


@pytest.mark.parametrize(("shares", "random_bits"), slow_but(QUICK, VERSIONS))
def test_sharing_and_refreshing_use_all_live_shares_as_the_emulator_does(
    shares, random_bits, built
):
    cipher = built("m4-fantomas-32", shares, random_bits)
    interface, live = cipher.code.interface, random_bits or shares
    layout = PackedArgument(
        "x",
        "secret",
        count=16,
        order=interface.order,
        live=live,
        repeated=interface.layout.repeated,
    )
    block = np.arange(100, 116, dtype=np.uint8)[np.newaxis]
    first = cipher("share", bytes(512), block.tobytes())
    emulated = layout.share(block, layout.masks(np.uint64(1), slice(0, 1))).tobytes()
    refreshed = cipher("refresh_key", first * 13)
    for memory in (first, emulated, refreshed[:512], refreshed[-512:]):
        assert np.array_equal(layout.unshare(np.frombuffer(memory, np.uint8)[np.newaxis]), block)
    for memory in (emulated, *(refreshed[at : at + 512] for at in range(0, len(refreshed), 512))):
        masks = np.frombuffer(memory, "<u4") ^ np.frombuffer(first, "<u4")
        assert np.bitwise_or.reduce(masks) == (1 << (random_bits or 32)) - 1
        assert binary_rank(masks) == live - 1


def test_zeros_turn_the_masks_off(built):
    cipher = built("m4-aes-32")
    cipher.seed(0)
    state = cipher("share", bytes(512), bytes(16))
    state = cipher("encrypt", state, cipher("expand_key", KEY_ROOM, bytes(16)))
    bits = np.frombuffer(state, "<u4")
    assert bits.max() == 1
    assert (
        np.packbits(bits, bitorder="little").tobytes().hex() == "66e94bd4ef8a2c3b884cfa59ca342b2e"
    )


def test_the_calling_convention_is_kept_and_each_random_word_is_read_once(built):
    machine = built("m4-fantomas-32").machine
    run = record(machine, "masked_sbox", bytes(32), bytes(32))
    start, size = (
        getattr(machine.image.symbol("masked_random"), key) for key in ("address", "size")
    )
    drawing = {step for step, at in enumerate(run.addresses) if 0 <= at - (start & ~1) < size}
    filled = {each.address for each in run.accesses if each.write and each.step in drawing}
    read = [
        each.address
        for each in run.accesses
        if not each.write and each.step not in drawing and each.address in filled
    ]
    assert len(read) == len(set(read)) == 11 * 19

    assert clobbered(machine, "masked_sbox", bytes(32), bytes(32)) == ()
    machine = built("m4-fantomas-32", 2).machine
    assert clobbered(machine, "masked_encrypt", bytes(512), KEY_ROOM) == ()
    assert clobbered(machine, "masked_refresh_key", KEY_ROOM) == ()


def macro_values(source, name, inputs, randoms, shares):
    """Run a macro's text on lists of shares, and return each word that it writes."""
    head, *body = re.search(rf"\.macro +{name} (.*?)\.endm", source, re.DOTALL)[1].splitlines()
    held = dict(zip((f"\\{each}" for each in head.split(", ")[1:]), inputs, strict=True))
    values = []
    for text in filter(None, (line.partition("@")[0].strip() for line in body if line[0] == " ")):
        mnemonic, target, *operands = re.split(r",? +", text)
        if mnemonic == "random_word":
            held[target] = next(randoms)
        else:
            turn = int(operands[3][1:]) if operands[2:] else 0
            combine = {"eor": np.bitwise_xor, "and": np.bitwise_and}[mnemonic]
            held[target] = combine(held[operands[0]], np.roll(held[operands[1]], -turn))
        values.append(held[target].tolist())
    assert all(len(value) == shares for value in values)
    return values


def graph_values(gadget, inputs, randoms):
    words, inputs = [], iter(inputs)
    for operation in gadget.operations:
        operands = [words[position] for position in operation.operands]
        if operation.kind is OperationKind.ROTATE:
            words.append(np.roll(operands[0], -operation.amount))
        elif operands:
            words.append(
                (np.bitwise_xor if operation.kind is OperationKind.XOR else np.bitwise_and)(
                    *operands
                )
            )
        else:
            words.append(next(inputs if operation.kind is OperationKind.INPUT else randoms))
    hidden = OperationKind.INPUT, OperationKind.ROTATE
    return [
        w.tolist() for w, o in zip(words, gadget.operations, strict=True) if o.kind not in hidden
    ]


@pytest.mark.parametrize(("shares", "iterations"), [(2, 1), (4, 1), (8, 3), (16, 5), (32, 11)])
def test_each_macro_writes_its_graphs_values_in_their_order(shares, iterations, rng):
    source = m4_ciphers.generate("m4-fantomas-32", "paper", shares=shares).files["masked_cipher.S"]
    gadgets = {"and": parallel_and(shares), "refresh": parallel_refresh(shares, [1] * iterations)}
    for (name, gadget), notion in zip(gadgets.items(), ("ni", "sni"), strict=True):
        inputs = rng.integers(0, 1 << 60, (len(gadget.inputs), shares))
        randoms = rng.integers(0, 1 << 60, (11, shares))
        written = macro_values(source, f"masked_{name}", inputs, iter(randoms), shares)
        assert written == graph_values(gadget, inputs, iter(randoms))
        assert shares > 4 or verify(gadget, notion).secure


def test_every_gate_has_its_comment_and_every_and_a_refreshed_operand():
    source = m4_ciphers.generate("m4-aes-32", "paper").files["masked_cipher.S"]
    ands = re.findall(r"^ +masked_and .*@ p\d+ = \w+ & (\w+)$", source, re.MULTILINE)
    refreshed = re.findall(r"^ +masked_refresh .*@ (\w+) = refresh\(\w+\)$", source, re.MULTILINE)
    assert sorted(ands) == sorted(refreshed)
    assert len(set(ands)) == 32


def test_operations_are_counted_by_their_most_repeated_operand_spills_included():
    gates = "s = a ^ b; f = refresh(b); p = a & f; t = p ^ s; y = t ^ a"
    circuit = parse_circuit("toy", f"inputs = a b; outputs = y t; {gates}")

    def counted(registers, iterations):
        block = circuit_block(circuit, REGISTERS[:2], Thumb(32))
        actions = plan_block(block, REGISTERS[:registers])
        return count_operations(circuit, actions, iterations)

    # a is loaded and read three times; b twice; p, s and f once.
    assert counted(8, 1) == "2:1:0,3:1:0,4:2:1"
    assert counted(8, 11) == "2:11:0,3:1:0,4:2:1"
    assert counted(3, 1) != counted(8, 1)
