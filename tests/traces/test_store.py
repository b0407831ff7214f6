import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.errors import InputError
from leakgauge.runtime import threads
from leakgauge.traces import Scale, batching, convert, open_traces, store, write_store
from leakgauge.traces.formats.fletcher import checksum_matches


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(store, "CHUNK_BYTES", 20_000)


@pytest.fixture
def saved(tmp_path, rng, small_chunks):
    samples = rng.integers(-999, 999, (300, 101), dtype=np.int16)
    columns = {"group": np.arange(300, dtype=np.uint8) % 2, "masks": rng.integers(0, 9, (300, 4))}
    with write_store(
        tmp_path / "a.h5", scale=Scale(1e-9, 0.5, 2), provenance={"by": "µ"}
    ) as append:
        for rows in np.array_split(np.arange(300), 7):
            append(samples[rows], {name: values[rows] for name, values in columns.items()})
    return tmp_path / "a.h5", samples, columns


def test_the_layout_is_format_one(saved):
    path, samples, columns = saved
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["traces"], samples)
        np.testing.assert_array_equal(file["metadata/masks"], columns["masks"])
        assert file["traces"].chunks[1] == 101
        assert file["traces"].fletcher32 and file["metadata/group"].fletcher32
        names = ("leakgauge_format", "sample_interval", "gain", "offset")
        assert [file.attrs[name] for name in names] == [1, 1e-9, 0.5, 2]
        assert json.loads(file.attrs["provenance"])["by"] == "µ"


def test_the_format_one_fixture_still_opens():
    traces = open_traces(Path(__file__).parent / "format-1.h5")
    batch = traces.read()
    assert batch.samples.tolist() == np.arange(-6, 6).reshape(4, 3).tolist()
    assert batch.columns["group"].tolist() == [0, 1, 1, 0]
    assert (traces.scale, traces.dtype) == (Scale(1e-9, 0.25, 1.5), np.int8)


@given(rows=st.slices(300), window=st.slices(101))
def test_any_range_reads_as_numpy_slices_it(rows, window, saved):
    path, samples, columns = saved
    rows, window = slice(rows.start, rows.stop), slice(window.start, window.stop)
    batch = pickle.loads(pickle.dumps(open_traces(path))).read(rows, window)
    np.testing.assert_array_equal(batch.samples, samples[rows, window])
    np.testing.assert_array_equal(batch.columns["masks"], columns["masks"][rows])
    np.testing.assert_array_equal(batch.indices, np.arange(300)[rows])


@given(size=st.integers(1, 40_000), fill=st.sampled_from([None, 0, 255]), at=st.integers(0))
def test_our_checksum_accepts_what_hdf5_wrote_and_no_flipped_bit(size, fill, at):
    data = np.random.default_rng(size).integers(0, 256, size, dtype=np.uint8)
    data[:] = data if fill is None else fill
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        dataset = file.create_dataset("d", data=data, chunks=(size,), fletcher32=True)
        file.flush()
        chunk = np.frombuffer(dataset.id.read_direct_chunk((0,))[1], np.uint8).copy()
    assert checksum_matches(chunk[:-4], chunk[-4:].tobytes())
    chunk[at % len(chunk)] ^= 1 << at % 8
    assert not checksum_matches(chunk[:-4], chunk[-4:].tobytes())


@pytest.mark.slow
def test_no_flipped_byte_gives_other_data(saved, rng):
    path, samples, columns = saved
    original, refused = path.read_bytes(), 0
    for at in [*range(0, 3_000, 37), *rng.integers(0, len(original), 80)]:
        damaged = bytearray(original)
        damaged[at] ^= 0x55
        path.write_bytes(damaged)
        try:
            traces = open_traces(path)
            batch = traces.read()
        except InputError as error:
            assert "a.h5" in str(error)
            refused += 1
            continue
        np.testing.assert_equal((batch.samples, batch.columns), (samples, columns))
        assert traces.scale == Scale(1e-9, 0.5, 2)
    assert refused > 80


@pytest.fixture
def on_three_threads(monkeypatch):
    monkeypatch.setattr(threads, "LEAST_SHARE_BYTES", 1_000)
    monkeypatch.setenv("LEAKGAUGE_THREADS", "3")


