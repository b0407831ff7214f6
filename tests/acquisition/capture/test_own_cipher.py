import hashlib
import re

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.errors import BenchError, InputError

HASH = """
import hashlib

class Own:
    input_bytes, key_bytes = 55, 0

    def encrypt(self, plaintexts, keys):
        digests = [hashlib.sha256(row).digest() for row in plaintexts]
        plaintexts[:] = 0
        return digests
"""


@pytest.fixture
def own(tmp_path):
    def write(source):
        (tmp_path / "own.py").write_text(source)
        return f"{tmp_path / 'own.py'}:Own"

    return write


@pytest.mark.usefixtures("undrawn")
@pytest.mark.slow
def test_the_manuals_cipher_is_captured_tested_and_profiled(leakgauge, root, tmp_path):
    page = (root / "docs" / "guides" / "own-driver.md").read_text(encoding="utf-8")
    (tmp_path / "toy.py").write_text(re.search(r"toy.py -->\n```python(.*?)```", page, re.S)[1])
    (tmp_path / "toy.toml").write_text(
        'virtual.shares = 2\n[campaign]\ncipher = "toy.py:Toy"\ntraces = 4000\nseed = 1\n'
        'key = "00112233445566778899"'
    )
    assert leakgauge("capture", "toy.toml", "-o", "masked", "--json").json["retries"] == 0
    assert leakgauge("ttest", "masked", "--json").json["leak_order"] == 2
    config = {"cipher": "toy.py:Toy", "kind": "random", "traces": 3000}
    capture(CaptureConfig(campaign=config, virtual={"shares": 1}), "plain")
    found = leakgauge("snr", "plain", "--variable=mixed:3", "--model=bit:2", "--json").json
    assert (found["sample"], found["snr"]) == (8 * 3 + 2, pytest.approx(1, rel=0.15))


def test_a_function_with_no_key_and_another_output_length_is_checked(quiet, folder, load, own):
    config = quiet(campaign={"cipher": own(HASH)}, virtual={"wrong_ciphertext": 0.01})
    assert capture(config, folder).retries_by_cause["wrong_ciphertext"]
    stored = load(folder)
    assert stored.plaintext.shape == (200, 55) and not hasattr(stored, "key")
    assert len(np.unique(stored.plaintext, axis=0)) == stored.group.sum() + 1
    digests = [hashlib.sha256(row).digest() for row in stored.plaintext]
    assert list(map(bytes, stored.ciphertext)) == digests
    spelt = np.packbits(stored.traces[:, :256] > 0, axis=1, bitorder="little")
    assert np.array_equal(spelt, stored.ciphertext)
    assert stored.provenance["target"]["cipher"] == "own"


def test_a_cipher_of_other_lengths_than_the_targets_is_refused(bench, folder, own):
    config = CaptureConfig(
        campaign={"cipher": own(HASH)},
        scope={"address": bench.scope_address},
        target={"address": bench.target_address},
    )
    with pytest.raises(BenchError, match="16-byte keys, but campaign.cipher has 55 and 0"):
        capture(config, folder)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("input_bytes = None", "whose input_bytes is None"),
        ("encrypt = None", "no method encrypt"),
        ("def __init__(self, more): pass", r"Own\(\) raised TypeError"),
        ("def encrypt(self, x, k): return 1 / 0", r"ZeroDivisionError.*\(own.py, line"),
        ("def encrypt(self, x, k): return x[0]", r"of shape \(55,\), for 2 inputs"),
        ("def encrypt(self, x, k): return x * 0.5", "is float64"),
        ("def encrypt(self, x, k): return x.astype(int) + 255", "runs from 256 to 256"),
        ("def encrypt(self, x, k): return [b'a', b'ab']", "unequal length"),
        ("def intermediates(self, x, k): return x", "returns no dict"),
        ("def intermediates(self, x, k): return {'sbox': x}", "such as 'sbox_1'"),
        ("def intermediates(self, x, k): return {'group': x}", "has a meaning already"),
        ("def intermediates(self, x, k): return {'a:b': x}", "letters, digits"),
    ],
)
def test_a_slip_in_the_class_is_named_before_the_bench_is_used(folder, own, line, message):
    with pytest.raises(InputError, match=f"campaign.cipher is .*{message}"):
        capture(CaptureConfig(campaign={"cipher": own(f"{HASH}\n    {line}\n")}), folder)
    assert not folder.parent.exists()


@pytest.mark.parametrize("variable", ["sbox:0", "last-round:0"])
def test_the_values_of_aes_are_refused_for_another_cipher_of_its_sizes(variable, leakgauge, own):
    source = """
class Own:
    name, input_bytes, key_bytes = "plain-xor", 16, 16

    def encrypt(self, plaintexts, key):
        return plaintexts ^ key
"""
    config = {"cipher": own(source), "kind": "random", "traces": 100}
    capture(CaptureConfig(campaign=config, virtual={"shares": 1}), "run")
    leakgauge("snr", "run", "--variable", variable).refused("taken of plain-xor", "COLUMN:B")


def test_a_campaign_is_not_resumed_with_other_intermediates(folder, own):
    def config(values, traces):
        source = f"{HASH}\n    def intermediates(self, x, k): return {values}\n"
        campaign = {"cipher": own(source), "kind": "random", "traces": traces}
        return CaptureConfig(campaign=campaign, virtual={"shares": 1})

    capture(config("{'early': x}", 100), folder)
    for changed in ("{'early': x ^ 1}", "{'early': x, 'late': x}"):
        with pytest.raises(InputError, match=r"intermediate '\w+' is not what"):
            capture(config(changed, 200), folder, resume=True)
    assert capture(config("{'early': x}", 200), folder, resume=True).n_traces == 200
