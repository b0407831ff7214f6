"""The limits of inputs, and of the memory that a process may have."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from leakgauge.evaluation.config.loading import parsed
from leakgauge.runtime import limits, memory

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")

V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
V2 = "memory.max", "memory.current", "inactive_file"


def in_a_shell(line, folder=None):
    """`$0` is Python."""
    words = ["sh", "-c", line, sys.executable]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=120)


@on_linux
@pytest.mark.parametrize(
    ("own", "limited", "names", "limit", "left"),
    [
        ("0::/", "", V2, 9_000, 4_000),
        ("0::/job/step", "job", V2, 9_000, 4_000),
        ("0::/", "", V2, "max", None),
        ("5:cpu,cpuacct:/\n4:memory:/docker/unseen\n0::/", "memory", V1, 9_000, 4_000),
        ("4:memory:/job", "memory/job", V1, 2**63 - 4096, None),
    ],
)
def test_a_cgroup_leaves_its_limit_less_what_is_no_cache(
    own, limited, names, limit, left, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    (tmp_path / "own").write_text(own)
    (group := tmp_path / limited).mkdir(parents=True, exist_ok=True)
    (group / names[0]).write_text(f"{limit}\n")
    (group / names[1]).write_text("8000\n")
    (group / "memory.stat").write_text(f"anon 5000\n{names[2]} 3000\n")
    found = memory.available_memory()
    assert found == left if left else 10**6 < found < 2**60


@on_linux
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_a_ulimit_counts(flag):
    code = "from leakgauge.runtime.memory import available_memory as left; print(left())"
    assert 100e6 < int(in_a_shell(f'ulimit {flag} 200000; "$0" -c "{code}"').stdout) < 204_800_000


@on_linux
@pytest.mark.slow
def test_pairs_that_do_not_fit_under_a_ulimit_are_refused(tmp_path, rng):
    samples = rng.integers(0, 99, (400, 12_000), np.int8)
    np.savez(tmp_path / "a.npz", traces=samples, group=np.arange(400) % 2)
    run = in_a_shell('ulimit -v 3900000; "$0" -m leakgauge.cli bivariate a.npz', tmp_path)
    assert (run.returncode, "12,000" in run.stderr) == (2, True)


@on_linux
def test_a_full_standard_output_gives_one_line(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 4)))
    run = in_a_shell('"$0" -m leakgauge.cli info a.npy --json >/dev/full', tmp_path)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize(
    ("words", "limit"),
    [("compare rp-aes --shares 2-100000", "64"), ("ttest a.npy --orders 1-1000000000000", "and 6")],
)
def test_a_range_past_its_limit_names_the_limit(words, limit, leakgauge):
    leakgauge(*words.split()).refused(limit)


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * 100_000, "a = " + "{b = " * 100_000, "a." * 100_000 + "b = 1"],
    ids=["arrays", "tables", "dotted keys"],
)
def test_toml_that_is_nested_too_deeply_names_the_limit(text, leakgauge, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    leakgauge("evaluate", tmp_path / "a.toml").refused(str(limits.TOML_DEPTH))


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_brackets_and_dots_in_strings_and_comments_are_no_nesting(quote):
    odd = "[." * 99
    found = parsed(f"a = {quote}{odd}{quote} # {odd}\nb = {[0.5] * 99}", "a.toml")
    assert found == {"a": odd, "b": [0.5] * 99}


def test_the_manual_gives_each_limit():
    page = (Path(__file__).parents[1] / "docs/reference/limits.md").read_text(encoding="utf-8")
    given = [int(cell.replace(",", "")) for cell in re.findall(r"\| ([\d,]+) \w", page)]
    assert given == [value for name, value in vars(limits).items() if name.isupper()]
