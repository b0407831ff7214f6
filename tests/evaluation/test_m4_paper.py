import pytest

from leakgauge.acquisition import capture
from leakgauge.analysis import ttest
from leakgauge.errors import InputError
from leakgauge.evaluation import load_config
from leakgauge.evaluation.report import FILES

SMALL = (
    *("cipher=fantomas", "verified_shares=[2]", "reduced_shares=[4]", "random_bits=[]"),
    *("traces=2000", "profile_traces=20000"),
)


@pytest.mark.slow
def test_the_packaged_config_walks_the_three_steps_and_can_be_repeated(
    leakgauge, undrawn, tmp_path
):
    settings = [word for each in SMALL for word in ("--set", f"high_order.{each}")]
    ran = leakgauge("evaluate", "m4-paper", *settings, "-o", "out", "--json", "--fail-on-leak")
    assert (ran.status, ran.json["high_order"]["security_order"]) == (1, 15)
    folder = tmp_path / "out"
    assert "Grégoire" not in (folder / "report.html").read_text("utf-8")
    written = {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")}
    assert written <= set(FILES)
    same = load_config("m4-paper", [f"high_order.{each}" for each in SMALL])
    assert load_config(folder / "repeat.toml") == same


@pytest.mark.parametrize("setting", ["ttest.alpha=0.01", "virtual.shares=2", "input.traces=a.h5"])
def test_a_section_that_would_be_ignored_is_refused(setting, leakgauge):
    leakgauge("evaluate", "m4-paper", "--set", setting).refused("would ignore")


def test_two_averaged_sets_are_counted_together_unless_their_repeats_differ(tmp_path):
    for name, repeats in {"a": 4, "b": 4, "c": 1}.items():
        settings = "traces=120", f"repeats={repeats}", f"seed={ord(name)}"
        config = load_config("noise-efficient", [f"campaign.{each}" for each in settings])
        capture(config, tmp_path / name)

    def said(*names, against=None):
        found = ttest([tmp_path / each for each in names], against=against and tmp_path / against)
        return {each.code: each.message for each in found.warnings}

    assert "240 traces took 960 measurements" in said("a", against="b")["averaged"]
    for names, against in ((["a"], "c"), (["c"], "a"), (["a", "c"], None)):
        with pytest.raises(InputError, match=r"campaign\.repeats"):
            said(*names, against=against)
