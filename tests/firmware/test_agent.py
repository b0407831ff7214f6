import itertools
import shutil
import subprocess
import time

import numpy as np
import pytest

from leakgauge.acquisition.instruments import Ability, Request
from leakgauge.ciphers import aes
from leakgauge.emulation.binary.elf import read_elf
from leakgauge.errors import BenchError
from leakgauge.evaluation import build
from leakgauge.firmware.toolchain import CORTEX_A8

from .neon_builds import BUILDS, generated

# Key, input and output: FIPS 197 B and C.1, SP 800-38A, and AESAVS's GFSbox.
KNOWN = """
    2b7e151628aed2a6abf7158809cf4f3c 3243f6a8885a308d313198a2e0370734
    3925841d02dc09fbdc118597196a0b32
    000102030405060708090a0b0c0d0e0f 00112233445566778899aabbccddeeff
    69c4e0d86a7b0430d8cdb78070b4c55a
    2b7e151628aed2a6abf7158809cf4f3c 6bc1bee22e409f96e93d7e117393172a
    3ad77bb40d7a3660a89ecaf32466ef97
    00000000000000000000000000000000 f34481ec3cc627bacd5dc3fb08f273e6
    0336763e966d92595a567cc9ce537f5e
"""
KEYS, INPUTS, OUTPUTS = (
    np.frombuffer(bytes.fromhex(KNOWN), np.uint8).reshape(4, 3, 16).swapaxes(0, 1)
)
KEY = KEYS[0]

# What neon-aes-4 draws besides the cipher's own randomness, and the sizes of its shared values.
KEY_RANDOM, SHARE_RANDOM, STATE_BYTES, KEY_BYTES = 11 * 48, 48, 64, 11 * 64
STOPPED_CLOCK = ("linux.h", "LINUX(CLOCK_GETTIME, monotonic, (long)time);", "")
SPY = (
    "target.c",
    "    keep_quiet(board->pause);\n\n    trigger_raise",
    """LINUX(WRITE, 2, (long)&state, sizeof state);
    LINUX(WRITE, 2, (long)&round_keys, sizeof round_keys);
    LINUX(WRITE, 2, (long)random, MASKED_AES_RANDOM_BYTES);
    trigger_raise""",
)


def encrypts_rightly(target, plaintexts, key=KEY, **flags):
    outputs = target.encrypt(Request(plaintexts, key, **flags))
    return np.array_equal(outputs, aes.encrypt(plaintexts, key))


@pytest.fixture(scope="module")
def cipher_random():
    return generated("neon-aes-4", "lean").random_bytes


@pytest.fixture
def spy(start_agent, agent_elf, cipher_random):
    """Return the state, the key and the randomness that the cipher is given for each input."""

    def watch(requests, *flags):
        agent = start_agent(*flags, elf=agent_elf(edits=(SPY,)))
        for request in requests:
            agent.target.encrypt(request)
        rows = np.frombuffer(agent.errors(), np.uint8)
        rows = rows.reshape(-1, STATE_BYTES + KEY_BYTES + cipher_random)
        return np.hsplit(rows, [STATE_BYTES, STATE_BYTES + KEY_BYTES])

    return watch


@pytest.mark.parametrize("which", BUILDS, ids="-".join)
def test_every_firmware_encrypts_rightly_with_one_pulse_an_input(
    which, start_agent, agent_elf, rng
):
    name, profile = which
    agent = start_agent("--pause", "0", elf=agent_elf(name, profile))
    assert agent.target.hello.shares == int(name.removeprefix("neon-aes-")[0])
    assert agent.target.hello.description.startswith(f"{name}, profile {profile}, ")

    for masks_off, first_round in itertools.product([False, True], repeat=2):
        request = Request(INPUTS, KEYS, masks_off=masks_off, first_round=first_round)
        assert np.array_equal(agent.target.encrypt(request), OUTPUTS)
    for keys, plaintexts in rng.integers(0, 256, (4, 2, 25, 16), np.uint8):
        assert encrypts_rightly(agent.target, plaintexts, keys)
    assert encrypts_rightly(agent.target, INPUTS)
    assert agent.edges() == ("RF" * 4 + "Rf" * 4) * 2 + "RF" * 104


