"""A statistic that a user writes gives the same on every route, or is refused."""

import importlib
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

from leakgauge.analysis import CustomStatistic, custom_statistic, running
from leakgauge.analysis.custom_statistic import CheckedStatistic
from leakgauge.analysis.runner.cluster import PassJob
from leakgauge.errors import InputError
from leakgauge.traces import open_traces

HELPERS = "def power(x):\n    return x**2\n"
MINE = """
import helpers
from leakgauge.analysis import CustomStatistic

LIMIT = 3


class Mine(CustomStatistic):
    def __init__(self, factor=1):
        self.factor = factor

    def summarize(self, batch):
        assert "a" in {"a", "b", "c"}
        kept = helpers.power(batch.samples) * (batch.samples > LIMIT)
        return {"sums": self.factor * kept.sum(axis=0)}
"""


class Peaks(CustomStatistic):
    columns = ("group",)

    def summarize(self, batch):
        ones = batch.samples[batch.columns["group"] == 1]
        peaks = ones.max(axis=0, initial=-np.inf)
        return {"count": len(ones), "cubes": (ones**3).sum(axis=0), "peaks": peaks}

    def merge(self, earlier, later):
        return super().merge(earlier, later) | {"peaks": np.fmax(earlier["peaks"], later["peaks"])}


def assert_peaks(found, folder):
    batch = open_traces(folder).read()
    ones = batch.samples[batch.columns["group"] == 1].astype(np.int64)
    expected = {"count": len(ones), "cubes": (ones**3).sum(axis=0), "peaks": ones.max(axis=0)}
    np.testing.assert_equal(found, expected)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Import the user's two files anew, with one text in them replaced."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new=""):
        for name, text in (("helpers", HELPERS), ("mine", MINE)):
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("mine").Mine()

    yield load
    del sys.modules["helpers"], sys.modules["mine"]


def test_it_gives_numpys_numbers_here_and_on_a_cluster(campaign, small_batches, address):
    assert_peaks(Peaks().run(campaign.folder), campaign.folder)
    with running(scheduler=address):
        assert_peaks(Peaks().run(campaign.folder), campaign.folder)


def test_its_checkpoint_goes_on_with_a_grown_set(campaign, tmp_path, rows_read, monkeypatch):
    monkeypatch.setattr(custom_statistic, "TRACES_AT_A_TIME", 128)
    with running(checkpoint=tmp_path / "pass.h5"):
        Peaks().run(campaign.folder)
    campaign.grow()
    rows_read.clear()
    with running(checkpoint=tmp_path / "pass.h5"):
        found = Peaks().run(campaign.folder)
    assert sum(rows_read) < 700
    assert_peaks(found, campaign.folder)


@pytest.mark.parametrize("n_traces", [2, 3, 200])
def test_two_sets_are_the_groups(n_traces):
    samples = np.arange(n_traces)[:, np.newaxis]
    found = Peaks().run(samples[:1], against=samples[1:])
    assert (found["count"], found["peaks"]) == (n_traces - 1, n_traces - 1)


def test_groups_that_are_words_arrive_as_numbers():
    assert Peaks().run([[1], [2], [3]], np.array(["fixed", "random", "random"]))["count"] == 2


def keeps_a_total(self, batch):
    self.total = getattr(self, "total", 0) + len(batch.samples)
    return {"count": len(batch.samples)}


def averaged(_, earlier, later):
    return {"mean": (earlier["mean"] + later["mean"]) / 2}


@pytest.mark.parametrize(
    "methods",
    [
        {"summarize": lambda _, batch: {"mean": batch.samples.mean(axis=0)}},
        {"summarize": lambda _, batch: {"mean": batch.samples.mean(axis=0)}, "merge": averaged},
        {"summarize": lambda _, batch: {"peak": batch.samples.max()}},
        {"summarize": lambda _, batch: {"all": batch.samples}},
        {"summarize": lambda _, batch: batch.samples.sum()},
        {"summarize": lambda _, batch: {"a/b": 1.0 * len(batch.samples)}},
        {"summarize": lambda _, batch: {"n": 1j * len(batch.samples)}},
        {"summarize": lambda _, batch: {"n": len(batch.samples)}, "merge": lambda _, a, b: b},
        {"summarize": lambda _, batch: {"n": len(batch.samples)}, "merge": lambda *_: None},
        {"summarize": lambda _, batch: {"n": len(batch.samples)}, "columns": ["absent"]},
        {"summarize": keeps_a_total},
        {"summarize": lambda _, batch: {"n": (batch.indices < 9).sum(dtype=np.uint8)}},
        {"summarize": lambda _, batch: {"n": np.float16(len(batch.samples))}},
        {"summarize": lambda _, batch: {"seen": np.isin(batch.indices, (100, 400)).any()}},
    ],
)
def test_a_statistic_that_would_depend_on_the_batches_is_refused(methods, rng):
    with pytest.raises(InputError):
        type("Wrong", (CustomStatistic,), methods)().run(rng.normal(1_000, 1, (500, 3)))


