"""HDF5 files as other programs write them."""

import errno
import pickle
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

from leakgauge.analysis import ttest
from leakgauge.errors import InputError
from leakgauge.traces import batching, open_traces
from leakgauge.traces.formats import hdf5, row_bands

SAMPLES = np.random.default_rng(1).integers(1, 999, (60, 50), dtype=np.int16)


def saved(path, samples=SAMPLES, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("traces", data=samples, **options)
    return path


def test_blosc_zstd_and_lz4_are_loaded_only_for_a_file_that_needs_them_and_by_a_worker(tmp_path):
    saved(tmp_path / "gzip.h5", compression="gzip")
    for number, kind in enumerate([hdf5plugin.Blosc, hdf5plugin.Zstd, hdf5plugin.LZ4]):
        saved(tmp_path / f"{number}.h5", np.full((60, 50), number + 1), **kind())
    code = (
        "import pickle, sys; from leakgauge.traces import open_traces;"
        "open_traces('gzip.h5').read(); print('hdf5plugin' in sys.modules);"
        "print(pickle.load(sys.stdin.buffer).read().samples.sum())"
    )
    command, packed = [sys.executable, "-c", code], pickle.dumps(open_traces(tmp_path / "?.h5"))
    run = subprocess.run(command, cwd=tmp_path, input=packed, capture_output=True)
    assert run.stdout.split() == [b"False", b"18000"]


def test_an_unknown_filter_is_named_and_so_is_a_missing_extra(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"compression": 40_123, "allow_unknown_filter": True}
        file.create_dataset("traces", (4, 4), "i1", chunks=(4, 4), **options)
        file["traces"].id.write_direct_chunk((0, 0), b"packed")
    with pytest.raises(InputError, match="40123"):
        open_traces(tmp_path / "a.h5")
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(InputError, match=r"40123.*pip install .*\[hdf5plugin\]"):
        open_traces(tmp_path / "a.h5")


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP, errno.EAGAIN])
def test_a_file_system_without_locks_is_read_but_a_locked_file_is_not(code, tmp_path, monkeypatch):
    path, start = saved(tmp_path / "a.h5"), h5py.File.__init__

    def refusing_locks(self, name, *arguments, **options):
        if name == path and options.get("locking") is not False:
            raise OSError(code, "unable to lock file")
        start(self, name, *arguments, **options)

    monkeypatch.setattr(h5py.File, "__init__", refusing_locks)
    if code == errno.EAGAIN:
        with pytest.raises(InputError, match="locked"):
            open_traces(path)
    else:
        np.testing.assert_array_equal(open_traces(path), SAMPLES)


def test_a_file_that_the_caller_has_open_is_read(tmp_path):
    with h5py.File(saved(tmp_path / "a.h5")):
        np.testing.assert_array_equal(open_traces(tmp_path / "a.h5"), SAMPLES)


def virtual(folder, rows=60, whole=True):
    layout = h5py.VirtualLayout((rows, 50), SAMPLES.dtype)
    for start, name in ((0, "first.h5"), (30, "second.h5")):
        saved(folder / name, SAMPLES[start : start + 30])
        source = h5py.VirtualSource(name, "traces", (30, 50))
        layout[start : start + 30] = source if whole else source[:30, :]
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("traces", layout)
    return folder / "all.h5"


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("fault", ["missing", "short", "renamed", "unwritten"])
def test_a_virtual_dataset_is_refused_by_the_name_of_its_faulty_source(fault, whole, tmp_path):
    path, second = virtual(tmp_path, whole=whole), tmp_path / "second.h5"
    np.testing.assert_array_equal(open_traces(path), SAMPLES)
    with h5py.File(second, "w") as file:
        if fault == "unwritten":
            file.create_dataset("traces", (30, 50), "i2", chunks=(10, 50))[:10] = 1
        else:
            file["traces" if fault == "short" else "other"] = SAMPLES[:20]
    if fault == "missing":
        second.unlink()
    with pytest.raises(InputError, match="second.h5"):
        open_traces(path)


def test_a_virtual_dataset_with_unmapped_rows_is_refused(tmp_path):
    with pytest.raises(InputError, match="no source"):
        open_traces(virtual(tmp_path, rows=70))


def test_raw_storage_that_is_cut_short_or_missing_is_refused(tmp_path):
    raw = tmp_path / "samples.raw"
    raw.touch()
    path = saved(tmp_path / "a.h5", external=[(str(raw), 0, h5py.h5f.UNLIMITED)])
    np.testing.assert_array_equal(open_traces(path), SAMPLES)
    for damage in (lambda: raw.write_bytes(SAMPLES[:59].tobytes()), raw.unlink):
        damage()
        with pytest.raises(InputError, match="samples.raw"):
            open_traces(path)


@pytest.mark.parametrize(("name", "target"), [("traces", "traces"), ("run", "/")])
def test_a_link_to_another_file_is_followed_or_named(name, target, tmp_path):
    other = saved(tmp_path / "other.h5", np.tile(SAMPLES, 9), chunks=(60, 450), fletcher32=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[name] = h5py.ExternalLink("other.h5", target)
        file["calibration"] = np.ones((5, 100))
    np.testing.assert_array_equal(open_traces(tmp_path / "a.h5"), np.tile(SAMPLES, 9))
    other.unlink()
    with pytest.raises(InputError, match="other.h5"):
        open_traces(tmp_path / "a.h5")


@pytest.mark.parametrize("band_bytes", [400, 1 << 25])
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("chunks", [(60, 4), (25, 7), (60, 50)])
def test_row_bands_are_unpacked_once(chunks, transpose, band_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "MOST_ROWS", 4)
    monkeypatch.setattr(row_bands, "BATCH_BYTES", band_bytes)
    monkeypatch.setattr(row_bands, "STRIP_BYTES", 1_000)
    stored, chunks = (SAMPLES.T, chunks[::-1]) if transpose else (SAMPLES, chunks)
    path = saved(tmp_path / "a.h5", stored, chunks=chunks, compression="gzip")
    traces = open_traces(path, transpose=transpose)
    read, touched = hdf5.Hdf5Array.__getitem__, []

    def counted(self, key):
        spans = zip(key, chunks, strict=True)
        touched.append(np.prod([-(-span.stop // n) - span.start // n for span, n in spans]))
        return read(self, key)

    monkeypatch.setattr(hdf5.Hdf5Array, "__getitem__", counted)
    np.testing.assert_array_equal(traces, SAMPLES)
    with h5py.File(path) as file:
        assert sum(touched) == file["traces"].id.get_num_chunks()
    np.testing.assert_array_equal(
        traces.read(slice(3, 55), slice(5, 41)).samples, SAMPLES[3:55, 5:41]
    )


@pytest.mark.parametrize("layout", [{}, {"chunks": (400, 12)}, {"fillvalue": -1}])
def test_rows_that_were_allocated_but_never_written_are_left_out(layout, tmp_path, rng):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        samples = file.create_dataset("traces", (400, 12), "f4", **layout)
        samples[30:380] = rng.normal(50, 1, (350, 12))
        file["group"] = np.r_[np.zeros(30, int), np.arange(370) % 2]
    result = ttest(tmp_path / "a.h5")
    assert (result.verdict, sum(result.n_traces)) == ("not_detected", 350)
