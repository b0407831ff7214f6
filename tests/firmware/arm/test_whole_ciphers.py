"""Every ARM cipher as machine code, in both instruction sets."""

import functools
from itertools import product

import numpy as np
import pytest

from leakgauge.acquisition.instruments import Request
from leakgauge.ciphers import CIPHERS, aes, present
from leakgauge.emulation.recorder.machine import Machine
from leakgauge.emulation.recorder.recording import RandomStandIn, record
from leakgauge.evaluation import build
from leakgauge.firmware import registry

from ...emulation.convention import clobbered
from ..boards.conftest import boot  # noqa: F401
from ..boards.modelled_sam4c import Sam4c
from ..boards.modelled_stm32f4 import Stm32f4
from ..boards.stand_in import connect
from .cases import SCHEMES, slow_but, vectors

ROOM = bytes(4096)
SUBSTITUTE = {"aes": aes.SBOX.take, "present": present.substitute}
# The ARM7 has no generator, so it borrows the seeded one of the Cortex-M4 boards.
SEEDED = """
#include "chacha20.h"
static chacha20 stream;
void masks_from_seed(const uint8_t *seed) { chacha20_start(&stream, seed, 0, seed); }
void masked_random(uint32_t *words, uint32_t size) { chacha20_fill(&stream, (void *)words, size); }
void _start(void) {}
"""
# Hardening takes seconds, so only two small builds have it in the quick tests.
QUICK = {
    *((name, own.profiles[1], "arm7", 3) for name, own in SCHEMES.items()),
    ("bitsliced-present", "paper", "qemu", 10),
    ("bitsliced-present", "hardened", "qemu", 3),
    ("fg-present", "hardened", "arm7", 2),
}
BUILDS = slow_but(
    QUICK,
    [
        (name, profile, board, shares)
        for name, scheme in SCHEMES.items()
        for profile, board, shares in product(scheme.profiles, ("arm7", "qemu"), (2, 3, 4, 5, 10))
        # Each field multiplication has tests of its own at all these counts.
        if shares == 2
        or profile in ("hardened", "paper")
        or (name, profile, board, shares) in QUICK
    ],
)
each_build = pytest.mark.parametrize(("name", "profile", "board", "shares"), BUILDS)


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    generated = functools.cache(registry.program)

    @functools.cache
    def made(name, profile, board, shares, compiler="zig"):
        program = generated(name, profile, shares=shares, board=board)
        if board == "arm7":
            program.project.files["arm7.c"] = SEEDED
        return program.project.build(tmp_path_factory.mktemp(name), compiler)

    return made


def seeded(elf):
    machine = Machine(elf)
    machine.call("masks_from_seed", bytes(range(32)))
    return machine


def through(machine, function, block, *arguments):
    """Share a block, call a function on it, and unmask it."""
    state = machine.call("masked_share", ROOM, bytes(block)).buffers[0]
    state = machine.call(function, state, *arguments).buffers[0]
    return machine.call("masked_unmask", bytes(len(block)), state).buffers[0]


@each_build
def test_the_published_vectors_and_random_ones_hold(name, profile, board, shares, elf, rng):
    machine, plain = seeded(elf(name, profile, board, shares)), CIPHERS[SCHEMES[name].algorithm]
    drawn = [rng.integers(0, 256, size, np.uint8) for size in (plain.key_bytes, plain.block_bytes)]
    cases = [*zip(*vectors(name), strict=True), (*drawn, plain.encrypt(drawn[1], drawn[0]))]
    for key, plaintext, ciphertext in cases:
        first = machine.call("masked_expand_key", ROOM, bytes(key)).buffers[0]
        shared = machine.call("masked_refresh_key", first).buffers[0]
        assert through(machine, "masked_encrypt", plaintext, shared) == bytes(ciphertext)
    renewed = np.frombuffer(first, "<u4") != np.frombuffer(shared, "<u4")
    assert renewed.sum() == (plain.rounds + 1) * plain.block_bytes // 4 * shares


@each_build
def test_each_of_the_16_sboxes_is_right_on_all_inputs(name, profile, board, shares, elf, rng):
    machine, algorithm = seeded(elf(name, profile, board, shares)), SCHEMES[name].algorithm
    size = 1 << CIPHERS[algorithm].sbox_bits
    inputs = np.stack([rng.permutation(size) for _ in range(16)], axis=1).astype(np.uint8)
    for block in inputs if size == 256 else inputs[:, ::2] << 4 | inputs[:, 1::2]:
        assert through(machine, "masked_sbox_layer", block) == bytes(SUBSTITUTE[algorithm](block))


