"""What holds for every analysis in the registry. A new one is checked here with no change."""

import inspect
import json
import pickle
from dataclasses import MISSING
from pathlib import Path

import h5py
import numpy as np
import pytest
import tomli_w

from leakgauge import analysis
from leakgauge.analysis.declaration import analysis_named
from leakgauge.analysis.figures import as_png
from leakgauge.analysis.registry import ANALYSES, result_name
from leakgauge.analysis.runner import running
from leakgauge.analysis.runner.tally import PassState
from leakgauge.runtime.settings import options_of
from leakgauge.traces import batching, open_traces

every_analysis = pytest.mark.parametrize("name", ANALYSES)
# These have quick tests of their own figures, reports and merges elsewhere.
COVERED = {"ttest", "bivariate", "snr", "regress", "certify", "cpa", "attack"}
every_analysis_at_length = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in COVERED)) for name in ANALYSES]
)
KEY = "00" * 16
TEMPLATES = "attacks/templates-format-1.h5"
# For the options that have no default.
REQUIRED = {"variable": "plaintext:0", "templates": str(Path(__file__).parents[1] / TEMPLATES)}
# Fewer classes or bytes, to be quick.
QUICKER = {"certify": {"model": "bit:0"}, "cpa": {"variable": "sbox:0-1"}}


@pytest.fixture
def keywords(name):
    options = options_of(analysis_named(name).settings).items()
    required = {key: REQUIRED[key] for key, option in options if option.default is MISSING}
    return required | QUICKER.get(name, {})


@pytest.fixture
def analysed(name, keywords, campaign):
    return lambda: getattr(analysis, name)(open_traces(campaign.folder, key=KEY), **keywords)


def as_json(result):
    return json.loads(json.dumps(result.to_json(), allow_nan=False))


@every_analysis
def test_any_split_into_batches_gives_the_same_result(analysed, monkeypatch, assert_alike):
    expected = as_json(analysed())
    monkeypatch.setattr(batching, "MOST_ROWS", 137)
    assert_alike(as_json(analysed()), expected)


@every_analysis_at_length
def test_the_merged_parts_of_a_cluster_give_the_same_result(
    analysed, address, monkeypatch, assert_alike
):
    expected, merge, merged = as_json(analysed()), PassState.merge, []
    monkeypatch.setattr(PassState, "merge", lambda *both: merged.append(merge(*both)))
    with running(scheduler=address):
        assert_alike(as_json(analysed()), expected)
    assert len(merged) > 1


@every_analysis
def test_an_interrupted_pass_goes_on_from_its_checkpoint(
    analysed, small_batches, interrupt, tmp_path, assert_alike
):
    expected = as_json(analysed())
    interrupt(2)
    with pytest.raises(KeyboardInterrupt), running(checkpoint=tmp_path / "pass.h5"):
        analysed()
    assert (tmp_path / "pass.h5").is_file()
    with running(checkpoint=tmp_path / "pass.h5"):
        assert_alike(as_json(analysed()), expected)


@every_analysis_at_length
def test_a_result_is_drawn_saved_and_pickled(analysed, tmp_path):
    result = analysed()
    assert as_png(result.plot()).startswith(b"\x89PNG")
    result.save(tmp_path / "result.h5")
    with h5py.File(tmp_path / "result.h5") as file:
        for key, array in result.arrays().items():
            np.testing.assert_array_equal(file[key], array)
    copy = pickle.loads(pickle.dumps(result))
    assert (as_json(copy), str(copy)) == (as_json(result), str(result))


@every_analysis
def test_the_command_prints_the_json_of_the_function(name, keywords, analysed, leakgauge):
    flags = [word for key, value in keywords.items() for word in (f"--{key}", value)]
    printed = leakgauge(name, "campaign", "--key", KEY, *flags, "--json").json
    expected = as_json(analysed())
    assert [each["code"] for each in expected.pop("warnings")] == [
        each["code"] for each in printed["warnings"]
    ]
    assert {key: printed[key] for key in expected} == expected


@every_analysis_at_length
def test_a_config_runs_it_and_the_report_shows_it(name, keywords, analysed, leakgauge, undrawn):
    # A config certifies only the sample with the highest |t|.
    samples = {"samples": "3:4"} if name == "certify" else {}
    config = {"input": {"traces": "campaign", "key": KEY} | samples, name: keywords}
    Path("mine.toml").write_text(tomli_w.dumps(config))
    printed = leakgauge("evaluate", "mine.toml", "-o", "out", "--json").json
    key, traces = result_name(name), open_traces("campaign", key=KEY)
    traces = open_traces(traces, samples=slice(3, 4)) if samples else traces
    assert printed[key] == as_json(getattr(analysis, name)(traces, **keywords))
    assert printed["ttest"]["leak_order"]
    assert Path(f"out/{key}.h5").is_file() and list(Path("out/figures").glob(f"{key}*.png"))
    assert Path("out/report.html").read_text().count("<img") == len(
        list(Path("out/figures").glob("*.png"))
    )
    assert leakgauge("evaluate", "out/repeat.toml", "--json").json[key] == printed[key]


@every_analysis
def test_each_option_is_a_flag_and_a_keyword(name, leakgauge):
    text, arguments = leakgauge(name, "--help").out, inspect.signature(getattr(analysis, name))
    for option in options_of(analysis_named(name).settings):
        assert f"--{option.replace('_', '-')} " in text and option in arguments.parameters
