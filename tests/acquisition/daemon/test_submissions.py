import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomli_w
from pydantic import Field

from leakgauge.acquisition.config import CampaignConfig
from leakgauge.errors import InputError
from leakgauge.evaluation import load_config, submissions
from leakgauge.evaluation.config.loading import all_keys, packaged_configs
from leakgauge.evaluation.config.schema import Config
from leakgauge.evaluation.submissions import SUBMITTABLE, OperatorsBench
from leakgauge.firmware.registry import NAMES

# Nothing here connects to this bench: only its config is used.
REAL = {"scope": {"address": "192.0.2.7", "offset": 0.1}, "target": {"address": "192.0.2.8:7010"}}
KEYS = {key: field for key, field in all_keys() if key.count(".") == 1}
LISTED = {f"{section}.{key}" for section, keys in SUBMITTABLE.items() for key in keys}
CIPHER = """
from leakgauge.ciphers import aes

class Own:
    name, input_bytes, key_bytes = "aes-128", 16, 16
    encrypt = staticmethod(aes.encrypt)

    def intermediates(self, plaintexts, keys):
        return {"whitened": plaintexts ^ keys}
"""
needs_links = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


def marked(kind):
    return [
        key for key, field in KEYS.items() if (field.json_schema_extra or {}).get("names") == kind
    ]


def planned(text, **base):
    bench = OperatorsBench(Config(**base))
    return bench.plan(json.loads(json.dumps(bench.admit(text))))


def test_a_submission_overrides_the_operators_defaults_and_keeps_the_bench():
    plan = planned("scope.channel = 3\n[ttest]\norders = [2, 1]\nalpha = 1e-3", **REAL)
    scope = plan.config.scope
    assert (scope.address, scope.offset, scope.channel) == ("192.0.2.7", 0.1, 3)
    assert (plan.test.tested_orders, plan.test.alpha, plan.config.virtual) == ((1, 2), 1e-3, None)


def test_the_operators_own_file_may_be_submitted():
    bench = OperatorsBench(load_config("demo"))
    assert bench.admit(packaged_configs()["demo"]) == bench.admit("")


def test_a_campaign_keeps_its_settings_and_follows_the_bench_to_a_new_address():
    settings = OperatorsBench(Config(**REAL)).admit("")
    assert "192.0.2" not in json.dumps(settings)
    moved = REAL | {"scope": {"address": "192.0.2.9", "offset": 0.5}, "ttest": {"alpha": 0.1}}
    plan = OperatorsBench(Config(**moved)).plan(settings)
    scope = plan.config.scope
    assert (scope.address, scope.offset, plan.test.alpha) == ("192.0.2.9", 0.1, 1e-5)


def test_a_campaign_never_changes_between_a_real_and_a_modelled_bench():
    real, modelled = OperatorsBench(Config(**REAL)), OperatorsBench(Config(virtual={}))
    for before, after in [(real, modelled), (modelled, real)]:
        with pytest.raises(InputError, match="real"):
            after.plan(before.admit(""))
    with pytest.raises(InputError, match="bench is a real one"):
        real.admit("[virtual]")


def test_every_listed_key_exists_and_none_names_a_path_or_an_instrument():
    assert set(KEYS) >= LISTED
    assert not LISTED & {*marked("path"), "scope.address", "scope.driver", "target.driver"}
    assert not [key for key in LISTED if key.startswith("target.")]


def test_every_other_key_is_refused_from_a_submission_and_from_a_state_file():
    bench = OperatorsBench(Config(virtual={}))
    for key in set(KEYS) - LISTED:
        section, name = key.split(".")
        table = {section: {name: "other"}}
        with pytest.raises(InputError, match=f"cannot (set {key}: |have '{section}')"):
            bench.admit(tomli_w.dumps(table))
        with pytest.raises(InputError, match=f"cannot (set {key}: |have '{section}')"):
            bench.plan(table)


