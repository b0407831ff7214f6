import ctypes
import itertools
import re
import subprocess

import numpy as np
import pytest

from leakgauge.ciphers import aes
from leakgauge.evaluation import build
from leakgauge.evaluation.first_order import intermediates, mask_draws
from leakgauge.firmware.schemes.first_order import PROFILES, VARIANTS, generate

from ..arm.cases import slow_but

PAIRS = list(itertools.product(VARIANTS, PROFILES))
# The quick ones have one kind of S-box table each.
HARDENED = slow_but(
    {("ascad-aes", "hardened"), ("rsm2-aes", "hardened")}, itertools.product(VARIANTS, ["hardened"])
)
FIPS_197 = "3925841d02dc09fbdc118597196a0b32", "69c4e0d86a7b0430d8cdb78070b4c55a"
AVR = ("avr-gcc", "simavr")
TABLE = "CPPFLAGS=-DMASKED_DOUBLING_TABLE"

# It notes each MixColumns's bytes, masks and s, then every value that is formed in it.
HARNESS = """
#define MASKED_OBSERVE observe
#define masked_mix_columns mix
#include "linear_layer.c"
#undef masked_mix_columns

uint8_t pool[64], seen[2048];
unsigned n_seen, n_drawn, mixing;

void observe(byte value) { if (mixing) seen[n_seen++] = value; }

void masked_mix_columns(encryption *run, byte s) {
    mixing = 1;
    for (int i = 0; i < 32; i++) observe(i < 16 ? run->shifted[i] : run->masks[i - 16]);
    observe(s);
    mix(run, s);
    mixing = 0;
}

void masked_random(uint32_t *words, uint32_t bytes) {
    for (n_drawn = 0; n_drawn < bytes; n_drawn++) ((uint8_t *)words)[n_drawn] = pool[n_drawn];
}
"""


def pairs(*quick):
    return slow_but(quick, PAIRS)


class Cipher:
    """The C as a library."""

    def __init__(self, gcc, folder, *flags):
        others = [path.name for path in folder.glob("*.c") if path.name != "linear_layer.c"]
        (folder / "harness.c").write_text(HARNESS + "".join(f'#include "{c}"\n' for c in others))
        flags = "-std=c11", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", *flags
        subprocess.run([gcc, *flags, "harness.c", "-o", "cipher.so"], cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / "cipher.so"))
        self.pool, self.seen = self._array("pool", 64), self._array("seen", 2048)
        self.n_seen = ctypes.c_uint.in_dll(self.library, "n_seen")
        self.n_drawn = ctypes.c_uint.in_dll(self.library, "n_drawn")

    def _array(self, name, size):
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).in_dll(self.library, name))

    def encrypt(self, block, key, rng):
        """Return the ciphertext, and what was noted in each round."""
        shared, state, output = (ctypes.create_string_buffer(size) for size in (352, 32, 16))
        for function, *arguments in [
            ("expand_key", shared, bytes(key)),
            ("refresh_key", shared),
            ("share", state, bytes(block)),
            ("encrypt", state, shared),
        ]:
            self.pool[:], self.n_seen.value = rng.integers(0, 256, 64), 0
            getattr(self.library, f"masked_{function}")(*arguments)
        self.library.masked_unmask(output, state)
        return output.raw, self.seen[: self.n_seen.value].reshape(9, -1).copy()


def dimension(columns):
    """Of the affine space over GF(2) that rows of four bytes span."""
    words, basis = np.ascontiguousarray(columns).view("<u4")[:, 0], []
    for word in (words ^ words[0]).tolist():
        for other in basis:
            word = min(word, word ^ other)
        basis += [word] * bool(word)
    return len(basis)


