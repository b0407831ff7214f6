import bz2
import io
import re
import shutil
import struct
import zipfile
from pathlib import Path

import estraces
import numpy as np
import pytest
import trsfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from trsfile.parametermap import TraceParameterMap
from trsfile.traceparameter import ByteArrayParameter, IntegerArrayParameter

from leakgauge.errors import InputError
from leakgauge.traces import Scale, convert, open_traces, write_store
from leakgauge.traces.formats import unpacking
from leakgauge.traces.formats.lazy import FileArray
from leakgauge.traces.inputs import files

from . import written
from .written import trc_bytes

SAMPLES = np.random.default_rng(0).integers(-100, 100, (9, 20), dtype=np.int16)
DATA = np.random.default_rng(1).integers(0, 256, (9, 32), dtype=np.uint8)


def trs_bytes(data=DATA, count=9, more_tags=b""):
    header = b"\x41\x04" + struct.pack("<I", count) + b"\x42\x04\x14\0\0\0\x43\x01\x02" + more_tags
    header += b"\x44\x02" + struct.pack("<H", data.shape[1]) if data.shape[1] else b""
    return header + b"\x5f\0" + np.hstack([data, SAMPLES.view(np.uint8)]).tobytes()


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def project_files(segments=(("a_", 9, True),)):
    listing, held = "[Trace Management]\n", {}
    for at, (prefix, count, enabled) in enumerate(segments):
        listing += f"tracefile{at} = p_data\\traces\\config_{at}.cfg\nenabled{at} = {enabled}\n"
        config = f"[Trace Config]\nnumTraces = {count}\nprefix = {prefix}\nscopeSampleRate = 4\n"
        held[f"p_data/traces/config_{at}.cfg"] = config.encode()
        held[f"p_data/traces/{prefix}traces.npy"] = saved(np.save, np.r_[SAMPLES, SAMPLES[:1] * 0])
        held[f"p_data/traces/{prefix}textin.npy"] = saved(np.save, DATA[:, :16])
        held[f"p_data/traces/{prefix}knownkey.npy"] = saved(np.save, np.array(None))
    return {"p.cwp": listing.encode()} | held


def zip_bytes(held):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in held.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


@pytest.fixture
def opened(tmp_path):
    def open_bytes(content, **options):
        (tmp_path / "file").unlink(missing_ok=True)
        (tmp_path / "file").write_bytes(content)
        return open_traces(tmp_path / "file", **options)

    return open_bytes


def codes(traces):
    return [notice.code for notice in traces.warnings]


@pytest.mark.parametrize(
    "tags", [b"", b"\x7e\x03abc", b"\x46\x00", b"\x47\x82\x10\x27" + b"x" * 10_000, b"\x45\x00"]
)
@pytest.mark.parametrize("data", [DATA, DATA[:, :0]], ids=["data", "no data"])
def test_a_trs_with_unknown_empty_or_long_tags_is_read(tags, data, opened):
    traces = opened(trs_bytes(data, more_tags=tags))
    np.testing.assert_array_equal(traces.read().samples, SAMPLES)
    assert codes(traces) == ["data_field_assumed"] * bool(data.size)


def test_fields_are_cut_from_the_data_field(opened):
    np.testing.assert_array_equal(opened(trs_bytes()).column("ciphertext"), DATA[:, 16:])
    traces = opened(trs_bytes(), fields={"group": "0:1", "plaintext": "1:16"})
    np.testing.assert_array_equal(traces.column("group"), DATA[:, 0])
    np.testing.assert_array_equal(traces.column("plaintext", slice(2, 5)), DATA[2:5, 1:17])
    assert "ciphertext" not in traces.columns and not traces.warnings
    with pytest.raises(InputError, match="has 32 bytes"):
        opened(trs_bytes(), fields={"key": "17:16"})


def test_a_trs_that_claims_more_than_it_holds_gives_its_whole_traces_on_request(opened):
    with pytest.raises(InputError, match="8 whole traces of 4,000,000,000.*--traces :8"):
        opened(trs_bytes(count=4 * 10**9)[:-1])
    rescued = opened(trs_bytes()[:-1], traces=slice(8))
    np.testing.assert_array_equal(rescued.read().samples, SAMPLES[:8])


def test_a_trs_whose_count_was_never_filled_in_loses_no_trace(opened):
    traces = opened(trs_bytes(count=0))
    assert (len(traces), codes(traces)[0]) == (9, "more_traces")


