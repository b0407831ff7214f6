import json
import shutil
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.evaluation import evaluate, load_config, workflow
from leakgauge.traces import convert, open_traces

CODE = "unfinished_campaign"
COUNTS = "1,500 of the 2,000"


def config(traces=2000):
    return CaptureConfig(
        campaign={"traces": traces, "batch": 500, "seed": 5},
        virtual={"shares": 1},
        store={"seal_seconds": 0},
    )


def until(count):
    return lambda progress: progress.stored < count


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captured")
    capture(config(), folder / "whole")
    capture(config(), folder / "cut", watch=until(1500))
    capture(config(), folder / "profile", profiling_traces=2000, watch=until(1500))
    return folder


@pytest.fixture(autouse=True)
def campaigns(captured, tmp_path, monkeypatch):
    shutil.copytree(captured, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def said(source, **options):
    return " ".join(
        each.message for each in open_traces(source, **options).warnings if each.code == CODE
    )


@pytest.mark.parametrize("names", [["{}"], ["{}/*.h5"], ["{}/000000.h5"], ["{}/00000[12].h5"]])
def test_only_a_campaign_that_was_cut_is_unfinished_however_it_is_named(names):
    assert "of the 2,000" in said([name.format("cut") for name in names])
    assert not said([name.format("whole") for name in names])


def test_the_message_gives_both_counts_and_both_ways_out():
    assert all(words in said("cut") for words in (COUNTS, "capture --resume", "--traces A:B"))


@pytest.mark.parametrize("source", ["whole", "whole/*.h5"])
@pytest.mark.parametrize("number", [0, 1, 3])
def test_any_missing_store_leaves_a_campaign_unfinished(source, number):
    Path(f"whole/{number:06d}.h5").unlink()
    assert COUNTS in said(source)


def test_a_finished_campaign_does_not_make_up_for_another():
    assert COUNTS in said(["cut", "whole"])
    assert COUNTS in said(["cut/*.h5", "whole/*.h5"])


def test_renamed_stores_are_counted_too():
    for path in [*Path("cut").glob("*.h5"), *Path("whole").glob("*.h5")]:
        path.rename(path.with_name(f"part-{path.name}"))
    assert (COUNTS in said("cut"), said("whole")) == (True, "")


def test_a_resumed_or_extended_campaign_is_finished_at_its_new_end():
    capture(config(), "cut", resume=True)
    assert not said("cut")
    capture(config(3000), "cut", resume=True, watch=until(2500))
    assert "2,500 of the 3,000" in said("cut")
    capture(config(3000), "cut", resume=True)
    assert not said("cut")


@pytest.mark.parametrize(
    ("options", "is_chosen"),
    [
        ({"traces": slice(0, 1500)}, True),
        ({"traces": slice(700)}, True),
        ({"traces": slice(0, 1501)}, False),
        ({"traces": slice(46, None)}, False),
        ({"traces": slice(-1)}, False),
        ({"skip": "1400:1500", "samples": slice(50), "sum": 2}, False),
    ],
)
def test_only_a_range_that_ends_within_the_traces_is_a_choice(options, is_chosen):
    convert("cut", "copy.h5")
    for number, source in enumerate(("cut", "copy.h5")):
        opened = open_traces(source, **options)
        convert(opened, f"{number}.h5")
        assert (not said(opened), not said(f"{number}.h5")) == (is_chosen, is_chosen)


def test_choosing_a_range_leaves_the_whole_set_its_notice():
    opened = open_traces("cut")
    assert (said(opened, traces=slice(9)), COUNTS in said(opened)) == ("", True)


@pytest.mark.usefixtures("undrawn")
@pytest.mark.slow
def test_an_aligned_store_and_its_copy_remember(leakgauge):
    for name in ("cut", "whole"):
        assert leakgauge("align", name, "-o", f"{name}.h5").status == 0
        convert(f"{name}.h5", f"{name}-copy.h5")
    assert (COUNTS in said("cut.h5"), said("cut-copy.h5")) == (True, said("cut.h5"))
    assert not said("whole.h5") + said("whole-copy.h5")


@pytest.mark.parametrize(
    ("source", "options", "is_unfinished"),
    [
        ("cut", {}, True),
        ("cut/*.h5", {"skip": "1400:1500", "samples": slice(50)}, True),
        ("cut", {"traces": slice(700)}, False),
        ("whole", {"skip": "1900:2000"}, False),
        ("whole/000000.h5", {}, False),
    ],
)
def test_a_copy_that_recorded_only_its_counts_is_judged_by_them(source, options, is_unfinished):
    convert(open_traces(source, **options), "copy.h5")
    with h5py.File("copy.h5", "r+") as file:
        provenance = json.loads(file.attrs["provenance"])
        del provenance["processing"][-1]["unfinished"]
        file.attrs["provenance"] = np.bytes_(json.dumps(provenance))
    assert (COUNTS in said("copy.h5"), bool(said("copy.h5"))) == (is_unfinished, is_unfinished)


def codes_of(found):
    return [each["code"] for each in found["warnings"]]


@pytest.mark.parametrize(
    "command",
    [
        "snr --variable sbox:0 --model bit:0",
        "regress --variable sbox:0",
        *(
            pytest.param(command, marks=pytest.mark.slow)
            for command in (
                "bound --variable sbox:0 --model bit:0 --shares 4",
                "bound --variable sbox:0 --model weight --shares 4 --method exact",
                "certify --variable sbox:0 --model bit:0",
                "cpa",
            )
        ),
    ],
)
def test_each_analysis_says_so_in_its_result_and_its_report(command, leakgauge, undrawn):
    words = [*command.split(), "profile", "--samples", "40:48", "--json"]
    assert codes_of(leakgauge(*words, "-o", "out").json).count(CODE) == 1
    assert COUNTS in Path("out/report.html").read_text(encoding="utf-8")
    assert CODE not in codes_of(leakgauge(*words, "--traces", "0:1500").json)


@pytest.mark.parametrize(("first", "second"), [("cut", "whole"), ("whole", "cut")])
def test_either_side_of_against_says_so(first, second, leakgauge):
    words = "ttest", first, "--against", second, "--orders", "1", "--samples", "40:48", "--json"
    assert CODE in codes_of(leakgauge(*words).json)
    assert CODE not in codes_of(leakgauge(*words, "--traces", "0:1000").json)


@pytest.mark.slow
def test_an_evaluation_says_that_its_profile_is_unfinished(leakgauge, undrawn):
    given = "--set", "input.traces=whole", "--set", "profile.input.traces=profile"
    given += "--set", "input.samples=40:48", "--set", "profile.input.samples=40:48"
    found = leakgauge("evaluate", "demo", *given, "-o", "out", "--json").json
    assert [CODE in codes_of(found[name]) for name in ("ttest", "snr", "bound")] == [0, 1, 1]
    assert COUNTS in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_evaluation_says_that_its_own_captures_ended_early(monkeypatch, undrawn):
    monkeypatch.setattr(workflow, "capture", partial(capture, watch=until(2000)))
    first_sbox = "scope.seconds_per_division=2e-9", "scope.trigger_delay=-46e-9"
    found = evaluate(load_config("demo", first_sbox), "out")
    for result in (found.ttest, found.snr, found.bound):
        assert CODE in [each.code for each in result.warnings]