def test_no_key_that_names_code_can_have_it_imported(tmp_path, monkeypatch):
    (tmp_path / "submitted_module.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    assert {"scope.driver", "target.driver", "campaign.cipher"} <= set(marked("code"))
    for key in marked("code"):
        for value in ("submitted_module:A", f"{tmp_path}/submitted_module.py:A", "a.py", ["a:A"]):
            with pytest.raises(InputError, match="cannot name code"):
                planned(f"{key} = {json.dumps(value)}", virtual={})


def test_the_marks_hold_even_for_a_key_that_is_listed_by_mistake(monkeypatch):
    class Campaign(CampaignConfig):
        helper: str = Field(default="plain", json_schema_extra={"names": "code"})
        table: str = Field(default="", json_schema_extra={"names": "path"})

    class Wider(Config):
        campaign: Campaign = Campaign()

    monkeypatch.setitem(submissions.SUBMITTABLE, "campaign", {"helper", "table"})
    bench = OperatorsBench(Wider(campaign={"helper": "lab:Helper"}, virtual={}))
    assert "lab:Helper" not in json.dumps(bench.admit(""))
    assert bench.plan(bench.admit("")).config.campaign.helper == "lab:Helper"
    assert (
        bench.plan(bench.admit("campaign.helper = 'aes-128'")).config.campaign.helper == "aes-128"
    )
    with pytest.raises(InputError, match="cannot name code"):
        bench.admit("campaign.helper = 'lab:Other'")
    for path in ("/elsewhere/a", "../a", "a"):
        with pytest.raises(InputError, match="cannot name a path"):
            bench.admit(f"campaign.table = '{path}'")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[campaign", "not valid TOML"),
        pytest.param("a = " + "[" * 5000, "nested past the limit", id="nested"),
        ("traces = 5", "Put each key under"),
        ("campaign = 5", "Put each key under"),
        ("'scope.address' = {}", "Put each key under"),
        ("campaign.trace = 5", "Did you mean campaign.traces"),
        ("[campaign]\ntraces = 0", "line 2: campaign.traces cannot be 0"),
        ("campaign.seed = 2020-01-01", "campaign.seed cannot be"),
        ("ttest.alpha = nan", "ttest.alpha cannot be"),
        ("profile.input.traces = '../other'", "cannot set profile.input"),
    ],
)
def test_a_mistake_is_refused_at_once_with_its_place(text, words):
    with pytest.raises(InputError, match=words):
        planned(text, **REAL)


SERIAL = {"scope": REAL["scope"], "target": {"driver": "simpleserial", "port": "COM9"}}
MODELLED = {"virtual": {}}


@pytest.mark.parametrize(
    ("bench", "text", "words"),
    [
        (MODELLED, "[campaign]\nalpha = 0.1", "Did you mean ttest.alpha?"),
        (MODELLED, "[campaign]\nshares = 2", "Did you mean virtual.shares?"),
        (MODELLED, "[scope]\ntrace = 2", "Did you mean campaign.traces?"),
        (MODELLED, "ttest.seed = 2", "Did you mean campaign.seed or virtual.seed?"),
        (MODELLED, "target.firmware = 'a'", "Did you mean virtual.firmware?"),
        (MODELLED, "traces = 5", "Did you mean campaign.traces?"),
        (MODELLED, "[campain]", "Did you mean [campaign]?"),
        (REAL, "campaign.noise = 2", "there is no such key. Remove it."),
        (REAL, "ttest = {threshold = 4.5, tests = 'sums'}", "ttest.threshold, or ttest.tests"),
        (REAL, "campaign.key = '00'", "campaign.key has 1 bytes"),
        (REAL, "ttest.exclude = ['0:9', '9:']", "no sample"),
        (REAL, "ttest = {tests = 'pairs', orders = '1'}", "need order 2"),
        (SERIAL, "campaign.first_round_only = true", "leave campaign.first_round_only out"),
        (SERIAL, "campaign.record_masks = true", "leave campaign.record_masks out"),
        (MODELLED, f"campaign.key = '{'00' * 10}'", "campaign.key has 10 bytes"),
        (MODELLED, "ttest.exclude = '0:200'", "no sample"),
        (MODELLED, "ttest.sum = 201", "ttest.sum 201"),
        (MODELLED, "virtual.firmware = 'other'", "no firmware 'other'"),
        (MODELLED, "virtual = {firmware = 'FIRMWARE', profile = 'other'}", "no profile 'other'"),
        (MODELLED, "virtual = {firmware = 'FIRMWARE', leakage = 'other'}", "model 'other'"),
        (MODELLED, "virtual = {firmware = 'FIRMWARE', shares = 3}", "virtual.shares"),
        (MODELLED, "virtual.firmware = 'FIRMWARE'\ncampaign.record_masks = true", "its masks"),
    ],
)
def test_what_can_be_told_without_the_bench_is_refused_with_the_right_key(bench, text, words):
    with pytest.raises(InputError, match=re.escape(words)):
        planned(text.replace("FIRMWARE", NAMES[0]), **bench)


