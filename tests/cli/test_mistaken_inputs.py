"""Ordinary slips that must not end in a silent "no leakage". The leak is at sample 7."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from leakgauge.ciphers import aes
from leakgauge.traces import open_traces

RNG = np.random.default_rng(0)
GROUPS = np.arange(240) % 2
SAMPLES = RNG.normal(size=(240, 30)) + 2 * np.outer(GROUPS, np.arange(30) == 7)
BLOCKS = RNG.integers(0, 256, (240, 16), dtype=np.uint8)


def leaks(outcome):
    return (outcome.json["leak_order"], outcome.json["orders"][0]["sample"]) == (1, 7)


def codes(outcome):
    return [warning["code"] for warning in outcome.json["warnings"]]


def test_a_glob_that_the_shell_expanded_after_against_is_all_group_one(leakgauge):
    for name, group in (("f", 0), ("r", 1)):
        for part in (0, 1):
            np.save(f"{name}{part}.npy", SAMPLES[group == GROUPS][part::2])
    outcome = leakgauge("ttest", "f0.npy", "f1.npy", "--against", "r0.npy", "r1.npy", "--json")
    assert outcome.json["n_traces"] == [120, 120] and leaks(outcome)
    leakgauge("ttest", "f0.npy", "--against", "f0.npy").refused("both groups")
    leakgauge("ttest", "*0.npy", "--against", "r*.npy").refused("r0.npy", "both groups")


def test_the_folder_of_a_report_is_no_set_of_traces_unless_some_lie_in_it(leakgauge):
    np.savez("a.npz", traces=SAMPLES, group=GROUPS)
    leakgauge("ttest", "a.npz", "-o", "out")
    leakgauge("plot", "out").refused("holds a report", "leakgauge view")
    np.savez("out/a.npz", traces=SAMPLES, group=GROUPS)
    outcome = leakgauge("ttest", "out", "--json")
    assert leaks(outcome) and "column_left_out" not in codes(outcome)


def test_two_arrays_of_one_file_can_be_compared(leakgauge):
    np.savez("a.npz", fixed=SAMPLES[::2], random=SAMPLES[1::2])
    words = "ttest", "a.npz", "--dataset", "fixed", "--json"
    assert leaks(leakgauge(*words, "--against-dataset", "random"))
    leakgauge(*words, "--against", "a.npz").refused("--against-dataset")


def test_matlab_columns_are_not_silently_taken_for_short_traces(leakgauge):
    for at, row in enumerate(SAMPLES[:8]):
        savemat(f"{'fr'[at % 2]}{at}.mat", {"y": row[:, None]})
    leakgauge("ttest", "f*.mat", "--against", "r*.mat").refused("--transpose")
    for group in (0, 1):
        savemat(f"m{group}.mat", {"y": SAMPLES[group::2].T})
    words = "ttest", "m0.mat", "--against", "m1.mat", "--json"
    assert "rows_assumed" in codes(leakgauge(*words))
    assert leaks(leakgauge(*words, "--transpose"))


@pytest.mark.parametrize(
    "other", [{"power": SAMPLES[:, 0]}, {"samples": 30}, {"trace": SAMPLES[0]}]
)
def test_a_well_named_vector_does_not_beat_the_matrix(other, leakgauge):
    savemat("a.mat", {"data": SAMPLES, "group": GROUPS} | other)
    assert leaks(leakgauge("ttest", "a.mat", "--json"))


@pytest.mark.parametrize("save", [savemat, lambda path, arrays: np.savez(path, **arrays)])
@pytest.mark.parametrize("kind", [complex, object])
def test_nothing_else_is_tested_in_place_of_unreadable_traces(save, kind, leakgauge):
    save("a.npz", {"traces": SAMPLES[:9].astype(kind), "stamp": SAMPLES[:9, 0], "pt": BLOCKS[:9]})
    leakgauge("info", "a.npz").refused("traces")


@pytest.mark.parametrize("cell", ["t{}.npy", "{}"])
def test_labels_listed_in_another_order_are_refused(cell, leakgauge, tmp_path):
    np.save("a.npy", SAMPLES)
    rows = [f"{cell.format(at)},{group}" for at, group in enumerate(GROUPS)]
    for order, in_step in ((rows, True), (sorted(rows), False)):
        (tmp_path / "g.csv").write_text("\n".join(["trace,label", *order]))
        outcome = leakgauge("ttest", "a.npy", "--groups", "g.csv", "--json")
        assert leaks(outcome) if in_step else "natural order" in outcome.err


def test_a_fixed_group_gives_no_snr_to_a_byte_that_does_not_leak(leakgauge):
    rng = np.random.default_rng(1)
    texts = rng.integers(0, 256, (4_000, 16), dtype=np.uint8) * (np.arange(4_000) % 2)[:, None]
    samples = rng.normal(size=(4_000, 1)) + 2 * (aes.SBOX[texts[:, 5:6]] & 1)
    np.savez("a.npz", traces=samples, pt=texts, key=np.zeros(16, np.uint8))
    words = "snr", "a.npz", "--model", "bit:0", "--json", "--variable"
    assert not leakgauge(*words, "sbox:0").json["significant"]
    leaking = leakgauge(*words, "sbox:5")
    assert leaking.json["snr"] == pytest.approx(1, rel=0.15)
    assert codes(leaking) == ["fixed_group_left_out"]


def test_rows_that_were_never_filled_are_left_out(leakgauge):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("traces", (250, 30), "f4")[:240] = SAMPLES + 50
        file["group"] = np.arange(250) % 2
    assert "left out: 240-249" in leakgauge("ttest", "a.h5").err
    assert codes(leakgauge("ttest", "a.h5", "--traces", ":240", "--json")) == []


@pytest.mark.usefixtures("undrawn")
def test_a_folder_says_what_it_took_and_left(leakgauge, tmp_path):
    for part in (0, 1):
        np.save(f"traces_{part}.npy", SAMPLES[120 * part :][:120])
        np.save(f"plaintext_{part}.npy", BLOCKS[120 * part :][:120])
    np.save("time.npy", np.arange(30.0))
    np.save("groups.npy", GROUPS)
    outcome = leakgauge("ttest", ".", "-o", ".", "--json")
    assert leaks(outcome) and "time.npy" in outcome.err
    assert leaks(leakgauge("ttest", ".", "--json"))
    np.testing.assert_array_equal(open_traces("traces_*.npy").column("plaintext"), BLOCKS)
    np.savetxt("groups.txt", 1 - GROUPS)
    leakgauge("ttest", ".").refused("groups.npy and groups.txt", "--groups")
    for name in ("groups.npy", "groups.txt"):
        (tmp_path / name).unlink()
    np.save("mean.npy", SAMPLES.mean(axis=0))
    assert "read as traces too: mean.npy" in leakgauge("info", ".").err


def test_a_maths_trace_does_not_make_channels_mix(leakgauge):
    for at in range(3):
        for name in ("C1", "C2", "F1"):
            np.save(f"{name}Trace{at:05}.npy", SAMPLES[at])
    assert leakgauge("info", ".", "--channel", 2, "--json").json["n_traces"] == 3
    leakgauge("info", ".").refused("1, 2, F1")


def test_a_tables_plaintexts_and_times_are_no_samples(leakgauge):
    names = ["label", *(f"pt{at}" for at in range(16)), *(f"s{at}" for at in range(30))]
    np.savetxt("a.csv", np.c_[GROUPS, BLOCKS, SAMPLES], delimiter=",", header=",".join(names))
    assert leaks(leakgauge("ttest", "a.csv", "--groups", "label", "--json"))
    np.testing.assert_array_equal(open_traces("a.csv").column("plaintext"), BLOCKS)
    header = ",".join(["time", *(f"trace{at}" for at in range(240))])
    np.savetxt("b.csv", np.c_[np.arange(30) / 8, SAMPLES.T], delimiter=",", header=header)
    np.testing.assert_array_equal(open_traces("b.csv", transpose=True).read().samples, SAMPLES)


def test_a_lecroy_export_without_times_keeps_its_segments_and_its_count(leakgauge, tmp_path):
    text = "LECROY,1,Waveform\nSegments,2,SegmentSize,15\nAmpl\n" + "\n".join(map(str, SAMPLES[0]))
    (tmp_path / "a.csv").write_text(text)
    np.testing.assert_array_equal(open_traces("a.csv").read().samples, SAMPLES[0].reshape(2, 15))
    (tmp_path / "a.csv").write_text(text.rpartition("\n")[0])
    leakgauge("info", "a.csv").refused("30 samples, and has 29")


def test_every_column_of_an_npy_reads_back_and_hex_text_is_bytes(leakgauge):
    np.savez("a.npz", traces=SAMPLES, label=GROUPS, pt=[block.tobytes().hex() for block in BLOCKS])
    leakgauge("convert", "a.npz", "-o", "b.npy")
    assert leaks(leakgauge("ttest", "b*.npy", "--groups", "label", "--json"))
    np.testing.assert_array_equal(open_traces("b.npy").column("plaintext"), BLOCKS)


def test_a_files_own_groups_of_the_wrong_length_are_named(leakgauge):
    np.savez("a.npz", traces=SAMPLES, group=GROUPS[1:])
    leakgauge("ttest", "a.npz").refused("group (239)", "240 traces")
    leakgauge("info", "a.npz", "--dtype", "f8", "--length", 2).refused("no raw file")
    leakgauge("convert", "a.npz", "-o", "x" * 300 + ".h5").refused("cannot write")