@pytest.mark.parametrize(("name", "profile"), pairs(*zip(VARIANTS, PROFILES, strict=True)))
def test_the_c_is_aes_and_forms_the_very_values_that_are_verified(
    name, profile, sources, system_program, rng
):
    cipher, noted = Cipher(system_program("gcc"), sources(name, profile)), []
    with_s, drawn = profile != "original", generate(name, profile).random_bytes - 176
    for block, key in rng.integers(0, 256, (60, 2, 16), np.uint8):
        output, rounds = cipher.encrypt(block, key, rng)
        assert output == bytes(aes.encrypt(block, key))
        unmasked = rounds[0, :16] ^ rounds[0, 16:32]
        assert bytes(unmasked) == bytes(aes.first_round_sbox(block, key)[aes.SHIFT_ROWS])
        assert cipher.n_drawn.value == drawn
        assert not with_s or bytes(rounds[:, 32]) in bytes(cipher.pool[: cipher.n_drawn.value])
        noted.append(rounds)

    noted, draws = np.array(noted), mask_draws(name, profile)
    formed = np.split(noted[..., 33 + with_s :], 4, axis=-1)
    for column in range(4):
        a, masks = (np.moveaxis(noted[..., at + 4 * column :][..., :4], -1, 0) for at in (0, 16))
        steps = intermediates(profile, a ^ masks, masks, noted[..., 32])
        modelled = np.stack([value for _, value in steps[4 + with_s :]], axis=-1)
        assert np.array_equal(formed[column], modelled)
        for met in masks.T:
            # Each round's masks are among the model's, and as free as those.
            if len(draws) == 1:
                assert {*map(bytes, met)} <= {*map(bytes, draws[0].T)}
            else:
                assert all(np.isin(met[:, j], draws[j][j]).all() for j in range(4))
            assert dimension(met) >= min(sum(dimension(each.T) for each in draws), 32) - 1
        if with_s:
            # s is a draw of its own.
            assert (noted[..., 32] != masks).mean() > 0.98


def test_a_compiler_without_gnu_extensions_gives_the_same_answers(sources, system_program, rng):
    flags = "-O2", "-ffreestanding", "-U__GNUC__"
    cipher = Cipher(system_program("gcc"), sources("rsm2-aes", "algorithm-4"), *flags)
    block, key = rng.integers(0, 256, (2, 16), np.uint8)
    assert cipher.encrypt(block, key, rng)[0] == bytes(aes.encrypt(block, key))


def assert_right(done):
    assert (done.returncode, done.stderr) == (0, ""), done
    assert all(answer in done.stdout for answer in (*FIPS_197, "all answers are right"))


@pytest.mark.parametrize(("name", "profile"), pairs(("ascad-aes", "efficient")))
def test_the_host_gives_the_standards_answers(name, profile, sources, make):
    for flags in ((), (TABLE, "CFLAGS=-O3")):
        assert_right(make(sources(name, profile), "-B", "host", *flags, needs=["cc"]))


@pytest.mark.parametrize(("name", "profile"), pairs(("rsm2-aes", "algorithm-4")))
def test_an_avr_gives_the_standards_answers(name, profile, sources, make):
    for flags in ((), (TABLE,)):
        done = make(sources(name, profile), "-B", "avr", *flags, needs=AVR)
        assert_right(done)
        assert 10_000 < int(re.findall(r"cycles: (\d+)", done.stdout)[0]) < 40_000


@pytest.mark.slow
@pytest.mark.parametrize(("target", "needs"), [("host", ["cc"]), ("avr", AVR)])
def test_a_wrong_answer_fails_the_self_test(target, needs, sources, make):
    folder = sources("sp-aes", "algorithm-4", [("linear_layer.c", "a3, a0, s", "a3, a1, s")])
    done = make(folder, target, needs=needs)
    assert done.returncode and "WRONG ANSWERS" in done.stdout


@pytest.mark.parametrize(("name", "profile"), [*pairs(), *HARDENED])
@pytest.mark.parametrize("compiler", ["zig", pytest.param("gnu", marks=pytest.mark.slow)])
def test_the_emulated_m4_gives_the_standards_answer(
    name, profile, compiler, tmp_path, system_program
):
    if compiler == "gnu":
        system_program("arm-linux-gnueabihf-gcc")
    # build refuses a program that fails SP 800-38A's first block.
    built = build(name, tmp_path / "out", profile=profile, compiler=compiler)
    portable = generate(name, profile.replace("hardened", "algorithm-4"))
    assert built.random_bytes == portable.random_bytes
    assert built.code_bytes > (4096 if "rsm" in name else 256) + 400
    assert all(built.cycle_split.values())


@pytest.mark.slow
def test_the_hardened_folder_still_builds_its_c_for_the_host(sources, make):
    assert make(sources("rsm2-aes", "hardened"), "host", needs=["cc"]).returncode == 0
