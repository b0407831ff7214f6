import functools

import numpy as np
import pytest

from leakgauge.acquisition.instruments import Request
from leakgauge.acquisition.virtual.firmware import EmulatedDevice, Firmware
from leakgauge.ciphers import aes, fantomas
from leakgauge.emulation.calling.calls import Replay
from leakgauge.evaluation import emulate
from leakgauge.evaluation.emulation import subjects
from leakgauge.evaluation.emulation.subjects import CodeSettings, open_subject

AES, FANTOMAS = "m4-aes-32", "m4-fantomas-32"
REDUCED = [{"shares": 2}, {"shares": 4}, {"random_bits": 2}, {"random_bits": 4}]
_built = functools.cache(Firmware)


def built(name, compiler="zig", **version):
    """Hardening takes longer than these tests."""
    return _built(name, compiler=compiler, **{k: v for k, v in version.items() if v is not None})


@pytest.fixture(autouse=True)
def built_once(monkeypatch):
    monkeypatch.setattr(subjects, "Firmware", built)


@pytest.mark.parametrize(
    ("name", "count", "version"),
    [
        (FANTOMAS, 2000, {"shares": 2}),
        *(
            pytest.param(name, 100_000, version, marks=pytest.mark.slow)
            for name in (AES, FANTOMAS)
            for version in REDUCED
        ),
    ],
    ids=str,
)
def test_a_reduced_sbox_leaks_first_at_the_order_of_its_live_shares(name, count, version):
    found = emulate(name, part="sbox", leakage="weight", count=count, **version)
    assert [found.leak_order] == [found.subject.shares] == list(version.values())


@pytest.mark.slow
def test_coupling_halves_the_order_and_the_report_says_so(leakgauge, tmp_path):
    words = "emulate", FANTOMAS, "--shares", 4, "--part", "sbox", "--count", 2000, "--json"
    found = leakgauge(*words, "--leakage", "coupling", "-o", "out").json
    assert found["leak_order"] == 2
    assert found["culprits"][0]["source"].startswith("masked_cipher.S:")
    assert "Leakage found at order 2" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_32_shares_show_nothing_until_the_masks_are_off():
    settings = {"part": "sbox", "leakage": "weight,distance,coupling", "count": 2000}
    assert emulate(FANTOMAS, **settings).verdict == "not_detected"
    assert emulate(FANTOMAS, masks=False, **settings).leak_order == 1


@pytest.mark.parametrize(
    ("name", "plain"), [pytest.param(AES, aes, marks=pytest.mark.slow), (FANTOMAS, fantomas)]
)
def test_a_rounds_fixed_inputs_zero_the_sboxes_outputs_or_inputs(name, plain):
    subject = open_subject(name, CodeSettings(shares=2))
    key, zeros, zeros_out = (
        np.frombuffer(value, np.uint8)
        for value in (subject.constants["key"], *list(subject.inputs.values())[:2])
    )
    assert set(plain.first_round_sbox(zeros, key)) == {0x63 if plain is aes else 0x1E}
    assert set(plain.first_round_sbox(zeros_out, key)) == {0}

    replay = Replay(subject.call, (), 0)
    done = replay.run(
        {"plaintext": zeros_out[np.newaxis]},
        slice(0, 1),
        slice(0, 0),
        outputs=subject.call.arguments[:1],
    )
    # The linear layer keeps a state of zeros, so the round leaves just its key.
    constant = fantomas.STARRED[1].view(np.uint8)
    expected = aes.expand_key(key)[1] if plain is aes else key ^ constant
    assert np.array_equal(done.outputs[0][0], expected)


@pytest.mark.parametrize(
    ("name", "plain", "shares"),
    [
        (FANTOMAS, fantomas, 2),
        pytest.param(AES, aes, 32, marks=pytest.mark.slow),
        pytest.param(AES, aes, 2, marks=pytest.mark.slow),
    ],
)
def test_the_benchs_device_encrypts_under_one_key_or_many(name, plain, shares, rng):
    device = EmulatedDevice(built(name, shares=shares), ("weight",), np.random.SeedSequence(1))
    plaintexts, keys = rng.integers(0, 256, (2, 20, 16), np.uint8)
    for key in (keys, keys[0]):
        ciphertexts, levels = device.run(Request(key=key, plaintexts=plaintexts))
        assert np.array_equal(ciphertexts, plain.encrypt(plaintexts, key))
    assert (device.shares, levels.shape) == (shares, (20, device.n_cycles))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([FANTOMAS, "--part", "round"], ["round", "sbox"]),
        ([FANTOMAS, "--part", "sbox", "--rounds", 2], ["Give one"]),
        ([FANTOMAS, "--shares", 2, "--rounds", 13], ["Fantomas*", "1 to 12"]),
        (["neon-aes-4", "--profile", "lean", "--part", "sbox"], ["Leave out --part"]),
        (["example-fixed", "--part", "sbox"], ["--part is for the product's firmware"]),
        (["example-fixed", "--random-bits", 2], ["--random-bits is for the product's firmware"]),
    ],
)
def test_a_wrong_choice_is_refused(words, message, leakgauge):
    leakgauge("emulate", *words).refused(*message)