def test_the_hello_says_what_the_agent_can_do_and_that_it_is_emulated(start_agent):
    hello = start_agent().target.hello
    assert (hello.cipher, hello.block_bytes, hello.key_bytes) == ("aes-128", 16, 16)
    assert hello.abilities == (
        Ability.KEY_EACH | Ability.MASKS_OFF | Ability.FIRST_ROUND | Ability.MODELLED
    )
    assert "emulated" in hello.description
    assert "randomness chacha20" in hello.description


def test_the_largest_announced_batch_is_served(start_agent, rng):
    target = start_agent().target
    keys, plaintexts = rng.integers(0, 256, (2, target.hello.max_inputs, 16), np.uint8)
    assert encrypts_rightly(target, plaintexts, keys)


def test_pulses_are_at_least_the_pause_apart(start_agent):
    target = start_agent("--pause", "100000").target
    start = time.monotonic()
    assert encrypts_rightly(target, INPUTS)
    assert time.monotonic() - start >= 2 * 0.1 * len(INPUTS)


def test_only_the_cipher_runs_in_the_window_and_all_inputs_take_one_path(
    start_agent, tmp_path, rng
):
    log = tmp_path / "blocks"
    agent = start_agent("--pause", "0", emulator=["-d", "exec,nochain", "-D", log])
    plaintexts = np.vstack([[[0] * 16] * 3, [[255] * 16], rng.integers(0, 256, (3, 16))])
    assert encrypts_rightly(agent.target, plaintexts.astype(np.uint8))
    agent.process.terminate()
    agent.process.wait()

    # A line is "Trace 0: host address [flags/guest address/flags/flags] function".
    lines = [line.partition("] ") for line in log.read_text().splitlines()]
    blocks = [(place.split("/")[1], function) for place, _, function in lines if function]
    first_rise = next(block for block in blocks if block[1] == "trigger_raise")
    rises = [index for index, block in enumerate(blocks) if block == first_rise]
    assert len(rises) == len(plaintexts)
    names = [function for _, function in blocks]
    windows = {tuple(blocks[rise : names.index("trigger_lower", rise)]) for rise in rises}
    assert len(windows) == 1
    # Outside the window, the first input, which follows the key, may have a path of its own.
    paths = {tuple(blocks[start:stop]) for start, stop in itertools.pairwise(rises[1:])}
    assert len(paths) == 1

    functions = [function for _, function in paths.pop()]
    fall = functions.index("trigger_lower")
    inside = {name.removesuffix("_hooked") for name in functions[:fall]}
    assert inside == {"trigger_raise", "target_encrypt", "masked_aes_encrypt"}
    assert set(functions[fall:]) >= {
        *("masked_aes_unmask", "masked_aes_share", "masked_aes_refresh_key"),
        *("randomness_take", "forget_plain_values"),
    }


@pytest.mark.parametrize("compiler", ["zig", pytest.param("gnu", marks=pytest.mark.slow)])
def test_no_register_holds_a_trace_of_the_input_when_the_cipher_starts(
    compiler, start_agent, agent_elf, system_program, tmp_path
):
    if compiler == "gnu":
        system_program(CORTEX_A8.gcc)
    elf, log = agent_elf(edits=(STOPPED_CLOCK,), compiler=compiler), tmp_path / "registers"
    entry = read_elf(elf).symbol("masked_aes_encrypt").address
    dump = ["-d", "cpu,fpu,nochain", "-dfilter", f"{entry:#x}+4", "-D", log]
    agent = start_agent("--pause", "0", elf=elf, emulator=dump)
    # With the masks off, only the input and the key differ from one request to the next.
    for plaintext, key in zip(INPUTS, KEYS, strict=True):
        assert encrypts_rightly(agent.target, plaintext[None], key, masks_off=True)
    agent.process.terminate()
    agent.process.wait()
    dumps = log.read_text().split("R00=")[1:]
    assert len(dumps) == len(INPUTS) and "d31=" in dumps[0]
    assert len(set(dumps)) == 1


