import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from leakgauge.acquisition.virtual.firmware import Firmware
from leakgauge.ciphers import aes
from leakgauge.emulation.arch.arm import LOWERINGS
from leakgauge.emulation.binary.elf import read_elf
from leakgauge.emulation.calling.arguments import Argument
from leakgauge.emulation.calling.calls import Call, Replay
from leakgauge.emulation.leakage_traces import EmulatedTraces
from leakgauge.emulation.recorder.recording import RandomStandIn
from leakgauge.emulation.replay import interpreter
from leakgauge.emulation.replay.draws import add_noise, stream
from leakgauge.errors import InputError
from leakgauge.firmware.schemes import m4_ciphers, neon_aes
from leakgauge.firmware.toolchain import CORTEX_A8, CORTEX_M4, compile_elf

WORKLOAD = Path(__file__).with_name("workload.c").read_text()
CPUS = {
    "arm": CORTEX_A8,
    "thumb with neon": replace(CORTEX_A8, flags=(*CORTEX_A8.flags, "-mthumb")),
    "m4": CORTEX_M4,
}
HEAD = ".syntax unified\n.global f\n.type f, %function\nf:\n"
QUICK_BUILDS = [("zig", "thumb with neon", "-O2")]


def ones(values):
    return np.unpackbits(np.ascontiguousarray(values).view(np.uint8), axis=1).sum(axis=1)


@pytest.mark.parametrize(
    ("compiler", "cpu", "level"),
    [
        pytest.param(*each, marks=() if each in QUICK_BUILDS else pytest.mark.slow)
        for each in itertools.product(("zig", "gnu"), CPUS, ("-O0", "-O2", "-Os"))
    ],
)
def test_compiled_c_with_conditions_replays_as_unicorn_runs_each_trace(
    compiler, cpu, level, compiled, require_same_as_unicorn, system_program, rng
):
    if compiler == "gnu":
        system_program(CORTEX_A8.gcc)
    image = compiled(WORKLOAD, ".c", "workload", cpu=CPUS[cpu], flags=[level], compiler=compiler)
    words = rng.integers(0, 2**32, (4, 3), np.uint32)
    require_same_as_unicorn(image, "workload", rng.integers(0, 256, (3, 112), np.uint8), *words)


@pytest.mark.slow
@pytest.mark.parametrize("profile", neon_aes.PROFILES)
@pytest.mark.parametrize("name", neon_aes.VARIANTS)
def test_shipped_firmware_replays_as_unicorn_runs_it(name, profile, require_same_as_unicorn, rng):
    firmware = Firmware(name, profile)
    state = 16 * firmware.cipher.shares * firmware.cipher.blocks
    calls = {
        "encrypt": (state, 11 * state, firmware.cipher.random_bytes),
        "share": (state, 32, state),
        "unmask": (32, state),
        "refresh_key": (11 * state, 11 * state),
        "expand_key": (11 * state, 16, 11 * state),
    }
    for function, sizes in calls.items():
        inputs = [rng.integers(0, 256, (3, size), np.uint8) for size in sizes]
        require_same_as_unicorn(firmware.image, f"masked_aes_{function}", *inputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["neon-aes-4x2", "neon-aes-8"])
def test_the_replayed_cipher_is_aes_under_any_masks(name, rng):
    key = rng.integers(0, 256, 16, np.uint8)
    replay, rows = Replay(Firmware(name).encryption(key.tobytes()), (), 5), slice(70, 370)
    values = replay.random(rows)
    for masks in (True, False):
        done = replay.run(values, rows, slice(0, 0), masks=masks, outputs=replay.call.arguments[:1])
        expected = aes.encrypt(values["plaintext"].reshape(-1, 16), key)
        assert np.array_equal(done.outputs[0].reshape(-1, 16), expected)


def test_each_model_counts_the_bits_that_the_manual_says(compiled):
    image = compiled(
        HEAD
        + """
        ldr r2, [r0]
        ldr r3, [r0, #4]
        eor r2, r2, r3
        strh r2, [r0]
        tst r3, #1
        mvnne r3, r2
        vld1.8 {q0}, [r0]
        bx lr
        """,
        ".S",
        "f",
    )
    call = Call(image, "f", (Argument("x", "secret", 4, 4),))
    found = {}
    for models in ("weight", "distance", "bus", "coupling", "spread", "address", "weight,distance"):
        traces = EmulatedTraces(Replay(call, models.split(","), 1), 300, None)
        found[models] = traces.read().samples.T
    x = traces.column("x").view(np.uint32)
    a, b, odd = x[:, :1], x[:, 1:2], x[:, 1] & 1
    stored = np.hstack([a & 0xFFFF0000 | (a ^ b) & 0xFFFF, x[:, 1:]])
    weight = [ones(a), ones(b), ones(a ^ b), ones((a ^ b) & 0xFFFF), odd, odd * ones(~(a ^ b))]
    distance = [ones(a), ones(b), ones(b), ones(b & 0xFFFF), 0 * odd, odd * ones(~a)]
    assert np.array_equal(found["weight"], [*weight, ones(stored), 0 * odd])
    assert np.array_equal(found["distance"], [*distance, ones(stored), 0 * odd])
    assert np.array_equal(found["weight,distance"], found["weight"] + found["distance"])
    assert np.array_equal(found["coupling"][1], ones((b ^ b >> 1) & 0x7FFFFFFF))
    assert np.array_equal(found["spread"][1], ones(b) * (32 - ones(b).astype(int)))
    start = traces.replay.recording.places[0].start
    moved = start ^ start + 4
    assert set(found["address"][1]) == {(start + 4).bit_count() + 2 * moved.bit_count()}
    # The second load keeps its base, and changes the memory bus. So does the first operand later.
    assert np.array_equal(found["bus"][1], ones(a ^ b))
    assert np.array_equal(found["bus"][5], odd * ones(a))


