"""The report of a campaign that has ended."""

import json
import multiprocessing
import os
import time
from functools import partial
from pathlib import Path

import pytest

from leakgauge.acquisition.daemon import live, reports
from leakgauge.errors import InputError
from leakgauge.evaluation import evaluate
from leakgauge.evaluation.config.schema import Config

KEY = "5ec2e75ec2e75ec2e75ec2e75ec2e700"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data [1]"  # No pattern.


def write_page(job, _):
    folder = job.args[1]
    folder.mkdir()
    (folder / "report.html").write_text(folder.name)


def test_the_next_campaign_does_not_wait_for_a_report_and_a_restart_makes_it(start):
    with start() as user:
        user.submit("a", 500)
        user.submit("random", 500, "campaign.kind = 'random'")
        assert user.rest("random")["report"] is None
        assert user.status("a")["report"]["state"] == "pending"
        assert user.get("api/campaigns/a/report").status_code == 404
    with start(reports=write_page) as user:
        assert user.report("a")["state"] == "ready"


@pytest.mark.slow
def test_a_report_that_fails_costs_no_campaign_and_no_other_report(user, monkeypatch):
    def fail_once(*_):
        monkeypatch.setattr(reports, "in_own_process", write_page)
        raise InputError("the disk is full.")

    monkeypatch.setattr(reports, "in_own_process", fail_once)
    user.submit("a", 500)
    assert user.report("a") == {"state": "failed", "path": None, "error": "the disk is full."}
    user.submit("b", 500)
    assert user.report("b")["state"] == "ready" and user.states() == {"a": "done", "b": "done"}


@pytest.mark.slow
def test_a_campaign_that_goes_on_shows_no_report_of_fewer_traces(user, monkeypatch):
    monkeypatch.setattr(reports, "in_own_process", write_page)
    user.submit("a", 12_000, stop_on_leak=True)
    earlier = Path(user.report("a")["path"])
    assert user.status("a")["n_traces"] < 12_000
    user.begin_endless("b")
    user.act("a", "resume")
    assert user.status("a")["report"] is None
    assert user.get("api/campaigns/a/report").status_code == 404
    user.act("b", "cancel")
    user.report("a")
    assert user.get("api/campaigns/a/report").text == "report-12000" and earlier.exists()


def test_a_leak_at_a_look_keeps_the_report_from_passing(start, monkeypatch, undrawn):
    def leak_at_first(self, samples, groups):
        add(self, samples + 50.0 * groups[:, None] * (self.n_traces < 1000), groups)

    add = live.LiveTest.add
    monkeypatch.setattr(live.LiveTest, "add", leak_at_first)
    with start(reports=lambda job, _: job()) as user:
        user.submit("a", 1500, "ttest = {orders = '1', tests = ['samples']}")
        page = Path(user.report("a")["path"])
        found = json.loads(page.with_name("results.json").read_text())
        assert found["verdict"] == user.status("a")["verdict"] == "inconclusive"
    assert [each["reason"] for each in found["ttest"]["orders"]] == ["early_leak"]
    assert "<h1>Inconclusive" in page.read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_job_that_crashes_or_is_given_up_leaves_no_process():
    assert "memory" in reports.in_own_process(partial(os._exit, 9), lambda: False)
    assert "ValueError" in reports.in_own_process(partial(int, "a"), lambda: False)
    assert reports.in_own_process(partial(time.sleep, 999), lambda: True)
    assert multiprocessing.active_children() == []


@pytest.mark.slow
def test_the_report_is_that_of_evaluate_and_holds_no_key(start, tmp_path):
    config = {"virtual": {"shares": 2}, "record": {"device": "Board 2"}, "profile": {}}
    with start(config, reports=reports.in_own_process) as user:
        user.submit("a", 3000, f"campaign.key = '{KEY}'\nttest.orders = '1-2'")
        folder = Path(user.report("a")["path"]).parent
        status, page = user.status("a"), user.get("api/campaigns/a/report").text
    given = Config(input={"traces": status["path"]}, ttest={"orders": "1-2"})
    expected = evaluate(given, tmp_path / "by hand").to_json()
    found = json.loads((folder / "results.json").read_text())
    assert found == json.loads(json.dumps(expected))
    assert found["ttest"]["tests"] == ["samples", "sums", "trimmed", "pairs"]
    assert (found["verdict"], found["ttest"]["leak_order"]) == (status["verdict"], 2)
    assert "Board 2" in page
    assert not [each for each in folder.glob("*.*") if KEY.encode() in each.read_bytes()]
