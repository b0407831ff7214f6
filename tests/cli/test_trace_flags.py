from dataclasses import fields
from inspect import signature

import pytest

from leakgauge.evaluation.config.schema import FilesConfig
from leakgauge.evaluation.inputs import SummedReadSettings
from leakgauge.traces import open_traces


def test_flags_and_config_keys_offer_every_option_of_open_traces():
    options = set(signature(open_traces).parameters) - {"source", "groups"}
    assert {each.name for each in fields(SummedReadSettings)} ^ options == {"range", "traces"}
    assert set(FilesConfig.model_fields) - {"range"} == options


@pytest.mark.parametrize("source", ["--snr", "--word-snr"])
@pytest.mark.parametrize("unused", ["--model value", "--sum 4", "--traces :9", "--skip 3"])
def test_a_bound_from_a_given_snr_refuses_what_it_would_ignore(source, unused, leakgauge):
    outcome = leakgauge("bound", source, 0.004, "--shares", 8, *unused.split())
    assert outcome.status == 2
    assert "would be ignored" in outcome.err