@pytest.fixture(scope="module")
def noisy(compiled):
    source = """
        unsigned rnd(void) { __builtin_trap(); }
        unsigned (*volatile draw)(void) = rnd;
        void f(volatile unsigned *x, const unsigned *r) {
            for (int i = 0; i < 4; i++) x[i] ^= r[i] + draw();
        }"""
    arguments = Argument("x", "secret", 4, 2, 2), Argument("r", "random", 4, 4)
    call = Call(compiled(source, ".c", "f"), "f", arguments, stand_ins=(RandomStandIn("rnd"),))
    return lambda seed: EmulatedTraces(
        Replay(call, ["weight"], seed), 1000, {"x": bytes(8)}, noise=2
    )


def test_traces_are_the_same_under_any_split_and_differ_by_seed(noisy, monkeypatch):
    traces = noisy(1)
    whole = traces.read()
    monkeypatch.setenv("LEAKGAUGE_THREADS", "3")
    for rows, window in [(slice(1, 2), slice(None)), (slice(130, 777), slice(5, 14))]:
        part = noisy(1).read(rows, window)
        assert np.array_equal(part.samples, whole.samples[rows, window])
        assert all(
            np.array_equal(part.columns[name], whole.columns[name][rows]) for name in part.columns
        )
    assert not (noisy(2).read().samples == whole.samples).any(axis=1).all()
    assert np.array_equal(whole.columns["x"].any(axis=1), whole.columns["group"])


def test_the_noise_is_gaussian_into_its_tails_and_white():
    noise = np.zeros((40_000, 101), np.float32)
    add_noise(
        np.zeros(noise.shape, np.int16), noise, 3, stream(1), slice(0, len(noise)), slice(0, 101)
    )
    values = noise.ravel() / np.float64(3)
    edges = [-np.inf, -4.5, -4, *np.linspace(-3.5, 3.5, 29), 4, 4.5, np.inf]
    counts = np.histogram(values, edges)[0]
    assert stats.chisquare(counts, np.diff(stats.norm.cdf(edges)) * len(values)).pvalue > 1e-3
    for lag in (1, 2, 4, 101):
        assert abs(values[lag:] @ values[:-lag]) / len(values) ** 0.5 < 4


def test_drawn_words_are_uniform_and_unrelated_within_and_between_traces(compiled):
    image = compiled(HEAD + "vldm r1, {d0-d3}\nvstm r0, {d0-d3}\nbx lr", ".S", "f")
    arguments = Argument("out", "output", 8, 4), Argument("r", "random", 8, 4)
    replay = Replay(Call(image, "f", arguments), (), 3)
    (drawn,) = replay.run({}, slice(0, 20_000), slice(0, 0), outputs=arguments[:1]).outputs
    signs = np.unpackbits(drawn.reshape(10_000, -1), axis=1).astype(np.float32) * 2 - 1
    assert np.abs(signs.sum(axis=0)).max() / 100 < 5
    assert np.abs(np.triu(signs.T @ signs, 1)).max() / 100 < 5.5


def test_a_program_that_writes_more_memory_than_first_allowed_for_is_still_right(
    compiled, require_same_as_unicorn, rng
):
    source = """
        static volatile unsigned short table[4096];
        void f(unsigned short *x) {
            for (int i = 0; i < 6; i++) table[x[i] & 4095] = x[i];
            for (int i = 0; i < 6; i++) x[i] = table[(x[i] ^ (i & 1)) & 4095];
        }"""
    # The first 128 traces write to about 540 words, and there is room for 256 at first.
    require_same_as_unicorn(
        compiled(source, ".c", "f"), "f", rng.integers(0, 256, (140, 12), np.uint8)
    )