@pytest.mark.parametrize("coding", list(trsfile.SampleCoding))
def test_what_trsfile_writes_is_read(coding, tmp_path):
    with trsfile.open(str(tmp_path / "a.trs"), "w") as file:
        for at, row in enumerate(SAMPLES):
            parameters = TraceParameterMap()
            parameters["INPUT"] = ByteArrayParameter(DATA[at, :16].tobytes())
            parameters["count"] = IntegerArrayParameter([-at])
            file.append(trsfile.Trace(coding, row, parameters, title=f"t{at}"))
    batch = open_traces(tmp_path / "a.trs").read()
    np.testing.assert_array_equal(batch.samples, SAMPLES)
    assert batch.samples.dtype == coding.format
    np.testing.assert_array_equal(batch.columns["plaintext"], DATA[:, :16])
    assert (batch.columns["count"][8], batch.columns["title"][8]) == (-8, b"t8")


@pytest.fixture
def store(tmp_path):
    def write(samples=SAMPLES):
        columns = {"plaintext": DATA[:, :16], "group": DATA[:, 16] % 2, "time": np.arange(9) / 4}
        columns["note"] = np.array([f"é{'x' * at}" for at in range(9)])
        with write_store(tmp_path / "a.h5", scale=Scale(0.5, 0.25, 3), expected_traces=9) as append:
            append(samples, columns)
        return open_traces(tmp_path / "a.h5")

    return write


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "i8", "f4", "f8"])
def test_trsfile_and_we_read_our_trs(dtype, store, tmp_path):
    samples = SAMPLES.astype(dtype)
    assert convert(store(samples), tmp_path / "a.trs") == ()
    with trsfile.open(str(tmp_path / "a.trs")) as file:
        np.testing.assert_array_equal([trace.samples for trace in file], samples)
        assert bytes(file[3].parameters["INPUT"].value) == DATA[3, :16].tobytes()
        assert file[3].parameters["time"].value == [0.75]
        assert file.get_header(trsfile.Header.SCALE_Y) == 0.25
    again = open_traces(tmp_path / "a.trs")
    np.testing.assert_array_equal(again.column("group"), DATA[:, 16] % 2)
    assert (again.scale, again.column("note")[2].decode()) == (Scale(0.5, 0.25, 3), "éxx")


def test_what_a_trs_cannot_hold_is_warned_of_or_refused(tmp_path):
    assert convert(open_traces(SAMPLES / 3), tmp_path / "a.trs")[0].code == "samples_rounded"
    with pytest.raises(InputError, match="beyond int32"):
        convert(open_traces(SAMPLES.astype(np.int64) << 40), tmp_path / "b.trs")
    assert [path.name for path in tmp_path.iterdir()] == ["a.trs"]


def test_estraces_opens_our_store(store):
    theirs = estraces.read_ths_from_ets_file(store().name)
    np.testing.assert_array_equal(theirs.samples[:], SAMPLES)
    np.testing.assert_array_equal(theirs.plaintext, DATA[:, :16])
    assert np.ravel(theirs[4].group) == DATA[4, 16] % 2


def test_an_npy_keeps_its_columns_beside_it_and_no_earlier_labels(store, tmp_path):
    path = tmp_path / "out" / "a.npy"
    assert convert(store(), path)[0].code == "scale_lost"
    np.testing.assert_array_equal(np.load(path), SAMPLES)
    assert np.load(path.with_suffix(".note.npy"))[2] == "éxx"
    for source in (path, path.parent):
        np.testing.assert_array_equal(open_traces(source).column("group"), DATA[:, 16] % 2)
    convert(open_traces(SAMPLES), path, overwrite=True)
    assert not {"group", "plaintext"} & set(open_traces(path).columns)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("prefix", [b"", b"#9000000000", b"\xff\xe9#9000000000"])
def test_trc_files_of_each_width_and_byte_order_are_read(order, width, prefix, opened):
    single = opened(trc_bytes(SAMPLES[:1], order, width, prefix)).read()
    np.testing.assert_equal((single.samples, single.columns), (SAMPLES[:1], {}))
    traces = opened(trc_bytes(SAMPLES, order, width, prefix))
    np.testing.assert_array_equal(traces.read().samples, SAMPLES)
    assert (traces.dtype.itemsize, traces.scale) == (width, Scale(0.25, 0.5, 2))
    assert traces.column("trigger_time").tolist() == list(range(0, 18, 2))


