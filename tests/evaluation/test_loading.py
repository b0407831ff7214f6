import numpy as np
import pytest

from leakgauge.evaluation import load_config
from leakgauge.evaluation.loading import packaged_configs


@pytest.mark.parametrize("name", packaged_configs())
def test_a_printed_config_loads_as_the_packaged_one(name, leakgauge, tmp_path):
    (tmp_path / "mine.toml").write_text(leakgauge("configs", name).out)
    assert load_config(tmp_path / "mine.toml") == load_config(name)
    assert name in leakgauge("configs").out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows_loads(encoding, tmp_path):
    (tmp_path / "a.toml").write_bytes("# 5 µs\r\n[virtual]\r\nshares = 3\r\n".encode(encoding))
    assert load_config(tmp_path / "a.toml").virtual.shares == 3


def test_overrides_take_the_type_of_their_key():
    digits = "12" * 16
    overrides = ["campaign.traces=1e6", f"campaign.key={digits}", "ttest.orders=2", "scope.bits=16"]
    config = load_config("demo", [*overrides, "input.traces=['a', 'b']", "input.columns.x=7"])
    assert (config.campaign.traces, config.campaign.key, config.scope.bits) == (10**6, digits, 16)
    assert (config.ttest.orders, config.input.traces) == ("2", ["a", "b"])
    assert config.input.columns == {"x": "7"}


def test_paths_count_from_the_config_and_a_column_stays_a_name(tmp_path):
    np.savez(tmp_path / "part1.npz", traces=np.eye(4), label=[0, 1, 1, 0])
    (tmp_path / "a.toml").write_text("[input]\ntraces = 'part*.npz'\ngroups = 'label'\n")
    traces = load_config(tmp_path / "a.toml").input.open_groups()
    assert traces.column("group").tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("text", "override", "expected"),
    [
        ("[virtual]\nshare = 2", None, ["a.toml, line 2", "'virtual.share'", "virtual.shares?"]),
        ("[virtaul]", None, ["a.toml, line 1", "Did you mean virtual?"]),
        ("shares = 2", None, ["'shares' is not a config key", "virtual.shares"]),
        ("[virtual]", "ttest.order=2", ["--set ttest.order", "ttest.orders?"]),
        ("[virtual]", "nothing.here=2", ["--set nothing.here", "Choose from"]),
        ("[virtual]", "virtual.shares", ["section.key=value"]),
        ("[virtual]", "virtual.shares=many", ["virtual.shares cannot be 'many'"]),
        ("[virtual]\n\nnoise = -1", None, ["line 3", "virtual.noise cannot be -1"]),
        ("[virtual]", "ttest.orders=7", ["between 1 and 6"]),
        ("[virtual]", "profile.model=hw", ["not a model"]),
        ("[virtual]", "bound.security_order=4", ["4 shares cannot have security order 4"]),
        ("[virtual]", "scope.address=127.0.0.1", ["[virtual]", "scope.address"]),
        ("virtual = 3", None, ["[virtual]"]),
        ("[virtual", None, ["a.toml is not valid TOML"]),
        ('[input]\ntraces = "C:\\data"', None, ["line 2", "single quotes"]),
        ("[input]", None, ["input.traces is empty"]),
        ("", None, ["scope.address", "target.address"]),
    ],
)
def test_a_bad_config_is_refused_with_its_place(text, override, expected, leakgauge, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    leakgauge("evaluate", "a.toml", *(["--set", override] if override else [])).refused(*expected)
    assert [path.name for path in tmp_path.iterdir()] == ["a.toml"]