@pytest.mark.parametrize(
    "text", ["vadd.f32 d0, d1, d2", "mrs r1, apsr", "ldrex r1, [r0]", "vqadd.u64 d0, d1, d2"]
)
def test_an_unsupported_instruction_is_named(text, compiled):
    call = Call(compiled(f"{HEAD}{text}\nbx lr", ".S", "f"), "f", (Argument("x", "secret", 4),))
    with pytest.raises(InputError, match=f"runs '{text}' at address 0x".replace("[", r"\[")):
        Replay(call, ["weight"], 0)


def test_a_look_up_that_leaves_memory_in_some_trace_is_refused(compiled):
    text = "ldrb r1, [r0]\ncmp r1, #255\nmoveq r0, #0\nldr r2, [r0]\nbx lr"
    call = Call(compiled(HEAD + text, ".S", "f"), "f", (Argument("x", "secret", 4),))
    with pytest.raises(InputError, match=r"outside its memory .*'ldr r2, \[r0\]'"):
        EmulatedTraces(Replay(call, ["weight"], 0), 5000, None).read()


@pytest.mark.parametrize("modulus", [None, 2**16, 3329])
@pytest.mark.parametrize("interleaved", [False, True])
def test_shares_lie_as_described_and_join_to_the_value(modulus, interleaved):
    argument, rows = Argument("x", "secret", 2, 5, 3, modulus, interleaved), slice(0, 2000)
    values = argument.uniform(stream(1), rows)
    memory = argument.share(values, argument.masks(stream(2), rows))
    shares = memory.view("<u2").reshape((-1, 5, 3) if interleaved else (-1, 3, 5)).astype(int)
    axis = 2 if interleaved else 1
    joined = shares.sum(axis) % modulus if modulus else np.bitwise_xor.reduce(shares, axis)
    assert np.array_equal(joined, values.view("<u2"))
    assert np.array_equal(argument.unshare(memory), values)
    assert 0.999 * (modulus or 2**16) < shares.max() < (modulus or 2**16)


def test_the_comparison_with_unicorn_can_fail(compiled, require_same_as_unicorn, monkeypatch, rng):
    monkeypatch.setitem(LOWERINGS, "adds", LOWERINGS["add"])
    image = compiled(HEAD + "adds r0, r0, r1\nbx lr", ".S", "f")
    with pytest.raises(pytest.fail.Exception, match="after 'adds r0, r0, r1', [NZCV] is"):
        require_same_as_unicorn(image, "f", *rng.integers(0, 2**32, (2, 8), np.uint32))


@pytest.mark.slow
@pytest.mark.parametrize("name", m4_ciphers.VARIANTS)
@pytest.mark.parametrize(("shares", "whole"), [(32, False), (2, True)])
def test_cortex_m4_firmware_replays_as_unicorn_runs_it(
    name, shares, whole, require_same_as_unicorn, tmp_path, rng
):
    cipher = m4_ciphers.generate(name, shares=shares)
    generator = """static unsigned state = 1;
        void masked_random(unsigned *words, unsigned bytes) {
            for (; bytes; bytes -= 4) *words++ = state = state * 2654435761u + 1; }"""
    for file, text in (cipher.files | {"generator.c": generator}).items():
        (tmp_path / file).write_text(text)
    sources = [file.name for file in tmp_path.glob("*.[cS]")]
    function = "masked_encrypt" if whole else cipher.interface.sbox
    elf = compile_elf(tmp_path, sources, tmp_path / "a.elf", entry=function, cpu=CORTEX_M4)
    sizes = (512, 512 * (cipher.interface.rounds + 1)) if whole else (32, 32)
    inputs = [rng.integers(0, 256, (2, size), np.uint8) for size in sizes]
    require_same_as_unicorn(read_elf(elf), function, *inputs)


@pytest.mark.parametrize(
    "varying", [0, 0x10, 0xFF << 13, 0x1FF, 2**32 - 1 << 7, 0x81 << 56, 2**64 - 1]
)
def test_unequal_weights_are_summed_as_bit_by_bit(varying):
    rng, u = np.random.default_rng(varying), np.uint64
    for turn, n_bits in [(0, 5), (7, 5), (31, 5), (14, 2), (21, 0)]:
        lanes = rng.integers(0, 2**64, (3, interpreter.LANES), u)
        lanes[0] = lanes[1] ^ lanes[0] & u(varying) ^ lanes[2, 0]
        lanes[2], changed = 5, lanes[0] ^ lanes[1]
        weights = [1 + interpreter.WEIGHTS[(bit + turn) % 32] % (1 << n_bits) for bit in range(64)]
        places = tuple(u(row.ctypes.data) for row in lanes)
        common = interpreter._weigh(places, changed[0], u(varying), u(turn), u(n_bits), u(16))
        bits = np.unpackbits(changed.view(np.uint8), bitorder="little").reshape(-1, 64)
        assert (lanes[2] + u(common << 16)).tolist() == (5 + (bits @ weights << 16)).tolist()
