"""The generated ciphers on the boards, through the product's drivers."""

import h5py
import numpy as np
import pytest

from leakgauge.acquisition.instruments import Request
from leakgauge.ciphers import aes, fantomas
from leakgauge.firmware.schemes import m4_ciphers

from ...acquisition.drivers.conftest import plug_chipwhisperer, vendor_package  # noqa: F401
from .modelled_sam4c import Sam4c
from .modelled_stm32f4 import Stm32f4
from .stand_in import BLOCKS, KEY, connect

# Key, plaintext and ciphertext: FIPS 197, C.1, and SP 800-38A, F.1.1.
AES = """
000102030405060708090a0b0c0d0e0f 00112233445566778899aabbccddeeff 69c4e0d86a7b0430d8cdb78070b4c55a
2b7e151628aed2a6abf7158809cf4f3c 6bc1bee22e409f96e93d7e117393172a 3ad77bb40d7a3660a89ecaf32466ef97
"""
# From FELICS and fantomas-x86.
FANTOMAS = """
00112233445566778899aabbccddeeff 000102030405060708090a0b0c0d0e0f 10219a0486518afe60d262b883491356
ffffffffffffffffffffffffffffffff 00000000000000000000000000000000 3c32bf7c318d95bd95b7b67f2ac02ca3
5555666678787f808000000000000000 aaaaccccf0f0ff000000000000000000 9519b543775f23dc5e9dc536166701ce
555566667878807f0080000000000000 aaaaccccf0f000ff0000000000000000 fe8163d47ab6189a4e550febb612e3e2
0102030405060708090a0b0c0d0e0f10 000102030405060708090a0b0c0d0e0f 7c56db0b18cacb391abab7c0e416a342
"""
ROWS = str(fantomas.STANDARD.tolist()).replace("[", "{").replace("]", "}")
UNSTARRED = (("masked_cipher.c", "key, STARRED)", f"key, (const uint16_t[12][8]){ROWS})"),)
PLAIN = {"m4-aes-32": aes.encrypt, "m4-fantomas-32": fantomas.encrypt}

slow = pytest.mark.slow
VERSIONS = [
    {"shares": 32},
    *(pytest.param({"profile": "hardened", "shares": n}, marks=slow) for n in m4_ciphers.SHARES),
    {"random_bits": 2},
    pytest.param({"profile": "hardened", "random_bits": 4}, marks=slow),
    pytest.param({"compiler": "gnu"}, marks=slow),
]


@pytest.mark.parametrize("version", VERSIONS, ids=str)
@pytest.mark.parametrize(
    ("name", "edits", "vectors"),
    [("m4-aes-32", (), AES), pytest.param("m4-fantomas-32", UNSTARRED, FANTOMAS, marks=slow)],
    ids=["aes", "fantomas"],
)
def test_known_answers_in_qemu(name, edits, vectors, version, boot, firmware_elf, system_program):
    if "compiler" in version:
        system_program("arm-linux-gnueabihf-gcc")
    table = np.frombuffer(bytes.fromhex(vectors), np.uint8).reshape(-1, 3, 16)
    keys, plaintexts, ciphertexts = table.transpose(1, 0, 2)
    target = boot(firmware_elf("qemu", name, edits=edits, **version))
    assert target.hello.shares == version.get("random_bits", version.get("shares", 32))
    assert ("random bits" in target.hello.description) == ("random_bits" in version)
    for masks in ({}, {"masks_off": True}, {"masks": np.hstack([keys, plaintexts])}):
        assert np.array_equal(target.encrypt(Request(plaintexts, keys, **masks)), ciphertexts)


def test_fantomas_as_built_is_the_one_that_a_campaign_checks(boot, firmware_elf):
    target = boot(firmware_elf("qemu", "m4-fantomas-32"))
    assert target.hello.cipher == fantomas.CIPHERS["fantomas"].name == "fantomas*"
    assert np.array_equal(
        target.encrypt(Request(BLOCKS, KEY)), fantomas.CIPHERS["fantomas"].encrypt(BLOCKS, KEY)
    )


@pytest.mark.parametrize("shares", [2, pytest.param(32, marks=slow)])
@pytest.mark.parametrize(
    ("board", "chip_class", "name"),
    [
        ("sam4c", Sam4c, "m4-fantomas-32"),
        pytest.param("sam4c", Sam4c, "m4-aes-32", marks=slow),
        pytest.param("stm32f4", Stm32f4, "m4-aes-32", marks=slow),
        pytest.param("stm32f4", Stm32f4, "m4-fantomas-32", marks=slow),
    ],
)
def test_a_modelled_chip_encrypts_with_fresh_words(board, chip_class, name, shares, firmware_elf):
    chip = chip_class(firmware_elf(board, name, shares=shares))
    output = connect(chip, timeout=120).encrypt(Request(BLOCKS[2:], KEY))
    assert np.array_equal(output, PLAIN[name](BLOCKS[2:], KEY))
    assert 4 * chip.words_given > m4_ciphers.generate(name, "paper", shares=shares).random_bytes


class FlashedTarget:
    """Runs whatever a modelled ChipWhisperer has written to the flash."""

    version, baud = "2.1", 230_400

    def __init__(self, device):
        self.device, self.chip = device, None

    def reset(self):
        self.chip = None

    def feed(self, data):
        if self.chip is None:
            flash = self.device.flash
            self.chip = Stm32f4(bytes(flash[Stm32f4.flash + at] for at in range(len(flash))))
            self.chip.on_trigger = lambda high: high and self.device.trigger(bytes(16), bytes(16))
        self.chip.write(data)
        return self.chip.read(1 << 16)


@slow
def test_the_packaged_config_flashes_the_hex_file_and_captures(
    plug_chipwhisperer,  # noqa: F811
    leakgauge,
    firmware_elf,
    tmp_path,
):
    device = plug_chipwhisperer("Lite")
    device.program = FlashedTarget(device)
    image = firmware_elf("stm32f4", "m4-aes-32", shares=2).with_suffix(".hex")
    keys = ("scope.address=usb", "target.address=usb", f"target.firmware={image}")
    flags = [word for key in (*keys, "campaign.traces=4") for word in ("--set", key)]
    assert (
        leakgauge("capture", "m4-chipwhisperer", "-o", "run", "--json", *flags).json["n_traces"]
        == 4
    )
    with h5py.File(next(tmp_path.glob("run/*.h5"))) as store:
        assert "m4-aes-32, 2 shares, profile paper, board stm32f4" in str(store.attrs["provenance"])
