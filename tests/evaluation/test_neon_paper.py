import re

import pytest

from leakgauge.analysis import bound
from leakgauge.evaluation import evaluate, load_config


def test_the_real_benchs_twin_differs_only_in_addresses_and_counts(leakgauge):
    addresses = ["scope.address=127.0.0.1", "target.address=127.0.0.1:1"]
    modelled, real = load_config("neon-paper"), load_config("neon-paper-bench", addresses)
    different = {
        (section, key)
        for section, keys in modelled.model_dump(exclude={"virtual", "process"}).items()
        for key, value in (keys or {}).items()
        if real.model_dump()[section][key] != value
    }
    assert different == {
        ("scope", "address"),
        ("target", "address"),
        ("campaign", "traces"),
        ("profile", "traces"),
    }
    assert (real.process, real.virtual, real.input) == (modelled.process, None, None)
    leakgauge("evaluate", "neon-paper-bench").refused("scope.address", "target.address")


@pytest.mark.usefixtures("undrawn")
@pytest.mark.slow
def test_with_two_shares_it_runs_every_step_and_can_be_repeated(tmp_path):
    fewer = ["virtual.shares=2", "campaign.traces=3000"]
    config = load_config("neon-paper", [*fewer, "profile.traces=2000"])
    findings = evaluate(config, tmp_path)
    strongest = max(findings.ttest.orders, key=lambda outcome: outcome.max_abs_t)
    assert findings.ttest.leak_order == 2
    assert findings.certification.sample == findings.pearson.sample == strongest.sample
    assert [record["step"] for record in findings.to_json()["processing"]] == ["elastic"]
    assert (findings.bound.shares, findings.bound.needs.target_bits) == (8, 64)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    headings = set(re.findall(r"<h2>(.*)</h", page))
    assert {"Processing", "Leakage certification", "Measurement complexity"} <= headings
    assert "before and after alignment" in page
    assert load_config(tmp_path / "repeat.toml") == config


@pytest.mark.slow
def test_in_full_it_finds_order_four_and_rejects_the_gaussian_kurtosis(leakgauge):
    result = leakgauge("evaluate", "neon-paper", "--json").json
    assert result["ttest"]["leak_order"] == 4
    assert result["certification"]["rejected_moments"] == [4]
    assert all(moment > 4 for moment in result["pearson"]["rejected_moments"])
    cases = {case["name"]: case["security_order"] for case in result["bound"]["cases"]}
    assert (result["bound"]["shares"], cases) == (8, {"measured": 7, "halved": 3})
    assert result["snr"]["snr"] == pytest.approx(1, rel=0.3)
    planted = bound(1.0, shares=8, method="exact").log2_traces
    assert result["bound"]["cases"][0]["exact"] == pytest.approx(planted, abs=1)
