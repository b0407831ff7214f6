"""What is passed on tells neither the key, nor a plaintext that was worked out from it."""

import json
from pathlib import Path

import numpy as np
import pytest

from leakgauge.traces import write_store

pytestmark = pytest.mark.usefixtures("unplotted")

KEY = "5ec2e75ec2e75ec2e75ec2e75ec2e700"
PLAINTEXT = bytes(each ^ 0x52 for each in bytes.fromhex(KEY)).hex()


def files_that_tell():
    files = {each.name: each.read_bytes() for each in Path("out").glob("*.*")}
    assert {"report.html", "results.json", "record.json"} < files.keys()
    return [
        name for name, text in files.items() if KEY.encode() in text or PLAINTEXT.encode() in text
    ]


@pytest.mark.parametrize("more", [[], ["--set", f"campaign.fixed_plaintext={PLAINTEXT}"]])
def test_of_an_evaluation_only_the_config_to_repeat_it_has_the_key(leakgauge, more):
    config = f"campaign = {{traces = 300, key = '{KEY}'}}\nttest.orders = '1'\n[virtual]"
    Path("a.toml").write_text(config)
    found = leakgauge("evaluate", "a.toml", *more, "-o", "out", "--json").json
    assert ("blind_bytes" in [each["code"] for each in found["warnings"]]) == (not more)
    assert files_that_tell() == ["repeat.toml"]


@pytest.mark.parametrize("flag", [["--key", KEY], [f"--key={KEY}"]])
def test_a_commands_report_has_no_key_from_a_flag_or_a_released_store(leakgauge, rng, flag):
    warning = {"code": "blind_bytes", "message": f"Test also with another, such as {PLAINTEXT}."}
    with write_store(Path("old.h5"), provenance={"warnings": [warning]}) as append:
        append(rng.normal(size=(300, 4)), {"group": np.arange(300) % 2})
    assert leakgauge("ttest", "old.h5", *flag, "--orders", "1", "-o", "out").status == 0
    warnings = json.loads(Path("out/results.json").read_text())["warnings"]
    assert "blind_bytes" in [each["code"] for each in warnings] and files_that_tell() == []
