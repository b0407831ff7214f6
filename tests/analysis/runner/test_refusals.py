"""A checkpoint of anything else is refused, and left as it is."""

import os
import shutil

import h5py
import numpy as np
import pytest

from leakgauge.analysis import ttest
from leakgauge.analysis.alignment import Static, process
from leakgauge.analysis.runner import running
from leakgauge.analysis.runner.checksums import row_checksums
from leakgauge.errors import InputError
from leakgauge.traces import open_traces

SAVED = "--checkpoint", "pass.h5"
SNR = "snr", "campaign", "--variable", "sbox:0", "--key", "00" * 16


@pytest.fixture
def refuses(leakgauge, tmp_path):
    def check(words, *expected):
        before = (tmp_path / "pass.h5").read_bytes()
        outcome = leakgauge(*words, *SAVED)
        # What is said on the way is no part of the refusal.
        outcome.err = outcome.err[outcome.err.find("error: ") :]
        outcome.refused("pass.h5", *expected)
        assert (tmp_path / "pass.h5").read_bytes() == before

    return check


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (("--orders", "1-2"), "was made with"),
        (("--samples", "0:6"), "samples: 0:12, not 0:6"),
        (("--sum", 2), "widths: [1], not [2]"),
        (("--traces", ":1500"), "is of 2,000 traces, and campaign has only 1,500"),
        (("--traces", "500:"), "other samples"),
        (("--groups", "labels.npy"), "other values of 'group' in traces 0 to 1,999"),
    ],
)
def test_other_options_of_a_ttest(leakgauge, campaign, refuses, words, expected):
    leakgauge("ttest", "campaign", *SAVED)
    labels = open_traces(campaign.grow().folder).column("group")
    labels[1_234] ^= 1
    np.save("labels.npy", labels)
    refuses(("ttest", "campaign", *words), expected)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ((*SNR, "--key", "00" * 15 + "01"), "other values of 'key'"),
        ((*SNR, "--variable", "sbox:1"), "variable: sbox:0, not sbox:1"),
        ((*SNR, "--model", "weight"), "model: value, not weight"),
        ((*SNR, "--sum", 2), "sum: 1, not 2"),
        (("regress", *SNR[1:]), "another analysis (Snr)"),
    ],
)
def test_other_options_of_an_snr(leakgauge, campaign, refuses, words, expected):
    leakgauge(*SNR, *SAVED)
    refuses(words, expected)


