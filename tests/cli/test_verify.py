import pytest

from leakgauge.masking import joint_search
from leakgauge.masking.circuit import CIRCUITS
from leakgauge.masking.gadgets import GADGETS

# The textbook refresh, which is NI but not SNI.
REFRESH = """#shares 3
#in x
#randoms r0 r1
#out y
t = x0 + r0
y0 = t + r1
y1 = x1 + r0
y2 = x2 + r1
"""


@pytest.mark.parametrize(
    ("words", "secure"),
    [
        ("and --notion ni", True),
        ("and --notion SNI", False),
        ("and --shares 3 --notion sni", True),
        ("and-refresh --shares 5 --notion sni", True),
        ("and-broadcast --shares 6 --notion sni", True),
        ("and-broadcast --shares 8 --notion sni", False),
        ("refresh --shares 5 --notion sni", False),
        ("refresh-x-last --shares 5 --notion sni", True),
        ("refresh --shares 8 --iterations 2 --notion sni", False),
        ("refresh --shares 8 --iterations 3 --notion sni", True),
        ("refresh --shares 8 --offsets 1,2 --notion sni", True),
        ("aes-sbox-28", True),
    ],
)
def test_status_and_json_give_the_verdict(leakgauge, words, secure):
    outcome = leakgauge("verify", *words.split(), "--json")
    result = outcome.json
    assert (outcome.status, result["secure"]) == (0 if secure else 1, secure)
    assert (result["witness"] is None, result["warnings"]) == (secure, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_failure_names_the_probes_as_the_file_does(leakgauge, tmp_path, encoding):
    (tmp_path / "refresh.sage").write_text(REFRESH, encoding=encoding, newline="\r\n")
    assert leakgauge("verify", "refresh.sage", "--notion", "sni", "--json").json["witness"] == {
        "probes": [
            {"name": "t", "value": "x0 + r0", "output": False},
            {"name": "y1", "value": "x1 + r0", "output": True},
        ],
        "input": "x",
        "shares": ["x0", "x1"],
        "allowed": 1,
    }
    text = leakgauge("verify", "refresh.sage", "--notion", "sni").out
    assert "is not SNI at order 2" in text and "y1 = x1 + r0" in text and "(x0, x1)" in text


def test_the_files_order_is_used_and_stated(leakgauge, tmp_path):
    (tmp_path / "refresh.sage").write_text("#order 1\n" + REFRESH)
    outcome = leakgauge("verify", "refresh.sage", "--notion", "sni")
    assert outcome.status == 0 and "3 shares is SNI at order 1" in outcome.out


@pytest.mark.parametrize(
    "circuit", ["inputs = a\noutputs = y\ny = a & a\n", "outputs = y; inputs = a; y = a & a"]
)
def test_circuit_file_is_told_where_to_refresh(leakgauge, tmp_path, circuit):
    (tmp_path / "square.txt").write_text(circuit)
    outcome = leakgauge("verify", "square.txt", "--json")
    assert (outcome.status, outcome.json["witness"]) == (1, {"wire": "a", "gates": ["y"]})
    assert "Refresh a where it enters y." in leakgauge("verify", "square.txt").out


def test_a_comment_does_not_make_a_gadget_a_circuit(leakgauge, tmp_path):
    (tmp_path / "own.txt").write_text(REFRESH + "# a refresh; inputs = x\n")
    assert leakgauge("verify", "own.txt", "--notion", "ni").status == 0


def test_a_gadget_that_is_too_large_gets_no_verdict(leakgauge, monkeypatch):
    monkeypatch.setattr(joint_search, "MAX_STEPS", 2_000)
    leakgauge("verify", "hpc2-and", "--notion", "pini", "--shares", "5").refused("undecided")


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("isw-and --notion pini", 1),
        ("isw-and --notion probing", 0),
        ("isw-and --notion probing --glitches", 1),
        ("hpc2-and --notion PINI --glitches", 0),
        ("own.txt --notion ni", 0),
        ("own.txt --notion ni --transitions", 1),
        ("isw-and --notion sni --transitions", 2),
    ],
)
def test_each_notion_and_effect_reaches_the_verdict(leakgauge, tmp_path, words, status):
    (tmp_path / "own.txt").write_text("#shares 2\n#in x\n#out y\nt = x0; y0 = t; t = x1; y1 = t")
    assert leakgauge("verify", *words.split()).status == status


def test_a_file_is_never_mistaken_for_the_built_in_of_its_name(leakgauge, tmp_path):
    (tmp_path / "refresh").write_text(REFRESH)
    leakgauge("verify", "refresh", "--notion", "sni").refused("./refresh")
    assert leakgauge("verify", "./refresh", "--notion", "sni").status == 1


def test_help_and_an_unknown_name_list_the_built_in_ones(leakgauge):
    names = [*GADGETS, *CIRCUITS]
    assert set(names) <= set(leakgauge("verify", "--help").out.split())
    leakgauge("verify", "multiply", "--notion", "ni").refused("multiply", *names)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("and", "--notion"),
        ("and --notion opini", "sni, pini"),
        ("and --notion ni --shares 1", "1 shares"),
        ("and --notion ni --shares 100000", "2 to 64"),
        ("neon-and --notion ni --shares 5", "4 or 8"),
        ("and --notion ni --iterations 2", "takes no --iterations"),
        ("refresh --notion ni --offsets one", "--offsets one"),
        ("refresh --notion ni --offsets 1,2 --iterations 3", "does not fit"),
        ("aes-sbox-32 --notion sni", "not for NI or SNI"),
        ("own.txt --notion ni --shares 4", "has 3 shares"),
        ("own.txt --notion ni --offsets 1", "takes no --iterations"),
        ("empty.txt --notion ni", "no #shares"),
        ("binary.txt --notion ni", "no #shares"),
        (". --notion ni", "cannot read"),
        pytest.param("x" * 300 + " --notion ni", "neither a file", id="long name"),
    ],
)
def test_bad_input_gets_one_line(leakgauge, tmp_path, rng, words, cause):
    (tmp_path / "own.txt").write_text(REFRESH)
    (tmp_path / "empty.txt").touch()
    (tmp_path / "binary.txt").write_bytes(rng.bytes(5000))
    leakgauge("verify", *words.split()).refused(cause)
