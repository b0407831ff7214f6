"""The names of the last release still work. New ones are welcome.

Only public names are used here, so that no change of the internals has to touch this folder.
"""

import inspect
import json
import re
import subprocess
import sys
import time
import tomllib
from functools import reduce
from importlib import import_module
from pathlib import Path

import httpx
import pytest
import tomli_w

from leakgauge import acquisition, analysis, errors, evaluation, masking, traces
from leakgauge.analysis import certification
from leakgauge.evaluation import first_order


def held(name):
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


PYTHON, FLAGS, TABLES = held("python.toml"), held("flags.toml"), held("config.toml")["tables"]


def broken_calls(released, function):
    """Yield each way in which a call with the released parameters would now go differently."""
    old = inspect.signature(eval(f"lambda {released.strip()[1:-1]}: 0".replace("\n", ""), {}))
    new = inspect.signature(function).parameters
    for place, was in enumerate(old.parameters.values()):
        now = new.get(was.name)
        if now is None:
            yield f"{was.name} is lost"
        elif was.kind != was.KEYWORD_ONLY and (now.kind, list(new).index(now.name)) != (
            was.kind,
            place,
        ):
            yield f"{was.name} has moved"
        elif was.default is ...:
            yield from [f"{was.name} has no default"] * (now.default is now.empty)
        elif was.default is not was.empty and now.default != was.default:
            yield f"{was.name} was {was.default!r}, and is {now.default!r}"
    for now in new.values():
        is_needed = now.default is now.empty and now.kind not in (
            now.VAR_POSITIONAL,
            now.VAR_KEYWORD,
        )
        if is_needed and now.name not in old.parameters:
            yield f"{now.name} is new, and has no default"


@pytest.mark.parametrize("name", PYTHON)
def test_a_public_module_keeps_its_names_and_their_parameters(name):
    module = import_module(name)
    assert {each.partition(".")[0] for each in PYTHON[name]} - set(module.__all__) == set()
    broken = []
    for each, parameters in PYTHON[name].items():
        found = reduce(getattr, each.split("."), module)
        broken += [f"{each}: {how}" for how in parameters and broken_calls(parameters, found)]
    assert broken == []


def lost(value, names):
    """Return those of the dotted names that `value` lacks. A number takes an item."""

    def step(value, name):
        return value[int(name)] if name.isdecimal() else getattr(value, name)

    missing = []
    for name in names.split():
        try:
            reduce(step, name.split("."), value)
        except AttributeError:
            missing.append(name)
    return missing


