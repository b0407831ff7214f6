import re
import textwrap

import numpy as np
import pytest

from leakgauge.acquisition.plugins import load_class
from leakgauge.errors import BenchError, InputError

from .modelled_program import request

PAIR = """
import numpy as np
from leakgauge.acquisition.instruments import Ability, Hello, Segments
from leakgauge.traces import Scale

class Base:
    def __init__(self, config): self.config = config
    def close(self): pass
    hello = Hello("xor", 16, 16, 1, 0, 10, Ability(0), "")
    def set_up(self): return self.config.options
    def set_segments(self, count): return count
    def arm(self): pass
    def has_finished(self): return False
    def read(self): return Segments(np.zeros((1, 5)), Scale(), 8, (-1, 1), None)
    def encrypt(self, request):
        request.plaintexts[:] ^= request.key
        return request.plaintexts

class Mine(Base):
"""


@pytest.fixture
def own(tmp_path):
    def write(body="pass"):
        (tmp_path / "mine.py").write_text(PAIR + textwrap.indent(body, "    "))
        return {"driver": f"{tmp_path / 'mine.py'}:Mine"}

    return write


@pytest.mark.usefixtures("undrawn")
@pytest.mark.slow
def test_the_documented_scope_captures_from_another_folder(
    root, tmp_path, leakgauge, load, labels_match
):
    page = (root / "docs" / "guides" / "own-driver.md").read_text(encoding="utf-8")
    code, config, *_ = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    assert len(list(filter(None, code.splitlines()))) <= 30
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "one_shot.py").write_text(code)
    (tmp_path / "lab" / "try.toml").write_text(f"{config}shares = 1\nnoise = 0\n")
    faults = (
        "--set",
        "virtual.missed_trigger=0.1",
        "--set",
        "campaign.seed=3",
        "--set",
        "campaign.traces=40",
    )
    result = leakgauge("capture", "lab/try.toml", "-o", "run", "--json", *faults).json
    stored = load(tmp_path / "run")
    assert len(stored.traces) == 40 and labels_match(stored) and result["retries"] > 0
    assert stored.provenance["instrument"]["volts_per_division"] == 0.05


def test_options_arrive_and_a_cipher_in_place_spoils_no_input(own, connect):
    options = {"gain": 3, "taps": [1, 2.5], "lab": {"name": "B"}}
    scope, target = connect(own() | {"options": options}, own())
    assert scope.set_up() == {"identity": "the scope Mine", **options}
    plaintexts = np.zeros((2, 16), np.uint8)
    assert target.encrypt(request(plaintexts)).any() and not plaintexts.any()


def test_a_class_gets_only_the_keys_that_it_claims(own, connect):
    with pytest.raises(InputError, match="cannot apply scope.channel.*config_keys"):
        connect(own() | {"channel": 2}, own())
    claiming = own("config_keys = ('channel',)\ndef set_up(self): return dict(self.config)")
    assert connect(claiming | {"channel": 2}, claiming)[0].set_up()["channel"] == 2


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("def arm(self): open('/no/such/device')", BenchError, r"FileNotFound.*mine.py, line 20"),
        ("def __init__(self, config): raise TimeoutError", BenchError, "TimeoutError"),
        ("def arm(self): self.lnik", InputError, r"AttributeError.*mine.py, line 20"),
        ("def __init__(self): pass", InputError, "TypeError"),
        ("def set_up(self): pass", InputError, "set_up must return a dict"),
        ("def set_up(self): return {'gain': 1e999}", InputError, "its 'gain' is inf"),
        ("def set_segments(self, count): return 0", InputError, "must return 1 to 2, not 0"),
        ("def has_finished(self): pass", InputError, "True or False"),
        ("def read(self): return np.zeros((1, 5))", InputError, "must return Segments"),
        ("def arm(self): raise SystemExit(0)", InputError, r"not SystemExit.*mine.py, line 20"),
        ("hello = None", InputError, "must be a Hello"),
        ("def encrypt(self, request): return b''", InputError, "array of uint8"),
        ("def encrypt(self, r): return r.plaintexts[1:]", BenchError, "2 inputs with 1 outputs"),
    ],
)
def test_failures_are_told_from_mistakes(own, connect, body, kind, words):
    with pytest.raises(kind, match=words):
        scope, target = connect(own(body), own(body))
        scope.set_up(), scope.set_segments(2), scope.arm(), scope.has_finished(), scope.read()
        target.encrypt(request(np.zeros((2, 16), np.uint8)))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("[[0, 0]], Scale(), 8, (-1, 1)", "a NumPy array, not list"),
        ("np.zeros(5), Scale(), 8, (-1, 1)", r"here 1 x N, not \(5,\)"),
        ("np.zeros((5, 1)), Scale(), 8, (-1, 1)", r"here 1 x N, not \(5, 1\)"),
        ("np.zeros((1, 5)), 0.01, 8, (-1, 1)", "scale must be a Scale"),
        ("np.zeros((1, 5)), Scale(gain='0.01'), 8, (-1, 1)", "scale must be a Scale"),
        ("np.zeros((1, 5)), Scale(gain=0), 8, (-1, 1)", "scale must be a Scale"),
        ("np.zeros((1, 5)), Scale(), (-1, 1), 8", "converter_bits must"),
        ("np.zeros((1, 5)), Scale(), 8, None", "limits must"),
        ("np.zeros((1, 5)), Scale(), 8, (1, -1)", "limits must"),
    ],
)
def test_a_wrong_field_of_the_segments_is_named(own, connect, fields, words):
    config = own(f"def read(self): return Segments({fields}, None)")
    scope, _ = connect(config, config)
    scope.set_segments(1)
    with pytest.raises(InputError, match=words):
        scope.read()


def test_a_class_that_is_no_scope_is_refused_before_it_is_made(connect):
    with pytest.raises(InputError, match="lacks set_up, set_segments, arm"):
        connect({"driver": "fractions:Fraction"}, {"address": "127.0.0.1:1"})


@pytest.mark.parametrize(
    ("reference", "source", "words"),
    [
        ("mine.py", "", "Write it as file.py:Class"),
        ("mine.py:", "", "Write it as"),
        (".mine:Mine", "", "Write it as"),
        ("other.py:Mine", "", "no file .*other.py"),
        ("no_such.module:Mine", "", "no module no_such.module is installed"),
        ("mine.py:Mien", "class Mine: pass", "no class Mien. It defines Mine"),
        ("mine.py:Mine", "def Mine(): pass", "no class Mine"),
        ("mine.py:Mine", "class Mine(", r"SyntaxError.*mine.py, line 1"),
        ("mine.py:Mine", "\nimport no_such", r"No module named 'no_such' \(mine.py, line 2\)"),
        ("mine.py:Mine", "raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_bad_reference_names_its_key_and_cause(tmp_path, monkeypatch, reference, source, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=f"^scope.driver is '{reference}'.*{words}"):
        load_class(reference, "scope.driver")


def test_a_file_is_run_again_only_after_an_edit(tmp_path):
    path = tmp_path / "json.py"  # It must not take the place of the module of that name.
    source = "import dataclasses, json\n@dataclasses.dataclass\nclass Mine:\n    n: 'int' = {}"
    path.write_text(source.format("json.loads('1')"))
    first = load_class(f"{path}:Mine", "key")
    assert load_class(f"{path}:Mine", "key") is first
    path.write_text(source.format("json.loads('2')"))
    assert (first().n, load_class(f"{path}:Mine", "key")().n) == (1, 2)
    assert list(tmp_path.iterdir()) == [path]
