import shutil

import numpy as np
import pytest

from leakgauge.acquisition import capture
from leakgauge.acquisition.virtual.signal import FIRST_LEAK, LEAKS
from leakgauge.analysis import ttest
from leakgauge.errors import InputError
from leakgauge.evaluation import load_config
from leakgauge.traces import open_traces
from leakgauge.traces.views.history import add_record

SMALL = ["campaign.traces=300", "campaign.repeats=4"]


def captured(folder, *settings):
    capture(load_config("noise-efficient", settings), folder)
    return folder


def averaged(warnings):
    return [each["message"] for each in warnings if each["code"] == "averaged"]


def says(warnings, traces, measurements):
    (message,) = averaged(warnings)
    counts = f"{traces:,} traces took {measurements:,} measurements"
    return counts in message and "no security level" in message and "more like" not in message


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return captured(tmp_path_factory.mktemp("averaged") / "set", *SMALL)


@pytest.mark.parametrize(
    ("noise", "traces", "repeats"),
    [(1.5, 7_000, 16), pytest.param(3, 20_000, 50, marks=pytest.mark.slow)],
)
def test_averaging_finds_order_4_where_as_many_plain_measurements_show_nothing(
    noise, traces, repeats, tmp_path
):
    def taken(name, traces, repeats):
        counts = f"campaign.traces={traces}", f"campaign.repeats={repeats}"
        return captured(tmp_path / name, f"virtual.noise={noise}", *counts)

    plain, means = taken("plain", traces * repeats, 1), taken("means", traces, repeats)
    # The bench leaks 128 bits, which gives a test 128 chances. The first window has one bit.
    for window in (slice(FIRST_LEAK, FIRST_LEAK + 1), *[slice(None)] * (noise == 3)):
        first, second = (ttest(open_traces(each, samples=window)) for each in (plain, means))
        assert sum(first.n_traces) == traces * repeats
        assert first.orders[3].max_abs_t < first.threshold
        # At the lower noise, the verdict just sees the leak that the literature's t misses.
        assert first.leak_order in ({None, 4} if noise < 3 else {None})
        assert (second.leak_order, sum(second.n_traces)) == (4, traces)
        assert averaged(first.to_json()["warnings"]) == []
        assert says(second.to_json()["warnings"], traces, traces * repeats)
    whole = ttest(means, tests=["samples"])
    assert np.median(np.abs(whole.t[3, LEAKS])) > whole.threshold


def test_the_packaged_config_repeats_its_masks_for_a_million_measurements():
    config = load_config("noise-efficient")
    assert (config.virtual.shares, config.virtual.noise) == (4, 3)
    campaign = config.campaign
    assert (campaign.traces, campaign.repeats, campaign.record_masks) == (20_000, 50, True)


def test_each_test_counts_the_measurements_of_the_traces_that_it_used(small, leakgauge):
    assert says(leakgauge("ttest", small, "--json").json["warnings"], 300, 1200)
    assert says(leakgauge("ttest", small, "--traces", ":250", "--json").json["warnings"], 250, 1000)
    pairs = leakgauge("bivariate", small, "--samples", "40:44", "--json")
    assert says(pairs.json["warnings"], 300, 1200)
    assert "no security level" in leakgauge("ttest", small).err


@pytest.mark.usefixtures("undrawn")
def test_copies_say_it_too_alone_joined_or_against_each_other(small, leakgauge):
    assert leakgauge("convert", small, "--traces", ":200", "-o", "a.h5").status == 0
    assert leakgauge("convert", small, "--traces", "200:", "-o", "c.h5").status == 0
    aligning = "--traces", "200:", "--method", "static", "--max-shift", 2, "-o", "b.h5", "--json"
    kept = leakgauge("align", small, *aligning).json["n_traces"]
    for words, count in ((["a.h5"], 200), (["b.h5"], kept), (["a.h5", "c.h5"], 300)):
        assert says(leakgauge("ttest", *words, "--json").json["warnings"], count, 4 * count)
    apart = leakgauge("ttest", "a.h5", "--against", "b.h5", "--json")
    assert "no security level" in averaged(apart.json["warnings"])[0]


def test_an_evaluation_says_it_in_its_report(leakgauge, unplotted, tmp_path):
    settings = [word for each in SMALL for word in ("--set", each)]
    found = leakgauge("evaluate", "noise-efficient", *settings, "-o", "out", "--json").json
    assert says(found["warnings"], 300, 1200)
    assert "took 1,200 measurements" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.parametrize("place", ["a-first", "z-last"])
def test_plain_traces_beside_averaged_ones_are_refused(place, small, tmp_path):
    captured(tmp_path / "plain", "campaign.traces=100", "campaign.repeats=1")
    shutil.copytree(small, tmp_path / place)
    with pytest.raises(InputError, match=r"campaign\.repeats"):
        open_traces(sorted(tmp_path.iterdir()))


@pytest.mark.parametrize("repeats", [1, 0, -3, "50", None, 2.5, True, [2]])
def test_a_record_without_a_count_of_repeats_gives_no_warning(repeats):
    traces = open_traces(np.eye(4))
    add_record(traces, {"step": "average", "repeats": repeats})
    assert traces.warnings == ()