def test_what_only_just_fits_is_admitted():
    assert planned("ttest = {exclude = '0:199', sum = 200}", **MODELLED).test.sum == "200"
    assert planned(f"campaign.key = '{'00' * 10}'", **REAL).config.campaign.key == "00" * 10
    assert planned(f"virtual.firmware = '{NAMES[0]}'", **MODELLED).config.virtual.firmware


def test_nobody_is_sent_to_the_operator_for_a_section_that_the_daemon_does_not_run():
    bench, sent = OperatorsBench(Config(virtual={})), set()
    for key in set(KEYS) - LISTED:
        with pytest.raises(InputError) as refusal:
            bench.admit(f"{key} = 'other'")
        if "operator" in str(refusal.value):
            sent.add(key.partition(".")[0])
    assert sent == {"campaign", "scope", "target", "virtual", "record"}


def test_a_submission_that_is_sent_again_makes_no_second_campaign_even_after_a_restart(start):
    def send(**changes):
        body = {"config": "campaign.traces = 1_000_000_000", "request_id": "1"} | changes
        return user.post("api/campaigns", json=body).raise_for_status().json()["name"]

    with start() as user, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: send(), range(4))) == {"campaign-1"}
        assert send(name="a") == send(name="a") == "a"
    with start() as user:
        assert send() == "campaign-1"
        others = send(request_id="2"), send(note="b"), send(request_id=""), send(request_id="")
        assert len(set(others)) == 4 and len(user.states()) == 6


@pytest.mark.slow
def test_the_operator_may_name_a_class_that_a_submission_may_not(start, tmp_path):
    (tmp_path / "lab.py").write_text(CIPHER)
    own, other = (f"{tmp_path / 'lab.py'}:{name}" for name in ("Own", "Other"))
    with start({"virtual": {}, "campaign": {"cipher": own}}) as user:
        reply = user.post("api/campaigns", json={"config": f"campaign.cipher = '{other}'"})
        assert reply.status_code == 400 and "cannot name code" in reply.json()["error"]
        user.submit("a", 500)
        assert user.rest("a")["state"] == "done"
        assert "whitened" in user.stored("a").columns


def test_a_name_cannot_lead_anywhere_else(user, data):
    user.submit("Taken", 500)
    names = ["..", ".", "../a", "a/b", "a\\b", str(data / "a"), "C:a", ".a", "a.", "a\n", "a\0"]
    for name in [*names, "nul", "COM1.txt", "a" * 65, "é", "taken"]:
        assert user.post("api/campaigns", json={"name": name}).status_code == 400, name
    assert user.get("api/campaigns/%2e%2e").status_code == 404
    assert [path.name for path in (data / "campaigns").iterdir()] == ["Taken"]


@needs_links
def test_a_link_cannot_lead_out_of_the_data_folder(user, data, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (data / "campaigns/link").symlink_to(outside)
    assert user.post("api/campaigns", json={"name": "link"}).status_code == 400
    user.begin_endless("first")
    user.submit("second", 500)
    (data / "campaigns/second/traces").symlink_to(outside)
    user.act("first", "cancel")
    assert "leads out of the data folder" in user.rest("second")["error"]
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize(
    ("kind", "kept"), [("random", False), ("semi-fixed", False), ("fixed-vs-fixed", True)]
)
def test_the_operators_fixed_plaintext_rules_out_no_kind(kind, kept):
    bench = OperatorsBench(Config(virtual={}, campaign={"fixed_plaintext": "11" * 16}))
    campaign = bench.plan(bench.admit(f"campaign.kind = '{kind}'")).config.campaign
    assert (campaign.kind, campaign.fixed_plaintext == "11" * 16) == (kind, kept)


def test_a_bench_whose_traces_need_aligning_gets_no_live_verdict_on_raw_ones():
    with pytest.raises(InputError, match=r"sets \[\[process\]\], which the daemon's live test"):
        OperatorsBench(load_config("jitter"))