@pytest.mark.parametrize("mode", ["chacha20", "system"])
def test_equal_inputs_get_new_shares_and_masks_in_every_run(mode, spy):
    request = Request(np.tile(INPUTS[0], (5, 1)), KEY)
    runs = [spy([request], "--randomness", mode) for _ in range(2)]
    for part in map(np.vstack, zip(*runs, strict=True)):
        words = part.reshape(-1, 16)
        assert len(np.unique(words, axis=0)) == len(words)


@pytest.mark.parametrize("mode", ["file", "preloaded"])
def test_a_files_bytes_are_used_in_order_and_once(mode, spy, cipher_random, tmp_path, rng):
    pool = rng.integers(0, 256, 100_000, np.uint8)
    pool.tofile(tmp_path / "pool")
    *_, randomness = spy([Request(INPUTS, KEY)], "--randomness", f"{mode}:{tmp_path / 'pool'}")
    each = SHARE_RANDOM + KEY_RANDOM + cipher_random
    expected = pool[KEY_RANDOM:][: 4 * each].reshape(4, each)[:, -cipher_random:]
    assert np.array_equal(randomness, expected)


def test_masks_are_off_only_for_the_request_that_asks(spy):
    requests = [Request(INPUTS[:1], KEY, masks_off=off) for off in (False, True, False)]
    states, keys, randomness = spy(requests)
    for shared in (states, keys):
        later_shares = shared.view("<u2").reshape(3, -1, 4)[:, :, 1:]
        assert later_shares.any(axis=(1, 2)).tolist() == [True, False, True]
    assert randomness.any(axis=1).tolist() == [True, False, True]


@pytest.mark.parametrize("mode", ["file", "preloaded"])
def test_randomness_that_runs_out_stops_the_encryption_and_not_the_agent(
    mode, start_agent, cipher_random, tmp_path, rng
):
    one_byte_short = KEY_RANDOM + 3 * (SHARE_RANDOM + KEY_RANDOM + cipher_random) - 1
    (tmp_path / "pool").write_bytes(rng.bytes(one_byte_short))
    agent = start_agent("--randomness", f"{mode}:{tmp_path / 'pool'}")
    with pytest.raises(BenchError, match="TARGET_FAILED.*has run out, after 2 of 4 inputs"):
        agent.target.encrypt(Request(INPUTS, KEY))
    with pytest.raises(BenchError, match="has run out, after 0 of 4 inputs"):
        agent.connect().encrypt(Request(INPUTS, KEY))
    assert agent.edges() == "RF" * 2
    assert encrypts_rightly(agent.target, INPUTS, masks_off=True)


@pytest.mark.parametrize("byte", [0x00, 0xFF])
def test_a_file_of_one_byte_repeated_never_turns_the_masks_off(byte, start_agent, tmp_path):
    (tmp_path / "pool").write_bytes(bytes([byte]) * 100_000)
    agent = start_agent("--randomness", f"file:{tmp_path / 'pool'}")
    with pytest.raises(BenchError, match="repeats one byte"):
        agent.target.encrypt(Request(INPUTS, KEY))
    assert agent.edges() == ""


@pytest.mark.slow
def test_a_copied_folder_builds_with_make_alone_and_serves(
    start_agent, system_program, tmp_path, rng, monkeypatch
):
    make = system_program("make")
    system_program(CORTEX_A8.gcc)
    for variable in ("CC", "CFLAGS", "LDFLAGS", "MAKEFLAGS"):
        monkeypatch.delenv(variable, raising=False)
    build("neon-aes-8", tmp_path / "built", profile="paper")
    copy = tmp_path / "a product"
    shutil.move(tmp_path / "built", copy)
    subprocess.run([make, "clean"], cwd=copy, check=True)
    assert subprocess.run([make, "CC=false"], cwd=copy, capture_output=True).returncode
    assert not (copy / "agent.elf").exists()

    made = subprocess.run([make], cwd=copy, capture_output=True, text=True)
    assert (made.returncode, made.stderr) == (0, "")
    assert str(tmp_path).encode() not in (copy / "agent.elf").read_bytes()
    agent = start_agent(elf=copy / "agent.elf")
    assert np.array_equal(agent.target.encrypt(Request(INPUTS, KEYS)), OUTPUTS)
    assert encrypts_rightly(
        agent.target, rng.integers(0, 256, (50, 16), np.uint8), first_round=True
    )
    assert agent.edges() == "RF" * 4 + "Rf" * 50