@each_build
def test_each_random_word_is_loaded_once_and_alone(name, profile, board, shares, elf):
    machine = seeded(elf(name, profile, board, shares))
    for function in ("masked_sbox_layer", "masked_remask"):
        run = record(machine, function, ROOM, stand_ins=[RandomStandIn("masked_random", None)])
        first = next(a for a in run.accesses if "[r12]" in run.instruction(a.step).operands)
        drawn = range(first.address, first.address + run.pool_bytes, 4)
        loads = [each for each in run.accesses if each.address & ~3 in drawn]
        assert [(each.address, each.size, each.write) for each in loads] == [
            (address, 4, False) for address in drawn
        ]
        assert {run.instruction(each.step).name for each in loads} == {"ldr"}


@each_build
def test_the_callers_registers_are_kept(name, profile, board, shares, elf):
    machine = seeded(elf(name, profile, board, shares))
    assert clobbered(machine, "masked_sbox_layer", ROOM) == ()
    assert clobbered(machine, "masked_encrypt", ROOM, ROOM) == ()


@pytest.mark.parametrize(
    ("name", "shares", "compiler"),
    slow_but({("bitsliced-present", 3, "zig")}, list(product(SCHEMES, (2, 3, 10), ("zig", "gnu")))),
)
def test_qemu_serves_it_over_simpleserial(name, shares, compiler, elf, boot, system_program):  # noqa: F811
    if compiler == "gnu":
        system_program("arm-linux-gnueabihf-gcc")
    keys, plaintexts, ciphertexts = vectors(name)
    target = boot(elf(name, "hardened", "qemu", shares, compiler))
    hello, plain = target.hello, CIPHERS[SCHEMES[name].algorithm]
    assert (hello.cipher, hello.shares) == (plain.name, shares)
    assert (hello.block_bytes, hello.key_bytes) == (plaintexts.shape[1], keys.shape[1])
    for masks in ({}, {"masks_off": True}, {"masks": np.ones((len(keys), 32), np.uint8)}):
        assert np.array_equal(target.encrypt(Request(plaintexts, keys, **masks)), ciphertexts)


@pytest.mark.slow
@pytest.mark.parametrize(("board", "chip_class"), [("sam4c", Sam4c), ("stm32f4", Stm32f4)])
@pytest.mark.parametrize("name", SCHEMES)
def test_a_modelled_chip_serves_it_with_fresh_words(name, board, chip_class, elf):
    keys, plaintexts, ciphertexts = (rows[1:2] for rows in vectors(name))
    chip = chip_class(elf(name, "hardened", board, 2))
    output = connect(chip, timeout=120).encrypt(Request(plaintexts, keys[0]))
    assert np.array_equal(output, ciphertexts)
    assert 4 * chip.words_given > registry.program(name).cipher.random_bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "profile"), [(name, each) for name, own in SCHEMES.items() for each in own.profiles]
)
def test_ten_shares_fit_a_boards_stack(name, profile, tmp_path):
    built = build(name, tmp_path, shares=10, profile=profile, board="sam4c", overwrite=True)
    assert built.random_bytes == registry.program(name, profile, shares=10).cipher.random_bytes
    # The boards have 16 KB, and the server and the generator take a little of it.
    assert built.stack_bytes < 15 * 1024


def test_build_says_what_it_counted(leakgauge):
    found = leakgauge("build", "bitsliced-present", "-o", "out", "--json").json
    assert (found["board"], found["cycle_model"], found["random_cycles"]) == ("arm7", "arm7", 0)
    assert list(found["cycle_split"]) == ["sbox", "linear", "randomness", "sharing"]
    assert min(found["cycle_split"].values()) > 0
    # Two ANDs and a refresh in each round, 32 round keys and the plaintext.
    assert found["random_bytes"] == 4 * (31 * 3 + 33 * 2)
    assert found["modelled_cycles"] == sum(found["cycle_split"].values())


@pytest.mark.slow
def test_a_slower_generator_is_charged_for_every_word(tmp_path):
    fast, slow = (build("bitsliced-aes", tmp_path / f"{n}", random_cycles=n) for n in (0, 10))
    assert slow.modelled_cycles - fast.modelled_cycles == 10 * fast.random_bytes // 4


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--shares", 1], ["2 to 10"]),
        (["--shares", 11], ["2 to 10"]),
        (["--profile", "fast"], ["hardened, lean, paper"]),
        (["--board", "beaglebone"], ["arm7, stm32f4"]),
        (["--random-bits", 2], ["--random-bits"]),
    ],
)
def test_a_version_that_does_not_exist_is_refused(flags, words, leakgauge, tmp_path):
    leakgauge("build", "bitsliced-aes", *flags, "-o", "out").refused(*words)
    assert not (tmp_path / "out").exists()