@pytest.mark.parametrize("window", [slice(None), slice(40, 43)])
def test_each_thread_catches_a_flipped_bit_at_any_end_of_its_chunks(
    saved, window, on_three_threads
):
    path, samples, _ = saved
    traces, original = open_traces(path), path.read_bytes()
    np.testing.assert_array_equal(
        traces.read(slice(7, 299), window).samples, samples[7:299, window]
    )
    with h5py.File(path) as file:
        chunks = [file["traces"].id.get_chunk_info(number) for number in range(4)]
    for chunk in chunks:
        for at in (0, chunk.size - 5, chunk.size - 4, chunk.size - 1):
            damaged = bytearray(original)
            damaged[chunk.byte_offset + at] ^= 1
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=f"rows {chunk.chunk_offset[0]}-"):
                traces.read(samples=window)


def test_a_store_that_is_cut_after_it_was_opened_is_refused(saved, on_three_threads):
    traces = open_traces(saved[0])
    with h5py.File(saved[0]) as file:
        last = file["traces"].id.get_chunk_info(3)
    for left in (last.size - 1, last.size - 4, 9, 0):
        os.truncate(saved[0], last.byte_offset + left)
        with pytest.raises(InputError, match="rows 297-299"):
            traces.read(columns=())


@pytest.mark.parametrize("window", [slice(None), slice(5, 90)])
def test_threads_read_plain_files_and_find_the_first_nan(tmp_path, rng, window, on_three_threads):
    samples = rng.normal(size=(200, 101))
    samples[[150, 199], 50] = np.nan
    for number, part in enumerate(np.split(samples, [70])):
        np.save(tmp_path / f"{number}.npy", part)
    traces = open_traces(tmp_path)
    np.testing.assert_array_equal(
        traces.read(slice(3, 150), window).samples, samples[3:150, window]
    )
    with pytest.raises(InputError, match="trace 150 "):
        traces.read(samples=window)


def test_batches_end_with_their_files_and_lose_no_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "MOST_ROWS", 40)
    for number, size in enumerate([100, 5, 5, 90]):
        np.save(tmp_path / f"{number}.npy", np.ones((size, 3), np.int8))
    spans = list(batching.batch_rows(open_traces(tmp_path, traces=slice(10, None))))
    assert [each.start for each in spans] == [0, 40, 80, 100, 140, 180]
    assert [each.stop for each in spans] == [40, 80, 100, 140, 180, 190]


def test_a_truncated_store_is_refused(saved):
    path = saved[0]
    path.write_bytes(path.read_bytes()[:-5_000])
    with pytest.raises(InputError, match="a.h5 is truncated"):
        open_traces(path)


def test_a_later_format_is_refused(saved):
    with h5py.File(saved[0], "r+") as file:
        file.attrs["leakgauge_format"] = 2
    with pytest.raises(InputError, match="format 2.*Upgrade"):
        open_traces(saved[0])


@pytest.mark.parametrize(
    ("samples", "columns"),
    [
        (np.ones((2, 3), np.int16), {"group": [0, 1]}),
        (np.ones((2, 4), np.int8), {"group": [0, 1]}),
        (np.ones((2, 3), np.int8), {"group": [0]}),
        (np.ones((2, 3), np.int8), {}),
    ],
)
def test_an_unlike_batch_is_refused_and_leaves_nothing(samples, columns, tmp_path):
    with pytest.raises(InputError), write_store(tmp_path / "new" / "a.h5") as append:
        append(np.ones((2, 3), np.int8), {"group": [0, 1]})
        append(samples, columns)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_overwrite_keeps_the_old_file(saved):
    path, before = saved[0], saved[0].read_bytes()
    with pytest.raises(KeyboardInterrupt), write_store(path, overwrite=True) as append:
        append(np.ones((2, 3)), {})
        assert list(path.parent.rglob("*.h5")) == [path]
        raise KeyboardInterrupt
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_campaign_is_sealed_by_size_and_a_missing_store_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SEAL_BYTES", 40)
    with store.CampaignWriter(tmp_path, scale=Scale(), provenance={}, seal_seconds=60) as writer:
        for value in range(7):
            writer.append(np.full((2, 10), value, np.int8), {"group": np.array([0, 1])})
            assert len(list(tmp_path.glob("*.h5"))) == (value + 1) // 2
    campaign = open_traces(tmp_path)
    assert campaign.read().samples[::2, 0].tolist() == list(range(7))
    assert campaign.warnings == ()
    (tmp_path / "000001.h5").unlink()
    assert "000001.h5 is missing" in open_traces(tmp_path).warnings[0].message


