import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest

from leakgauge.ciphers import aes
from leakgauge.cli.output import with_command
from leakgauge.errors import Advice


def messages(outcome):
    warnings = outcome.json["warnings"]
    assert all(sorted(each) == ["code", "message"] for each in warnings)
    return {each["code"]: each["message"] for each in warnings}


def suggested(outcome):
    """The words of the command that the warning of outliers ends in, without the program."""
    message = messages(outcome)["outliers"]
    assert message in outcome.err
    program, *words = shlex.split(message.partition(" Run: ")[2])
    assert program == "leakgauge"
    return words


def test_the_suggested_command_finds_the_leak_that_outliers_hid(leakgauge, rng, undrawn):
    groups = rng.integers(0, 2, 8_000)
    samples = rng.normal(size=(8_000, 10))
    samples[groups == 1, 4] *= 1.2
    samples[[100, 101, 102, 103, 2_500, 6_000]] += 80
    np.save("it's a $set.npy", samples)
    np.save("g.npy", groups)
    flags = "--groups", "g.npy", "--traces=100:7000", "--checkpoint", "c.h5", "-o", "r", "--json"
    first = leakgauge("ttest", "it's a $set.npy", "--tests", "samples", *flags)
    assert not first.json["orders"][1]["leak"]
    second = leakgauge(*suggested(first))
    assert (second.json["leak_order"], sum(second.json["n_traces"])) == (2, 7_000 - 108 - 2)
    assert "outliers" not in messages(second)
    assert "2500,6000" in Path("r-2/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("words", [("ttest", "--tests", "samples"), ("bivariate",)])
def test_no_pass_can_be_read_without_its_caveats(leakgauge, rng, undrawn, words):
    samples = rng.integers(0, 40, (2_000, 8), np.uint8)
    samples[[700, 900]] += 200
    np.save("t.npy", samples)
    np.save("g.npy", rng.integers(0, 2, 2_000))
    first = leakgauge(*words, "t.npy", "--groups", "g.npy", "-o", "r", "--json", "--fail-on-leak")
    assert first.status == 1 and "fails on a pass with caveats: outliers" in first.err
    assert (first.json["verdict"], first.json["caveats"]) == ("not_detected", ["outliers"])
    page = Path("r/report.html").read_text(encoding="utf-8")
    assert 'class="verdict doubted"' in page and "but outliers may hide it</h1>" in page
    assert page.count("but outliers may hide it") > 2  # In the title, the heading and the text.
    with h5py.File(f"r/{words[0]}.h5") as file:
        assert file.attrs["caveats"] == "outliers"
    second = leakgauge(*suggested(first))
    assert (second.status, second.json["caveats"]) == (0, [])
    assert 'class="verdict not_detected"' in Path("r-2/report.html").read_text(encoding="utf-8")


def test_a_pass_under_a_wrong_key_has_a_caveat(leakgauge, rng):
    plaintext = rng.integers(0, 256, (400, 16), np.uint8)
    ciphertext = aes.encrypt(plaintext, np.zeros(16, np.uint8))
    np.savez("t.npz", traces=rng.normal(size=(400, 4)), plaintext=plaintext, ciphertext=ciphertext)
    for byte, caveats in (("00", []), ("01", ["key_mismatch"])):
        flags = "--groups", "sbox:0/bit:0", "--key", byte * 16, "--json"
        assert leakgauge("ttest", "t.npz", *flags).json["caveats"] == caveats


@pytest.mark.slow
def test_the_real_warm_up_traces_are_found_and_cut(leakgauge, shared_data):
    folder = shared_data / "biu_masked_and"
    flags = "--samples", "100:600", "--sum", 500, "--tests", "samples", "--json"
    first = leakgauge("ttest", folder / "traces", "--groups", folder / "groups.npy", *flags)
    assert first.json["leak_order"] is None
    assert "far from the rest: 0-2" in messages(first)["outliers"]
    second = leakgauge(*suggested(first))
    assert (second.json["leak_order"], messages(second)) == (2, {})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a --traces 3:-5 --skip 9", "a --skip 9 --traces 7:-5"),
        ("-onew/ -- -a", "--traces 7: -o new-2 -- -a"),
        ("a --output=new --checkpoint=c --force", "a --force --traces 7: -o new-2"),
    ],
)
def test_a_suggestion_changes_flags_however_they_were_written(leakgauge, before, after):
    notice = with_command(Advice("outliers", "Cut.", {"--traces": "7:"}), before.split())
    assert notice.message == f"Cut. Run: {after}"


def test_info_checks_only_when_asked_and_needs_no_groups(leakgauge, rng):
    samples = rng.normal(size=(900, 30))
    samples[444] += 30
    np.save("t.npy", samples)
    np.save("g.npy", np.arange(900) >= 450)
    assert messages(leakgauge("info", "t.npy", "--json")) == {}
    checked = leakgauge("info", "t.npy", "--check", "--json")
    assert list(messages(checked)) == ["outliers"]
    assert messages(leakgauge(*suggested(checked))).keys() == {"traces_skipped"}
    grouped = leakgauge("info", "t.npy", "--check", "--groups", "g.npy")
    assert (grouped.status, "health: outliers, not_interleaved" in grouped.out) == (0, True)


@pytest.mark.parametrize("text", ["x", "5:5", "7:3", "-1", "3:", "1,,2", "0:10"])
def test_a_mistaken_skip_is_refused(leakgauge, text):
    np.save("t.npy", np.eye(10))
    leakgauge("info", "t.npy", f"--skip={text}").refused("--skip")


def test_skipped_ranges_may_overlap_and_count_from_the_input(leakgauge):
    np.save("t.npy", np.eye(20))
    flags = "--traces", "5:", "--skip", "3:8,6:10", "--skip", "19", "--json"
    assert leakgauge("info", "t.npy", *flags).json["n_traces"] == 9


@pytest.mark.slow
def test_the_jitter_demo_is_misaligned_until_it_is_aligned(leakgauge):
    for name in ("demo", "jitter"):
        assert leakgauge("capture", name, "--set", "campaign.traces=3000", "-o", name).status == 0
    assert leakgauge("align", "jitter", "--max-shift", 96, "-o", "aligned.h5").status == 0
    for name, health in [("demo", "no"), ("jitter", "misaligned\n"), ("aligned.h5", "no")]:
        assert f"health: {health}" in leakgauge("info", name, "--check").out