@pytest.mark.parametrize(
    "change",
    [
        ("LIMIT = 3", "LIMIT = 4"),
        ("factor=1", "factor=2"),
        ("> LIMIT", "< LIMIT"),
        ("x**2", "x**3"),
    ],
)
def test_a_changed_statistic_cannot_use_an_old_checkpoint(mine, tmp_path, change):
    def saved(statistic):
        with running(checkpoint=tmp_path / "pass.h5"):
            return statistic.run([[1], [5]])["sums"]

    assert saved(mine()) == saved(mine("LIMIT = 3", "# A comment.\nLIMIT = 3")) == 25
    with pytest.raises(InputError, match="checkpoint"):
        saved(mine(*change))


def test_a_choice_among_objects_that_the_class_holds_is_part_of_its_checkpoint(tmp_path):
    class Chosen(CustomStatistic):
        choices = (np.abs, np.square)

        def __init__(self, number):
            self.function = self.choices[number]

        def summarize(self, batch):
            return {"sum": self.function(batch.samples).sum()}

    with running(checkpoint=tmp_path / "pass.h5"):
        Chosen(0).run([[1], [5]])
    with pytest.raises(InputError, match="checkpoint"), running(checkpoint=tmp_path / "pass.h5"):
        Chosen(1).run([[1], [5]])


class OfTheEnvironment(CustomStatistic):
    def summarize(self, batch):
        return {"counts": np.eye(2)[int(os.environ["BYTE"])] * len(batch.samples)}


def test_a_checkpoint_is_refused_if_what_the_statistic_reads_has_changed(tmp_path, monkeypatch):
    def saved(byte, n_traces):
        monkeypatch.setenv("BYTE", byte)
        with running(checkpoint=tmp_path / "pass.h5"):
            return OfTheEnvironment().run(np.ones((n_traces, 1)))["counts"].tolist()

    assert [saved("0", 5), saved("0", 40)] == [[5, 0], [40, 0]]
    with pytest.raises(InputError, match=r"^OfTheEnvironment"):
        saved("1", 50)


def test_a_worker_on_which_the_statistic_reads_something_else_is_refused(address):
    class OfTheThread(CustomStatistic):
        def summarize(self, batch):
            is_here = threading.current_thread() is threading.main_thread()
            return {"count": len(batch.samples) * (1 + is_here)}

    with pytest.raises(InputError, match="worker"), running(scheduler=address):
        OfTheThread().run(np.ones((50, 1)))


def test_a_cluster_in_the_place_of_its_address_is_refused():
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match="address"), running(scheduler=object()):
        pass


def test_the_users_modules_travel_to_a_worker_that_has_other_code(mine):
    traces, statistic = open_traces([[1], [5]]), CheckedStatistic(mine())
    packed = PassJob(traces, [statistic], fingerprinted=False).packed()
    mine("x**2", "x**3")
    assert pickle.loads(packed).part(slice(0, 2)).states[0]["sums"] == 25


def test_a_statistic_that_cannot_travel_is_refused(campaign, address):
    statistic = Peaks()
    statistic.lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent"), running(scheduler=address):
        statistic.run(campaign.folder)


@pytest.mark.slow
def test_another_process_takes_up_the_checkpoint_on_workers_that_lack_the_files(
    mine, campaign, local_cluster, tmp_path
):
    script = (
        "import sys, mine; from leakgauge.analysis import running\n"
        "with running(checkpoint='pass.h5', scheduler=sys.argv[1]):\n"
        "    print(mine.Mine().run('campaign')['sums'].tolist())"
    )
    with local_cluster(1) as cluster:
        statistic = mine()
        for seed in ("1", "2"):
            expected = statistic.run(campaign.grow().folder)["sums"].tolist()
            command = [sys.executable, "-c", script, cluster.scheduler_address]
            environment = os.environ | {"PYTHONHASHSEED": seed}
            with pytest.MonkeyPatch.context() as patch:
                for name in ("mine", "helpers"):
                    patch.setitem(sys.modules, name, None)
                printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
            assert printed.strip() == str(expected)