def test_other_files_or_one_that_came_between(leakgauge, campaign, new_campaign, refuses):
    other = new_campaign("other", 2).grow(4).folder
    (campaign.folder / "000002.h5").rename("aside.h5")
    leakgauge("ttest", "campaign", *SAVED)
    refuses(("ttest", other), "other samples")
    shutil.move("aside.h5", campaign.folder / "000002.h5")
    refuses(("ttest", "campaign"), "other samples")


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps no time of a file's last change")
def test_one_changed_sample_in_a_file_of_the_same_size_and_date(leakgauge, campaign, refuses):
    leakgauge("ttest", "campaign", *SAVED)
    store = campaign.folder / "000002.h5"
    before = store.stat()
    with h5py.File(store, "r+") as file:
        file["traces"][123, 7] += 1
    os.utime(store, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert store.stat().st_size == before.st_size
    refuses(("ttest", "campaign"), "other samples in traces 0 to 1,999")


def test_another_array_of_the_same_file(leakgauge, refuses, rng):
    power, field = rng.normal(size=(2, 200, 5))
    np.savez("both.npz", power=power, field=field, group=rng.integers(0, 2, 200))
    assert leakgauge("ttest", "both.npz", "--dataset", "power", *SAVED).status == 0
    refuses(("ttest", "both.npz", "--dataset", "field"), "other samples")


def test_arrays_in_memory_are_compared_in_full(tmp_path, rng):
    samples, groups = rng.normal(size=(200, 5)), rng.integers(0, 2, 200)
    with running(checkpoint=tmp_path / "pass.h5"):
        ttest(samples, groups)
    samples[77, [1, 2]] = samples[77, [2, 1]]
    with pytest.raises(InputError, match="other samples"), running(checkpoint=tmp_path / "pass.h5"):
        ttest(samples, groups)


def test_another_alignment_even_if_it_moves_no_probed_trace(tmp_path, rng):
    samples = rng.normal(size=(200, 60)) + 20 * np.exp(-(((np.arange(60) - 30) / 2) ** 2))
    np.savez(tmp_path / "set.npz", traces=samples, group=rng.integers(0, 2, 200))

    def aligned_by(shift):
        with running(checkpoint=tmp_path / "pass.h5"):
            return ttest(process(open_traces(tmp_path / "set.npz"), [Static(max_shift=shift)]))

    assert np.array_equal(aligned_by(5).t, aligned_by(5).t)
    with pytest.raises(InputError, match="processing"):
        aligned_by(6)


@pytest.mark.parametrize("content", [b"", b"notes\n", "a store"])
def test_a_file_that_is_no_checkpoint(campaign, refuses, tmp_path, content):
    store = (campaign.folder / "000000.h5").read_bytes()
    (tmp_path / "pass.h5").write_bytes(store if content == "a store" else content)
    refuses(("ttest", "campaign"), "is not a checkpoint")


def test_a_place_that_cannot_hold_a_checkpoint(leakgauge, campaign, rows_read):
    words = "ttest", "campaign", "--checkpoint"
    leakgauge(*words, "campaign").refused("is not a checkpoint")
    leakgauge(*words, "campaign/000000.h5/pass.h5").refused("not a folder")
    leakgauge(*words, "x" * 300 + "/pass.h5").refused("cannot write")
    assert not rows_read


def test_a_checkpoint_is_not_taken_for_traces(leakgauge, campaign):
    leakgauge("ttest", "campaign", *SAVED)
    leakgauge("ttest", "pass.h5").refused("is a checkpoint, not traces")


def test_a_bound_without_traces_has_no_pass_to_keep(leakgauge):
    leakgauge("bound", "--snr", 1, "--shares", 4, *SAVED).refused("--checkpoint")


def test_a_newer_format(leakgauge, campaign, refuses):
    leakgauge("ttest", "campaign", *SAVED)
    with h5py.File("pass.h5", "r+") as file:
        file.attrs["leakgauge_checkpoint"] = 2
    refuses(("ttest", "campaign"), "format 2", "Upgrade")


def test_damage_is_refused_or_harmless(tmp_path, rng):
    samples, groups = rng.normal(size=(50, 3)), rng.integers(0, 2, 50)

    def saved():
        with running(checkpoint=tmp_path / "pass.h5"):
            return ttest(samples, groups).t

    expected, sound, refusals = saved(), (tmp_path / "pass.h5").read_bytes(), 0
    for number, at in enumerate(rng.integers(0, len(sound), 30).tolist()):
        rest = bytes([sound[at] ^ 0x10]) + sound[at + 1 :] if number % 6 else b""
        (tmp_path / "pass.h5").write_bytes(sound[:at] + rest)
        try:
            assert np.array_equal(saved(), expected)
        except InputError as error:
            refusals += 1
            assert "pass.h5" in str(error)
    assert refusals > 10


def test_the_checksum_is_the_documented_one(rng):
    def mix(value):
        value = (value + 1) * 0x9E3779B97F4A7C15 % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    assert mix(0) == 0xE220A8397B1DCDAF  # SplitMix64's first output from the seed 0.
    for width in (1, 3, 4, 7, 130):
        rows, expected = rng.integers(0, 256, (3, width), np.uint8), []
        for position, row in enumerate(map(bytes, rows), 1_000):
            words = (int.from_bytes(row[at : at + 4], "little") for at in range(0, width, 4))
            weighted = sum(word * (mix(j) % 2**32 | 1) for j, word in enumerate(words))
            expected.append(mix(mix(position) + weighted))
        assert row_checksums(rows, 1_000).tolist() == expected
