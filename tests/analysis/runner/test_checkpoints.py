"""A pass that goes on from a checkpoint gives what one unbroken pass gives."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from leakgauge.analysis import TTest, snr, ttest
from leakgauge.analysis.runner import resuming, run, running
from leakgauge.errors import InputError
from leakgauge.runtime.output import DeferringFile
from leakgauge.traces import open_traces, store
from leakgauge.traces.inputs.groups import as_two_groups

BIT = "--variable", "plaintext:0", "--model", "bit:0"
COMMANDS = [
    ("ttest",),
    pytest.param(("bivariate",), marks=pytest.mark.slow),
    ("snr", "--variable", "sbox:0-2", "--key", "00" * 16),
    pytest.param(("regress", "--variable", "plaintext:0"), marks=pytest.mark.slow),
    pytest.param(("chi2",), marks=pytest.mark.slow),
    pytest.param(
        ("cpa", "--variable", "sbox:0", "--key", "00" * 16, "--experiments", 2),
        marks=pytest.mark.slow,
    ),
    pytest.param(("bound", *BIT, "--shares", 4), marks=pytest.mark.slow),
]
CERTIFY = "certify", *BIT, "--pi-family", "histogram"


@pytest.fixture
def saved(tmp_path):
    def ttest_with_checkpoint(*arguments, **options):
        with running(checkpoint=tmp_path / "pass.h5"):
            return ttest(*arguments, **options)

    return ttest_with_checkpoint


def assert_same_t(found, expected):
    assert (found.n_traces, found.warnings) == (expected.n_traces, expected.warnings)
    np.testing.assert_allclose(found.t, expected.t, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
def test_a_grown_campaign_gives_the_whole_result(leakgauge, campaign, assert_alike, words):
    assert leakgauge(*words, "campaign", "--checkpoint", "pass.h5").status == 0
    campaign.grow(2)
    resumed = leakgauge(*words, "campaign", "--checkpoint", "pass.h5", "--json")
    assert "pass.h5 holds 2,000 of the 3,000 traces" in resumed.err
    assert_alike(resumed.json, leakgauge(*words, "campaign", "--json").json)


def test_a_grown_campaign_costs_only_its_new_traces(campaign, saved, rows_read):
    saved(campaign.grow().folder)  # The groups have just over 1,024 traces each.
    rows_read.clear()
    saved(campaign.grow().folder)
    assert sum(rows_read) == 500
    saved(campaign.folder, alpha=1e-3)
    saved(campaign.folder, threshold=4.5)
    saved(campaign.folder)
    assert sum(rows_read) == 500


def test_tests_that_a_checkpoint_lacks_are_computed_from_the_traces(campaign, saved, assert_alike):
    for tests in ("samples", "sums,pairs", None):
        found = saved(campaign.grow().folder, tests=tests)
        assert_alike(found.to_json(), ttest(campaign.folder, tests=tests).to_json())


def test_a_moved_folder_is_not_read_again_and_a_copy_is_compared_once(campaign, saved, rows_read):
    first = saved(campaign.folder)
    rows_read.clear()
    moved = campaign.folder.rename(campaign.folder.with_name("moved"))
    assert np.array_equal(saved(moved).t, first.t)
    assert not rows_read
    copy = shutil.copytree(moved, moved.with_name("copy"), copy_function=shutil.copyfile)
    for _ in range(2):
        assert np.array_equal(saved(copy).t, first.t)
        assert sum(rows_read) == 2_000


def test_files_of_samples_and_labels_may_be_saved_again_longer(tmp_path, saved, rng):
    samples, groups = rng.normal(size=(900, 5)), rng.choice(["fixed", "random"], 900)
    for size in (400, 900):
        np.save(tmp_path / "samples.npy", samples[:size])
        np.save(tmp_path / "labels.npy", groups[:size])
        found = saved(tmp_path / "samples.npy", tmp_path / "labels.npy")
    assert_same_t(found, ttest(samples, groups))


@pytest.mark.slow
def test_after_several_batches_and_a_resume_all_outputs_give_the_whole_count(
    leakgauge, campaign, small_batches, interrupt, undrawn, tmp_path, saved
):
    words = "ttest", "campaign", "--checkpoint", "pass.h5", "-o", "report", "--json"
    interrupt(3)
    stopped = leakgauge(*words)
    assert (stopped.status, stopped.out) == (130, "")
    assert "pass.h5 holds 800 traces" in stopped.err
    campaign.grow()
    assert sum(leakgauge(*words).json["n_traces"]) == 2_500
    assert "2,500 traces" in (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    found = saved(campaign.folder)
    assert found.curve.n_traces.tolist() == ttest(campaign.folder).curve.n_traces.tolist()
    assert max(found.plot_curve().axes[0].lines[0].get_xdata()) == 2_500


@pytest.mark.slow
def test_a_command_of_several_passes_resumes_in_each(
    leakgauge, campaign, interrupt, assert_alike, monkeypatch
):
    monkeypatch.setattr("leakgauge.traces.batching.MOST_ROWS", 1_000)
    expected = leakgauge(*CERTIFY, "campaign", "--json").json
    statuses = []
    while 0 not in statuses and len(statuses) < 10:
        interrupt(1)
        outcome = leakgauge(*CERTIFY, "campaign", "--checkpoint", "pass.h5", "--json")
        statuses.append(outcome.status)
    assert statuses == [130] * 8 + [0]  # Each run takes one batch, and the four passes have two.
    assert_alike(outcome.json, expected)


def test_certification_cannot_grow(leakgauge, campaign, interrupt):
    words = *CERTIFY, "campaign", "--checkpoint", "pass.h5"
    interrupt(1)
    assert leakgauge(*words).status == 130
    campaign.grow()
    leakgauge(*words).refused("2,000", "2,500", "folds")


def test_a_long_pass_is_saved_as_it_goes(campaign, saved, tmp_path, monkeypatch, small_batches):
    there, add = [], TTest.add

    def looking(self, batch):
        there.append((tmp_path / "pass.h5").exists())
        add(self, batch)

    monkeypatch.setattr(TTest, "add", looking)
    monkeypatch.setattr(resuming, "FIRST_SECONDS", 0)
    saved(campaign.folder)
    assert (there[0], there[-1]) == (False, True)


def test_a_set_in_windows_resumes_in_the_same_windows(campaign, tmp_path, small_batches, interrupt):
    def in_windows(width):
        with running(checkpoint=tmp_path / "pass.h5"):
            memory = 2 * width * TTest().bytes_per_sample
            return run(open_traces(campaign.folder), [TTest()], memory=memory)[0]

    interrupt(10)
    with pytest.raises(KeyboardInterrupt):
        in_windows(5)
    campaign.grow()
    with pytest.raises(InputError, match="more memory"):
        in_windows(2)
    assert_same_t(in_windows(12), ttest(campaign.folder))


def test_two_sets_may_both_grow(new_campaign, saved, rows_read, small_batches, interrupt):
    fixed, random = new_campaign("fixed", 2).grow(2), new_campaign("random", 3).grow(1)
    saved(fixed.folder, against=random.folder, threshold=4.5)
    for _ in range(2):
        fixed.grow(), random.grow(2)
        interrupt(1)
        with pytest.raises(KeyboardInterrupt):
            saved(fixed.folder, against=random.folder, threshold=4.5)
    rows_read.clear()
    saved(fixed.folder, against=random.folder, threshold=4.5)
    assert sum(rows_read) == 3_000 - 500
    found = saved(fixed.folder, against=random.folder)
    assert found.leak_order == ttest(fixed.folder, against=random.folder).leak_order
    assert found.n_traces == (2_000, 2_500)
    assert_same_t(found, ttest(fixed.folder, against=random.folder))
    with pytest.raises(InputError, match="of 2,500 traces in group 1.* only 2,000"):
        saved(random.folder, against=fixed.folder)


def test_two_sets_in_windows_may_grow_after_an_interruption(new_campaign, tmp_path, interrupt):
    fixed, random = new_campaign("fixed", 2).grow(1), new_campaign("random", 3).grow(2)

    def in_windows(width, checkpoint):
        both = as_two_groups(open_traces(fixed.folder), open_traces(random.folder))
        with running(checkpoint=tmp_path / checkpoint):
            return run(both, [TTest()], memory=2 * width * TTest().bytes_per_sample)[0]

    in_windows(12, "whole.h5")
    interrupt(3)
    with pytest.raises(KeyboardInterrupt):
        in_windows(5, "windows.h5")
    fixed.grow(3), random.grow()
    found, whole = in_windows(5, "windows.h5"), in_windows(12, "whole.h5")
    assert_same_t(found, ttest(fixed.folder, against=random.folder))
    assert found.curve.counts.tolist() == whole.curve.counts.tolist()
    np.testing.assert_allclose(found.curve.max_abs_t, whole.curve.max_abs_t, rtol=1e-4)


def test_a_bad_trace_keeps_the_work_before_it(tmp_path, saved, rng, small_batches, rows_read):
    samples, groups = rng.normal(size=(1_000, 5)), np.arange(1_000) % 2
    samples[950, 2] = np.nan
    with pytest.raises(InputError, match="trace 950"):
        saved(samples, groups)
    samples[950, 2] = 0
    assert (tmp_path / "pass.h5").exists()
    assert_same_t(saved(samples, groups), ttest(samples, groups))


def test_no_checkpoint_holds_a_flipped_bit(tmp_path, saved, rng, small_batches, monkeypatch):
    monkeypatch.setattr(store, "CHUNK_BYTES", 20_000)
    samples, path = rng.integers(-99, 99, (1_000, 100), np.int16), tmp_path / "a.h5"
    with store.write_store(path) as append:
        append(samples, {"group": np.arange(1_000) % 2})
    original = path.read_bytes()
    damaged = bytearray(original)
    damaged[original.index(samples[750].tobytes()) + 1] ^= 0x40
    path.write_bytes(damaged)
    with pytest.raises(InputError, match="rows 700-799"):
        saved(path, tests="samples")
    assert (tmp_path / "pass.h5").exists()
    path.write_bytes(original)
    assert_same_t(saved(path, tests="samples"), ttest(path, tests="samples"))


def test_a_full_disk_costs_neither_the_result_nor_the_old_checkpoint(
    campaign, saved, tmp_path, monkeypatch
):
    def full(_):
        raise OSError(errno.ENOSPC, "")

    saved(campaign.folder)
    before = (tmp_path / "pass.h5").read_bytes()
    campaign.grow()
    monkeypatch.setattr(DeferringFile, "check", full)
    found = saved(campaign.folder)
    assert sum(found.n_traces) == 2_500
    assert "checkpoint_not_saved" in [notice.code for notice in found.warnings]
    assert (tmp_path / "pass.h5").read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == ["campaign", "pass.h5"]  # noqa: PTH208


def test_two_runs_do_not_write_over_each_other(campaign, tmp_path, saved):
    with running(checkpoint=tmp_path / "pass.h5"):
        first = saved(campaign.folder)
        late = snr(campaign.folder, "plaintext:0", "bit:0")
    assert "something else" in late.warnings[-1].message
    assert np.array_equal(saved(campaign.folder).t, first.t)


KILLED = """
import os, sys
from leakgauge.analysis import ttest
from leakgauge.analysis.runner import checkpoint_file, resuming
from leakgauge.analysis.runner import running
from leakgauge.traces import batching

