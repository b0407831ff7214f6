import subprocess
import sys

import pytest
from pydantic import ValidationError

from leakgauge.acquisition import CaptureConfig, config


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("campaign", "trace", 10),
        ("campaign", "traces", 0),
        ("campaign", "traces", 2**63),
        ("campaign", "seed", -1),
        ("campaign", "key", "012"),
        ("campaign", "fixed_plaintext", "zz" * 16),
        ("scope", "offset", float("nan")),
        ("scope", "timeout", float("inf")),
        ("scope", "trigger_source", "C2;TRMD AUTO"),
        ("virtual", "shares", 33),
        ("virtual", "noise", -0.1),
        ("campaign", "kind", "fixed"),
        ("campaign", "repeats", 0),
        ("virtual", "reboot", -0.1),
        ("virtual", "missed_trigger", 1.5),
    ],
)
def test_a_bad_value_is_refused_at_its_key(section, key, value):
    with pytest.raises(ValidationError) as caught:
        CaptureConfig(**{section: {key: value}})
    assert [error["loc"] for error in caught.value.errors()] == [(section, key)]


@pytest.mark.parametrize("section", ["scope", "target"])
def test_a_real_address_beside_the_virtual_bench_is_refused(section):
    with pytest.raises(ValidationError, match=f"{section}.address names a real one"):
        CaptureConfig(virtual={}, **{section: {"address": "127.0.0.1"}})


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"scope": {"driver": "picoscope"}, "virtual": {}}, "scope.driver is 'picoscope'"),
        ({"target": {"driver": "simpleserial"}, "virtual": {}}, "target.driver is 'simpleserial'"),
        ({"campaign": {"second_plaintext": "00" * 16}}, "no use for campaign.second_plaintext"),
        ({"campaign": {"kind": "random", "fixed_plaintext": "00"}}, "no use for campaign.fixed"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(sections, message):
    with pytest.raises(ValidationError, match=message):
        CaptureConfig(**sections)


def test_the_cipher_is_marked_as_naming_code():
    assert config.CampaignConfig.model_fields["cipher"].json_schema_extra == {"names": "code"}


def test_every_key_is_described_and_so_reaches_the_reference():
    for section in CaptureConfig.model_fields:
        for key, field in getattr(config, f"{section.title()}Config").model_fields.items():
            assert field.description, key


def test_importing_the_config_loads_no_heavy_library(tmp_path):
    heavy = {"pyvisa", "numba", "scipy"}
    code = f"import sys, leakgauge.acquisition.config; print({heavy} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.strip() == "set()"
