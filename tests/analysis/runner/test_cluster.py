"""Real Dask clusters, on loopback. The quick tests keep the workers in this process."""

import os
import pickle
import socket
from pathlib import Path

import numpy as np
import psutil
import pytest

from leakgauge.analysis import TTest, ttest
from leakgauge.analysis.runner import cluster as clusters
from leakgauge.analysis.runner import cluster as jobs
from leakgauge.analysis.runner import running
from leakgauge.analysis.runner.cluster import PassJob
from leakgauge.analysis.runner.tally import PassState
from leakgauge.errors import InputError
from leakgauge.traces import Scale, open_traces
from leakgauge.traces.arrays import ArrayTraces
from leakgauge.traces.traceset import TraceOrigin

distributed = pytest.importorskip("distributed")

# The tolerance that docs/guides/large-campaigns.md states, as a share of max(1, |t|).
TOLERANCE = 1e-4
BIT = "--variable", "plaintext:0", "--model", "bit:0"


def slow(*words):
    return pytest.param(words, marks=pytest.mark.slow)


def distance(found, expected):
    assert found.n_traces == expected.n_traces
    return np.max(abs(found.t - expected.t) / np.maximum(1, abs(expected.t)))


@pytest.mark.parametrize(
    "words",
    [
        ("regress", "--variable", "plaintext:0", "--traces", "100:", "--sum", 2),
        slow("cpa", "--variable", "sbox:0", "--key", "00" * 16, "--experiments", 2),
        slow("snr", "--variable", "sbox:0-2", "--key", "00" * 16),
        slow("certify", *BIT, "--pi-family", "histogram"),
        slow("bound", *BIT, "--shares", 4),
    ],
    ids=lambda words: words[0],
)
def test_a_command_gives_on_a_cluster_what_it_gives_here(
    leakgauge, campaign, address, assert_alike, monkeypatch, words
):
    expected, add = leakgauge(*words, "campaign", "--json").json, PassState.add

    def add_on_a_worker(self, batch):
        assert distributed.get_worker()
        add(self, batch)

    monkeypatch.setattr(PassState, "add", add_on_a_worker)
    assert_alike(leakgauge(*words, "campaign", "--scheduler", address, "--json").json, expected)


@pytest.mark.slow
def test_evaluate_takes_a_scheduler(leakgauge, campaign, address, undrawn, assert_alike):
    Path("files.toml").write_text('[input]\ntraces = "campaign"\n')
    here = leakgauge("evaluate", "files.toml", "--json").json
    there = leakgauge("evaluate", "files.toml", "--json", "--scheduler", address).json
    assert_alike(there["ttest"], here["ttest"])


def test_a_checkpoint_passes_between_a_cluster_and_this_machine(
    campaign, address, tmp_path, interrupt, rows_read
):
    def saved(scheduler):
        with running(checkpoint=tmp_path / "pass.h5", scheduler=scheduler):
            return ttest(campaign.folder)

    interrupt(3, "merge")
    with pytest.raises(KeyboardInterrupt):
        saved(address)
    assert distance(saved(None), ttest(campaign.folder)) < TOLERANCE
    os.utime(campaign.grow().folder / "000001.h5")  # The workers now compare the old traces.
    assert distance(saved(address), ttest(campaign.folder)) < TOLERANCE
    rows_read.clear()
    saved(None)
    assert not rows_read


@pytest.mark.slow
def test_only_a_few_tasks_exist_at_a_time(campaign, address, monkeypatch):
    submit, merge, counts = distributed.Client.submit, PassState.merge, [0]

    def submitting(*arguments, **options):
        counts.append(counts[-1] + 1)
        return submit(*arguments, **options)

    def merging(*arguments):
        counts.append(counts[-1] - 1)
        merge(*arguments)

    monkeypatch.setattr(distributed.Client, "submit", submitting)
    monkeypatch.setattr(PassState, "merge", merging)
    monkeypatch.setattr(clusters, "TASK_BYTES", 100 * 24)
    monkeypatch.setattr(clusters, "READ_PER_STATE", 0)
    with running(scheduler=address):
        ttest(campaign.folder)
    assert len(counts) > 40
    assert max(counts) == 1 + 2 * clusters.AHEAD_PER_THREAD


def test_a_job_of_a_billion_traces_is_small(tmp_path):
    samples = np.broadcast_to(np.arange(25, dtype=np.int8), (10**9, 25))
    traces = open_traces(
        ArrayTraces(TraceOrigin("x", (Path("x"),)), samples, {}, Scale()), key="ab"
    )
    packed = PassJob(traces, [TTest()], fingerprinted=False).packed()
    assert len(packed) < 10_000
    arrived = pickle.loads(packed).traces
    assert arrived.read(slice(10**9 - 1, None)).columns["key"].tolist() == [[0xAB]]
    assert arrived.origin.files == (Path.cwd() / "x",)