batching.MOST_ROWS, resuming.FIRST_SECONDS, resuming.WAIT_PER_SECOND_SAVING = 500, 0, 0
store, saves = checkpoint_file._store, []

def die_in_the_third_save(group, name, array):
    store(group, name, array)
    saves.append(name)
    if saves.count("notes") == 3:
        os.kill(os.getpid(), 9)

checkpoint_file._store = die_in_the_third_save
with running(checkpoint=sys.argv[2]):
    ttest(sys.argv[1])
"""


@pytest.mark.slow
def test_a_pass_that_is_killed_while_it_saves_goes_on_from_the_save_before(
    campaign, tmp_path, saved, rows_read
):
    command = [sys.executable, "-c", KILLED, campaign.folder, tmp_path / "pass.h5"]
    assert abs(subprocess.run(command, check=False, cwd=tmp_path).returncode) == 9
    found = saved(campaign.folder)
    assert sum(rows_read) == 1_000
    assert_same_t(found, ttest(campaign.folder))


def test_ctrl_c_between_two_statistics_waits_for_both(campaign, tmp_path, small_batches):
    pressed = []

    class Pressing(TTest):
        def add(self, batch):
            super().add(batch)
            if not pressed:
                pressed.append(True)
                signal.raise_signal(signal.SIGINT)

    def both():
        with running(checkpoint=tmp_path / "pass.h5"):
            return run(open_traces(campaign.folder), [Pressing(), TTest()])

    with pytest.raises(KeyboardInterrupt):
        both()
    assert (tmp_path / "pass.h5").exists()
    for found in both():
        assert_same_t(found, ttest(campaign.folder))


def test_a_statistic_that_fails_within_a_batch_is_not_saved(
    campaign, tmp_path, small_batches, monkeypatch
):
    class Failing(TTest):
        def add(self, batch):
            super().add(batch)
            if batch.indices[0] > 600:
                raise MemoryError

    monkeypatch.setattr(resuming, "FIRST_SECONDS", 1e9)
    with pytest.raises(MemoryError), running(checkpoint=tmp_path / "pass.h5"):
        run(open_traces(campaign.folder), [Failing()])
    assert not (tmp_path / "pass.h5").exists()


def test_swapped_sets_are_refused_as_such(new_campaign, saved):
    fixed, random = new_campaign("fixed", 2).grow(2), new_campaign("random", 3).grow(2)
    saved(fixed.folder, against=random.folder, threshold=4.5)
    with pytest.raises(InputError, match="Swap"):
        saved(random.folder, against=fixed.folder, threshold=4.5)