SAVED = "warnings plot to_json save"
RESULTS = {
    traces.TraceSet: (
        lambda: traces.open_traces("masked.h5"),
        """n_traces n_samples dtype columns warnings read column
        scale.sample_interval scale.gain scale.offset scale.volts""",
    ),
    traces.Batch: (lambda: traces.open_traces("masked.h5").read(), "samples columns indices"),
    analysis.TTest: (analysis.TTest, "update merge result"),
    analysis.TTestResult: (
        lambda: analysis.ttest("masked.h5"),
        f"""{SAVED} t orders threshold verdict leak_order n_traces means excluded caveats curve
        plot_curve""",
    ),
    analysis.OrderResult: (
        lambda: analysis.ttest("masked.h5", orders=[1], tests=["samples"]).orders[0],
        "order threshold max_abs_t sample width leak verdict reason detectable_effect",
    ),
    analysis.Plan: (lambda: analysis.plan(100, effect=0.1), "effect n_traces orders"),
    analysis.Chi2Result: (
        lambda: analysis.chi2("masked.h5"),
        f"""{SAVED} verdict leak sample n_crossing threshold caveats log10_p statistic degrees
        histograms""",
    ),
    analysis.BivariateResult: (
        lambda: analysis.bivariate("masked.h5"),
        f"{SAVED} leak samples max_abs_t threshold t pairs verdict n_traces caveats",
    ),
    analysis.HealthResult: (lambda: analysis.check_health("masked.h5"), "faults warnings"),
    analysis.CpaResult: (
        lambda: analysis.cpa("profile.h5", "sbox:0", experiments=2),
        f"""{SAVED} key ranks confirmed recovered threshold n_traces guesses significant scores
        correlations counts rank_history plot_ranks experiments.counts experiments.ranks
        experiments.guessing_entropy experiments.success_rate experiments.key_success_rate
        experiments.plot""",
    ),
    analysis.RegressionResult: (
        lambda: analysis.regress("profile.h5", "sbox:0"),
        f"""{SAVED} snr bit_snr sample coefficients curve all_coefficients standard_errors intercept
        noise_variance threshold significant constant_bits collinear_bits n_traces variable""",
    ),
    analysis.SnrResult: (
        lambda: analysis.snr("profile.h5", "sbox:0"),
        f"{SAVED} snr sample curve threshold significant hi",
    ),
    analysis.BoundResult: (
        lambda: analysis.bound(0.01, shares=4, method="power", target_bits=30),
        "warnings plot to_json log2_traces snr hi shares security_order snr_source needs.each",
    ),
    analysis.Overview: (
        lambda: analysis.overview(traces.open_traces("masked.h5")),
        "plot means spreads spectrum counts",
    ),
    certification.CertifyResult: (
        lambda: certification.certify("profile.h5", "sbox:0", "bit:0"),
        f"{SAVED} rejected_moments moments.2.p log_p",
    ),
    certification.InformationResult: (
        lambda: certification.information("profile.h5", "sbox:0", "bit:0"),
        f"{SAVED} pi pi_interval hi sample convergence",
    ),
    evaluation.Findings: (
        lambda: evaluation.evaluate(evaluation.load_config("files", ["input.traces=masked.h5"])),
        "ttest snr bound verdict caveats folder modelled warnings",
    ),
    evaluation.Emulation: (
        lambda: evaluation.emulate("example-flawed", count=2_000, leakage="weight", bivariate=True),
        "verdict leak_order culprits.0.entry.source ttest.t bivariate.t traces.n_traces",
    ),
    evaluation.BuildResult: (
        lambda: evaluation.build("bitsliced-present", "built", shares=2),
        "elf instructions modelled_cycles random_bytes code_bytes stack_bytes",
    ),
    evaluation.SBoxBuild: (
        lambda: evaluation.build_sbox([x**3 % 16 ^ x // 2 for x in range(16)], "built"),
        """elf instructions modelled_cycles random_bytes code_bytes stack_bytes method seed profile
        shares board compiler cycle_model random_cycles table notation input_bits output_bits
        multiplications quadratics refreshes sboxes spec cycle_split""",
    ),
    evaluation.Comparison: (
        lambda: evaluation.compare(["bitsliced-present"], shares=[2]),
        "rows.0.modelled_cycles warnings plot save",
    ),
    first_order.LayerVerdict: (
        lambda: first_order.verify_layer("sp-aes"),
        "secure probing_secure intermediates flawed",
    ),
    errors.Notice: (
        lambda: traces.open_traces("masked.h5", sum=5).warnings[0],
        "code message",
    ),
}


@pytest.mark.parametrize("kind", RESULTS, ids=lambda kind: kind.__name__)
def test_a_result_keeps_the_attributes_that_the_manual_shows(
    kind, inputs, tmp_path, monkeypatch, undrawn
):
    for name in ("masked.h5", "profile.h5"):
        (tmp_path / name).write_bytes((inputs / name).read_bytes())
    monkeypatch.chdir(tmp_path)
    make, names = RESULTS[kind]
    result = make()
    assert isinstance(result, kind)
    assert lost(result, names) == []


def test_a_verifiers_verdict_keeps_its_attributes():
    assert lost(masking.verify(masking.isw_and(2), "sni"), "secure witness") == []
    circuit = masking.parse_circuit("and", "inputs = a b; outputs = y; y = a & b")
    assert lost(masking.verify_circuit(circuit), "secure refreshes") == []


def test_a_capture_hands_over_what_the_manual_shows(tmp_path):
    config = acquisition.CaptureConfig(campaign={"traces": 100}, virtual={"shares": 2})
    trials, steps = [], []
    result = acquisition.capture(config, tmp_path / "a", on_trial=trials.append, watch=steps.append)
    keys = (
        "n_traces complete retries retries_by_cause retries_by_group seed folder modelled warnings"
    )
    assert lost(result, keys) == []
    assert lost(trials[0], "samples scale limits needed_bytes free_bytes warnings plot") == []
    assert lost(steps[0], "batch scale stored wanted retries warnings modelled") == []
    assert lost(acquisition.Ability, "FIRST_ROUND KEY_EACH MASKS_GIVEN MASKS_OFF MODELLED") == []


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags_and_their_defaults(command, leakgauge):
    shown = set()
    for entry in re.split(r"\n  (?=-)", leakgauge(command, "--help").out)[1:]:
        flags = re.findall(r"(?:^|, | / )(--?[a-z][\w-]*)", re.split(r"\s\s", entry)[0])
        default = re.search(r"\[default:([^;\]]*)", "".join(entry.split()))
        shown |= {*flags, *(f"{flag}={default[1]}" for flag in flags if default)}
    assert set(FLAGS[command].split()) - shown == set()


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table["section"])
def test_a_config_keeps_its_keys_and_their_defaults(table, tmp_path):
    def loaded(**keys):
        keys = table.get("with", {}) | keys
        content = [keys] if table["section"] == "process" else keys
        for name in reversed(table["section"].split(".")):
            content = {name: content}
        (tmp_path / "a.toml").write_text(tomli_w.dumps(content), encoding="utf-8")
        return evaluation.load_config(tmp_path / "a.toml").model_dump()

    plain, defaults, others = loaded(), table.get("defaults", {}), table.get("others", {})
    assert [key for key, value in defaults.items() if loaded(**{key: value}) != plain] == []
    assert [key for key, value in others.items() if loaded(**{key: value}) == plain] == []


def test_the_packaged_configs_stay(leakgauge):
    released = """chipwhisperer demo files jitter lecroy m4-chipwhisperer m4-paper neon-demo
        neon-paper-bench neon-paper noise-efficient picoscope"""
    assert set(released.split()) - set(leakgauge("configs", "--json").json["configs"]) == set()


@pytest.fixture
def daemon(tmp_path):
    start = [sys.executable, "-c", "from leakgauge.cli import main; main()"]
    words = ["daemon", "--data", tmp_path, "--port=0", "--json"]
    with subprocess.Popen([*start, *words], stdout=subprocess.PIPE, text=True) as process:
        try:
            shown = json.loads(
                "".join(iter(lambda: process.stdout.readline() or "}\n", "}\n")) + "}"
            )
            assert {"url", "token_file", "modelled", "warnings"} <= set(shown)
            token = (tmp_path / "token").read_text(encoding="utf-8").strip()
            headers = {"Authorization": f"Bearer {token}"}
            options = {"headers": headers, "trust_env": False, "timeout": 120}
            with httpx.Client(base_url=shown["url"], **options) as client:
                yield client
        finally:
            process.kill()


def test_the_daemon_keeps_its_routes_and_their_keys(daemon):
    def missing(found, keys):
        return set(keys.split()) - set(found)

    config = "campaign.traces = 1_000_000_000\nttest = { orders = '1-2', alpha = 1e-3 }"
    body = {"name": "a", "config": config, "note": "board 2", "stop_on_leak": False}
    assert daemon.get("/").status_code == 200
    assert daemon.post("/api/campaigns", json=body).status_code == 201
    assert not missing(daemon.get("/api/campaigns").json(), "campaigns modelled warnings")

    deadline = time.monotonic() + 180
    while not ((found := daemon.get("/api/campaigns/a").json())["live"] or {}).get("points"):
        assert time.monotonic() < deadline and not found["error"], found
        time.sleep(0.1)
    keys = """name note stop_on_leak submitted state error warnings waiting n_traces wanted retries
        rate catching_up verdict leak_order modelled folder live trace"""
    live = found["live"]
    assert not missing(found, keys)
    assert not missing(live, "n_traces orders alpha looks verdict leak_order sentences points")
    assert not missing(live["points"][0], "n_traces threshold look max_abs_t samples")
    assert not missing(found["trace"], "index n_samples unit low high step")

    for action in ("pause", "cancel"):
        assert daemon.post(f"/api/campaigns/a/{action}").json()["name"] == "a"
    refusals = [
        daemon.post("/api/campaigns", json={"config": "no.such = 1"}),
        daemon.get("/api/campaigns/b"),
        daemon.post("/api/campaigns/a/resume"),
    ]
    assert [reply.status_code for reply in refusals] == [400, 404, 409]
    assert not any(missing(reply.json(), "error") for reply in refusals)