def test_convert_streams_a_selection_with_its_columns_and_scale(saved, tmp_path, monkeypatch):
    path, samples, columns = saved
    monkeypatch.setattr(batching, "BATCH_BYTES", 3_000)
    text = np.array([f"run {row} é" for row in range(300)])
    convert(open_traces(path, columns={"note": text}, traces=slice(9, 290)), tmp_path / "b.h5")
    copy = open_traces(tmp_path / "b.h5")
    batch = copy.read()
    np.testing.assert_array_equal(batch.samples, samples[9:290])
    np.testing.assert_array_equal(batch.columns["group"], columns["group"][9:290])
    assert batch.columns["note"].tolist() == text[9:290].tolist()
    assert copy.scale == Scale(1e-9, 0.5, 2)
    assert copy.origin.provenance["processing"][0]["traces"] == [9, 290]


def test_a_batch_that_is_kept_is_not_overwritten_by_later_ones(tmp_path, rng):
    samples = rng.integers(0, 256, (40, 600_000), dtype=np.uint8)
    np.save(tmp_path / "a.npy", samples)
    traces = open_traces(tmp_path / "a.npy")
    corners = [traces.read(slice(row, row + 10)).samples[3, :50] for row in range(0, 40, 10)]
    np.testing.assert_array_equal(corners, samples[3::10, :50])


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_write_that_fails_at_any_point_gives_one_error_and_no_crash(tmp_path):
    code = """if True:
        import resource, sys, numpy as np
        from leakgauge.errors import InputError
        from leakgauge.traces import store
        store.CHUNK_BYTES = 20_000
        for limit in [0, 100, 5_000, *range(30_000, 600_000, 37_000)]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            try:
                with store.write_store("a.h5") as append:
                    for _ in range(9):
                        append(np.ones((70, 1000), np.int8), {"group": np.ones(70)})
            except InputError as error:
                print(error)
    """
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.count("cannot write to .: File too large") == 19
    assert not list(tmp_path.iterdir())


def test_the_open_store_is_sealed_before_the_disk_is_full(tmp_path, monkeypatch):
    with store.CampaignWriter(tmp_path, scale=Scale(), provenance={}, seal_seconds=60) as writer:
        for _ in range(2):
            writer.append(np.ones((2, 10), np.int8), {})
        assert writer.n_sealed == 0
        monkeypatch.setattr(store, "RESERVE_BYTES", 2**70)
        writer.append(np.ones((2, 10), np.int8), {})
        assert writer.n_sealed == len(open_traces(tmp_path)) == 4


def test_converting_a_set_takes_far_less_memory_than_the_set(tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.int8, (4_000, 10_000))[-1] = 7
    monkeypatch.setattr(batching, "BATCH_BYTES", 1_000_000)
    traces = open_traces(tmp_path / "a.npy")
    tracemalloc.start()
    try:
        convert(traces, tmp_path / "b.h5")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert open_traces(tmp_path / "b.h5").read(slice(3_998, None)).samples[:, 0].tolist() == [0, 7]


@pytest.mark.parametrize("batches", [1, 40])
def test_a_small_store_is_not_padded(batches, tmp_path, rng):
    samples, groups = rng.integers(-99, 99, (1_200, 12), np.int8), np.arange(1_200) % 2 == 0
    with write_store(tmp_path / "a.h5") as append:
        for rows in np.split(np.arange(1_200), batches):
            append(samples[rows], {"group": groups[rows]})
    assert (tmp_path / "a.h5").stat().st_size < 24_000
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_equal((file["traces"][:], file["metadata/group"][:]), (samples, groups))
        assert file["traces"].fletcher32