def test_large_arrays_in_memory_do_not_travel(address, rng, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_ARRAY_BYTES", 1_000)
    with pytest.raises(InputError, match="Save them to files"), running(scheduler=address):
        ttest(rng.normal(size=(100, 5)), rng.integers(0, 2, 100))


def test_bad_input_on_a_worker_is_one_line(leakgauge, address, rng):
    samples = rng.normal(size=(1_000, 5))
    samples[777, 2] = np.nan
    np.savez_compressed("set.npz", traces=samples, group=np.arange(1_000) % 2)
    leakgauge("ttest", "set.npz", "--scheduler", address).refused("worker at", "trace 777", "nan")


@pytest.mark.parametrize(("there", "words"), [(0, "cannot see"), (4, "finds other samples")])
def test_a_worker_without_these_files(
    leakgauge, campaign, new_campaign, address, monkeypatch, there, words
):
    new_campaign("elsewhere/campaign", 2).grow(there)
    absolute, packed = Path.absolute, PassJob.packed

    def packed_for_another_disk(job):
        with monkeypatch.context() as patch:
            patch.setattr(Path, "absolute", lambda path: absolute("elsewhere" / path))
            return packed(job)

    monkeypatch.setattr(PassJob, "packed", packed_for_another_disk)
    leakgauge("ttest", "campaign", "--scheduler", address).refused(words, "000000.h5")


def test_a_worker_of_another_version(leakgauge, campaign, address, monkeypatch):
    monkeypatch.setattr(jobs, "version", lambda _: "99.0")
    leakgauge("ttest", "campaign", "--scheduler", address).refused("worker at", "99.0", "Install")


def test_a_scheduler_without_workers(local_cluster, leakgauge, campaign, monkeypatch):
    monkeypatch.setattr(clusters, "SECONDS_WITHOUT_WORKERS", 0)
    with local_cluster(0) as cluster:
        outcome = leakgauge("ttest", "campaign", "--scheduler", cluster.scheduler_address)
    outcome.refused("no workers", "dask worker")


@pytest.mark.parametrize("form", ["tcp://127.0.0.1:{}", "pigeon://127.0.0.1:{}", "127.0.0.1:x", ""])
def test_an_address_where_no_scheduler_is(leakgauge, campaign, monkeypatch, form):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        outcome = leakgauge(
            "ttest", "campaign", "--scheduler", form.format(unused.getsockname()[1])
        )
    outcome.refused("scheduler", "Give the address")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lose", "words"),
    [
        (lambda cluster: cluster.scale(0), "no workers"),
        (lambda cluster: cluster.close(), "was lost|no workers"),
    ],
    ids=["workers", "scheduler"],
)
def test_a_cluster_that_goes_midway_leaves_a_checkpoint(
    local_cluster, campaign, tmp_path, monkeypatch, rows_read, lose, words
):
    monkeypatch.setattr(clusters, "SECONDS_WITHOUT_WORKERS", 0)
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 3)
    monkeypatch.setattr(clusters, "TASK_BYTES", 10 * 24)
    monkeypatch.setattr(clusters, "READ_PER_STATE", 0)
    with local_cluster(1) as cluster, monkeypatch.context() as patch:
        at_part(2, lambda: lose(cluster), patch)
        place = {"checkpoint": tmp_path / "pass.h5", "scheduler": cluster.scheduler_address}
        with pytest.raises(InputError, match=words), running(**place):
            ttest(campaign.folder)
    rows_read.clear()
    with running(checkpoint=tmp_path / "pass.h5"):
        found = ttest(campaign.folder)
    assert sum(rows_read) < 2_000
    assert distance(found, ttest(campaign.folder)) < TOLERANCE


def at_part(number, act, monkeypatch):
    merge, merged = PassState.merge, []

    def merging(self, part):
        merge(self, part)
        merged.append(part.stop)
        if len(merged) == number:
            act()

    monkeypatch.setattr(PassState, "merge", merging)
    return merged


@pytest.mark.slow
def test_two_worker_processes_give_the_same_t_also_when_one_is_killed(
    local_cluster, tmp_path, monkeypatch, rng, record_property
):
    groups = rng.integers(0, 2, 100_000, np.uint8)
    samples = (1_000 + 300 * rng.standard_normal((100_000, 500), np.float32)).astype(np.int16)
    samples[groups == 1, 77] += 30
    with local_cluster(processes=True) as cluster:
        monkeypatch.chdir(tmp_path)  # The workers' folder is now another than ours.
        np.save("samples.npy", samples)
        np.save("labels.npy", groups)
        expected = ttest("samples.npy", "labels.npy")
        with running(scheduler=cluster.scheduler_address):
            whole = distance(ttest("samples.npy", "labels.npy"), expected)
            victim = psutil.Process(cluster.workers[0].pid)
            merged = at_part(3, victim.kill, monkeypatch)
            killed = distance(ttest("samples.npy", "labels.npy"), expected)
        assert len(merged) > 3 + 2 * clusters.AHEAD_PER_THREAD
        assert not victim.is_running()
    record_property("distances", (float(whole), float(killed)))
    print(whole, killed)
    assert expected.leak_order == 1
    assert max(whole, killed) < TOLERANCE