def test_many_files_are_opened_on_demand_and_may_be_cut_to_one_length(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FILES_REMEMBERED", 2)
    for at, row in enumerate(SAMPLES):
        (tmp_path / f"C2Trace{at:05}.trc").write_bytes(trc_bytes(row[None, : 20 - at % 2]))
    with pytest.raises(InputError, match="--samples :19"):
        open_traces(tmp_path)
    traces = open_traces(tmp_path, channel=2, samples=slice(3, 19))
    np.testing.assert_array_equal(traces.read().samples, SAMPLES[:, 3:19])


@pytest.mark.parametrize("dtype", ["int16", ">i2", "float32"])
def test_raw_files_need_their_type_and_length(dtype, opened):
    content = SAMPLES.astype(dtype).tobytes()
    np.testing.assert_array_equal(opened(content, dtype=dtype, length=20).read().samples, SAMPLES)
    for options, message in [
        ({}, "--dtype"),
        ({"dtype": "O", "length": 20}, "--dtype"),
        ({"dtype": dtype, "length": 21}, "--length is wrong.*--traces :8"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(content, **options)


def test_matlab_traces_in_columns_are_turned_by_their_plaintexts(opened):
    traces = opened(saved(savemat, {"traces": SAMPLES.T, "pt": DATA[:, :16].T}))
    batch = traces.read()
    np.testing.assert_equal((batch.samples, batch.columns), (SAMPLES, {"plaintext": DATA[:, :16]}))
    assert codes(traces) == ["transposed"]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("segments", "count", "warning"),
    [
        ([("a_", 9, True), ("b_", 4, True)], 13, None),
        ([("a_", 9, True), ("b_", 4, False)], 9, "4 traces are left out; 9 are read"),
        ([("a_", 7, True), ("a_", 9, True)], 9, "2 segments .* 16 traces.* 9 traces"),
    ],
)
def test_a_project_gives_its_listed_traces_and_warns_with_counts(
    segments, count, warning, zipped, tmp_path, opened
):
    (tmp_path / "p_data" / "traces").mkdir(parents=True)
    for name, content in project_files(segments).items():
        (tmp_path / name).write_bytes(content)
    traces = opened(zip_bytes(project_files(segments))) if zipped else open_traces(tmp_path)
    batch = traces.read()
    np.testing.assert_array_equal(batch.samples, np.r_[SAMPLES, SAMPLES][:count])
    np.testing.assert_array_equal(batch.columns["plaintext"], np.r_[DATA, DATA][:count, :16])
    assert traces.scale.sample_interval == 0.25
    said = [each.message for each in traces.warnings if each.code.startswith("segment")]
    assert re.search(warning, said[0]) if warning else not said


@pytest.mark.parametrize("name", ["../a.npy", "/a.npy", "C:\\a.npy", "b\\..\\..\\a.npy"])
def test_a_zip_that_leaves_its_folder_is_refused(name, opened):
    with pytest.raises(InputError, match="outside its folder"):
        opened(zip_bytes(project_files() | {name: b""}))


def test_a_zip_that_unpacks_past_the_limit_is_refused_unread(opened, monkeypatch):
    content = zip_bytes({"traces.npy": saved(np.save, np.zeros((1_000, 1_000), np.int8))})
    monkeypatch.setattr(unpacking.limits, "UNPACKED_BYTES", 10**6)
    with pytest.raises(InputError, match="past the limit"):
        opened(content)


def our_trs(folder):
    traces = open_traces(SAMPLES, columns={"plaintext": DATA[:, :16], "time": np.arange(9.0)})
    convert(traces, folder / "whole.trs", overwrite=True)
    return (folder / "whole.trs").read_bytes()


VARIABLES = {"traces": SAMPLES, "pt": DATA[:, :16], "Tinterval": 0.5}
WHOLE_FILES = {
    "trs 1": lambda _: trs_bytes(more_tags=b"\x4b\x04\0\0\0\x3f\x6b\x01\x00\x6e\x01\x10"),
    "trs 2": our_trs,
    "trc": lambda _: trc_bytes(SAMPLES),
    "npy": lambda _: saved(np.save, SAMPLES),
    "npz": lambda _: saved(np.savez, **VARIABLES),
    "mat 4": lambda _: saved(savemat, VARIABLES, format="4"),
    "mat 5": lambda _: saved(savemat, {"run": VARIABLES, "x": 1.0}),
    "mat 7": lambda _: saved(savemat, VARIABLES, do_compression=True),
    "project": lambda _: zip_bytes(project_files()),
    "trc.bz2": lambda _: bz2.compress(trc_bytes(SAMPLES)),
    "wfm": lambda _: written.wfm_bytes(SAMPLES),
    "isf": lambda _: written.isf_bytes(SAMPLES),
    "Keysight bin": lambda _: written.keysight_bytes(written.keysight_segments(SAMPLES)),
    "structured npy": lambda _: saved(np.save, SAMPLES.view([("traces", "i2", 20)]).ravel()),
    "csv": lambda _: (
        b"Segments,1,SegmentSize,9\nTime,Ampl\n"
        + b"".join(b"%d.5e-9,%d\n" % pair for pair in enumerate(SAMPLES[:, 0]))
    ),
}


FAULTS = st.tuples(st.integers(0, 400) | st.integers(-300, -1), st.binary(max_size=4))


@pytest.mark.parametrize("tries", [15, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", WHOLE_FILES)
def test_a_cut_or_corrupted_file_gives_a_message_or_a_valid_set(kind, tries, opened, tmp_path):
    whole = WHOLE_FILES[kind](tmp_path)

    @settings(max_examples=tries)
    @given(cut=st.none() | st.integers(0, 2_000), faults=st.lists(FAULTS, max_size=4))
    def check(cut, faults):
        content = bytearray(whole)
        for at, patch in faults:
            at %= len(content)
            content[at : at + len(patch)] = patch
        try:
            traces = opened(content[:cut])
            batch = traces.read()
        except InputError as error:
            assert "file" in str(error)
            return
        assert batch.samples.shape == (len(traces), traces.n_samples)
        assert all(len(values) == len(traces) for values in batch.columns.values())
        if not faults and kind != "csv":
            np.testing.assert_array_equal(batch.samples, SAMPLES)

    check()


def zipped_zarr(folder, **storage):
    project = written.write_zarr(folder / "project", SAMPLES, DATA, 4, **storage)
    archive = Path(shutil.make_archive(folder / "file", "zip", project))
    shutil.rmtree(project)
    return archive


# Each writes its files into a folder, and returns the name to open.
WHOLE_SETS = {
    "Keysight h5": lambda at: written.write_keysight_h5(at / "file", {"Channel 1": SAMPLES}),
    "R&S bin": lambda at: written.write_rohde_schwarz(at / "file.bin", [SAMPLES], stamps=True),
    "R&S csv": lambda at: written.write_rohde_schwarz(at / "file.csv", [SAMPLES]),
    "SQLite": lambda at: written.write_opentitan(at / "file", SAMPLES + 100, DATA),
    "SMAesH": lambda at: written.write_smaesh(at, SAMPLES, DATA, 5),
    "zarr": lambda at: written.write_zarr(at, SAMPLES, DATA, 5),
    "zarr, compressed": lambda at: written.write_zarr(at, SAMPLES, DATA, 5, compressors="auto"),
    "zarr, zipped": zipped_zarr,
}


@pytest.fixture(scope="module", params=WHOLE_SETS)
def whole_set(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole_set")
    name = WHOLE_SETS[request.param](folder)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return name, files, open_traces(name).read().samples


@pytest.mark.slow
@given(data=st.data())
def test_a_set_with_a_cut_or_corrupted_file_gives_a_message_or_a_valid_set(whole_set, data):
    name, files, samples = whole_set
    path = data.draw(st.sampled_from(files))
    whole = path.read_bytes()
    content, places = bytearray(whole), st.integers(0, len(whole) - 1)
    faults = data.draw(st.lists(st.tuples(places, st.binary(min_size=1, max_size=2)), max_size=2))
    for at, patch in faults:
        content[at : at + len(patch)] = patch
    path.write_bytes(content if faults else content[: data.draw(places)])
    try:
        traces = open_traces(name)
        batch = traces.read()
    except InputError as error:
        assert "whole_set" in str(error)
        return
    finally:
        path.write_bytes(whole)
    assert batch.samples.shape == (len(traces), traces.n_samples)
    assert all(len(values) == len(traces) for values in batch.columns.values())
    if not faults and not traces.warnings and path.suffix != ".csv":
        np.testing.assert_array_equal(batch.samples, samples)


def test_a_zipped_projects_segments_do_not_all_stay_unpacked(opened, monkeypatch):
    monkeypatch.setattr(unpacking, "SMALL_BYTES_KEPT", 0)
    traces = opened(zip_bytes(project_files([(f"{at}_", 9, True) for at in range(8)])))
    np.testing.assert_array_equal(traces.read().samples, np.tile(SAMPLES, (8, 1)))
    kept = [name for members in unpacking._kept.values() for name in members]
    assert sum(name.endswith("traces.npy") for name in kept) <= unpacking.LARGE_FILES_KEPT


def test_a_column_major_matrix_is_fetched_once_in_batches_of_any_size(tmp_path, rng, monkeypatch):
    samples = rng.integers(-99, 99, (2_500, 30), np.int16)
    np.save(path := tmp_path / "a.npy", np.asfortranarray(samples))
    traces, fill, fetched = open_traces(path), FileArray._fill, []

    def counted(self, file, position, target):
        fetched.append(len(target) * (not self.source.takes_turns))
        fill(self, file, position, target)

    monkeypatch.setattr(FileArray, "_fill", counted)
    batches = [traces.read(slice(at, at + 70)).samples for at in range(0, 2_500, 70)]
    np.testing.assert_array_equal(np.vstack(batches), samples)
    assert sum(fetched) <= 3 * samples.nbytes  # Each of three bands passes over the file.
