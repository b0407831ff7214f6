import json
import re

import numpy as np
import pytest

from leakgauge.evaluation import evaluate, load_config, report
from leakgauge.traces import open_traces

# These few samples hold the first S-box. The bound takes most of its time over the others.
NARROW = ["scope.seconds_per_division=2e-9", "scope.trigger_delay=-46e-9"]
SHORT = ["campaign.traces=2000", "profile.traces=1000", "profile.attack=false", *NARROW]


def settings(*pairs):
    return [f"--set={pair}" for pair in pairs]


@pytest.mark.parametrize(
    ("window", "count"),
    [
        ([*NARROW, "profile.traces=20000", "campaign.traces=20000"], 20_000),
        pytest.param([], 200_000, marks=pytest.mark.slow),
    ],
    ids=["one S-box", "whole"],
)
def test_the_demo_leaks_at_order_four_alone_and_reports_it(
    window, count, leakgauge, tmp_path, undrawn
):
    result = leakgauge("evaluate", "demo", *settings(*window), "--json").json
    assert [each["leak"] for each in result["ttest"]["orders"]] == [False, False, False, True]
    assert result["bound"]["snr"] == pytest.approx(0.25 / 0.5**2, rel=0.1)

    folder = tmp_path / "evaluation-001"
    assert json.loads((folder / "results.json").read_text())["ttest"] == result["ttest"]
    assert len(open_traces(folder / "traces")) == count
    written = [path for path in folder.rglob("*.*") if "traces" not in path.parent.name]
    assert all(path.stat().st_size for path in written)
    assert {path.relative_to(folder).as_posix() for path in written} <= set(report.FILES)
    assert {"repeat.toml", "ttest.h5", "snr.h5", "ttest.pdf"} <= {path.name for path in written}
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert re.findall(r"<h[12]>(.*)</h", page) == [
        "Leakage found at order 4",
        "Findings",
        "The verdict's tests",
        "Strongest evidence",
        "Mean trace",
        "t at each order",
        "Max |t| against traces",
        "What these traces would have shown",
        "Signal-to-noise ratio",
        "Certification of the profile",
        "Measurement complexity",
        "Bound and attack",
        "Assumptions",
        "For the record",
        "How to repeat this run",
    ]
    assert "not measured on hardware" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


@pytest.mark.usefixtures("unplotted")
def test_two_shares_leak_first_at_order_two_with_the_planted_snr(leakgauge):
    sizes = "campaign.traces=4000", "profile.traces=20000", "profile.attack=false"
    words = settings("virtual.shares=2", "virtual.noise=1", *sizes, *NARROW)
    outcome = leakgauge("evaluate", "demo", *words, "--json", "--fail-on-leak")
    assert (outcome.status, outcome.json["ttest"]["leak_order"]) == (1, 2)
    assert outcome.json["snr"]["snr"] == pytest.approx(0.25, rel=0.1)
    # Each trial is shown, the tested set's too.
    assert re.findall(r"Picture: .*?([a-z-]*traces).notes-trial.png", outcome.err) == [
        "profile-traces",
        "traces",
    ]


@pytest.mark.usefixtures("unplotted")
def test_the_saved_config_repeats_a_run_whose_seed_was_drawn(tmp_path):
    (tmp_path / "a.toml").write_text("[virtual]\n[profile]\n")
    first = evaluate(load_config(tmp_path / "a.toml", SHORT), tmp_path / "one")
    second = evaluate(tmp_path / "one" / "repeat.toml", tmp_path / "two")
    np.testing.assert_array_equal(first.ttest.t, second.ttest.t)
    assert first.snr.snr == second.snr.snr


@pytest.mark.usefixtures("unplotted")
def test_an_earlier_evaluation_stays_unless_forced_and_is_then_not_mixed_in(leakgauge, tmp_path):
    words = "evaluate", "demo", "-o", "out", *settings(*SHORT)
    leakgauge(*words, "--set=store.seal_seconds=0")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.h5")}
    leakgauge(*words).refused("exists", "--force")
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.h5")}
    again = leakgauge(*words, "--set=campaign.traces=500", "--force", "--json").json
    assert sum(again["ttest"]["n_traces"]) == 500


@pytest.mark.usefixtures("unplotted")
def test_a_capture_without_its_report_is_offered_as_input_and_never_replaced_while_read(leakgauge):
    words = "evaluate", "demo", "-o", "out", *settings(*SHORT)
    leakgauge("capture", *words[1:3], "out/traces", *words[4:])
    leakgauge(*words).refused("exists", "input.traces", "traces --resume", "--force")
    leakgauge(*words, "--force", "--set=profile.input.traces=out/traces").refused("is an input")
    result = leakgauge(*words, "--set=input.traces=out/traces", "--json").json
    assert sum(result["ttest"]["n_traces"]) == 2000


@pytest.mark.usefixtures("unplotted")
def test_ctrl_c_in_the_report_leaves_the_traces_and_no_part_of_it(leakgauge, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(report, "_page", interrupt)
    assert leakgauge("evaluate", "demo", "-o", "out", *settings(*SHORT)).status == 130
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "profile-traces",
        "traces",
    ]


@pytest.mark.usefixtures("unplotted")
def test_noise_that_hides_the_profile_gives_a_report_without_a_bound(tmp_path):
    findings = evaluate(load_config("demo", [*SHORT, "virtual.noise=100"]), tmp_path)
    assert findings.to_json()["bound"]["log2_traces"] is None
    assert "No bound" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_failing_bench_has_status_three(leakgauge):
    words = settings("virtual.missed_trigger=1", "scope.timeout=0.2")
    outcome = leakgauge("capture", "demo", *words, "-o", "out")
    assert (outcome.status, outcome.out) == (3, "")


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_real_traces_give_the_whole_report_from_one_command(leakgauge, shared_data, tmp_path):
    folder = shared_data / "ets_dpav2_sub"
    words = settings(
        f"input.traces={folder / 'dpa_v2_sub.ets'}",
        f"input.groups={folder / 'groups.npy'}",
        "profile.variable=last-round:8",
        "profile.model=weight",
    )
    result = leakgauge("evaluate", "files", *words, "-o", "out", "--json").json
    assert (result["ttest"]["leak_order"], result["snr"]["sample"]) == (1, 48)
    assert result["bound"]["power"]["log2_traces"]["ideal"] == pytest.approx(
        -7 * np.log2(result["snr"]["hi"])
    )
    assert result["attack"]["log2_rank"]["high"] < 100 and not result["bracket"]["beaten"]
    assert (tmp_path / "out" / "report.html").read_text(encoding="utf-8").count("<img") == 9
