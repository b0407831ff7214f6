import numpy as np
import pytest

from leakgauge.errors import InputError
from leakgauge.traces import open_traces

SAMPLES = np.random.default_rng(0).integers(-90, 90, (12, 20), dtype=np.int16)
TEXTS = np.random.default_rng(1).integers(0, 256, (12, 16), dtype=np.uint8)
GROUPS = TEXTS[:, 0] & 1
WRITERS = {
    "npy": np.save,
    "bin": lambda path, rows: rows.tofile(path),
    "txt": lambda path, rows: path.write_text(
        "\n".join(row.tobytes().hex() for row in np.atleast_2d(rows))
    ),
}


def column(name, source, traces=SAMPLES):
    return open_traces(traces, columns={name: str(source)}).column(name)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("n_files", [3, 12])
def test_a_folders_files_follow_each_other_in_natural_order(n_files, suffix, tmp_path):
    for number, rows in enumerate(np.split(TEXTS, n_files), 9):
        WRITERS[suffix](tmp_path / f"textin_{number}.{suffix}", rows.squeeze())
        WRITERS[suffix](tmp_path / f"textout_{number}.{suffix}", ~rows.squeeze())
    (tmp_path / "README").write_text("Bench 2")
    np.testing.assert_array_equal(column("plaintext", tmp_path), TEXTS)
    with pytest.raises(InputError, match="one series"):
        column("masks", tmp_path)
    (tmp_path / f"textin_10.{suffix}").unlink()
    with pytest.raises(InputError, match="12 traces"):
        column("plaintext", tmp_path)


@pytest.mark.parametrize("n_files", [2, 12])
def test_a_folder_gives_groups(n_files, tmp_path):
    for number, labels in enumerate(np.split(GROUPS, n_files)):
        np.savetxt(tmp_path / f"{number}.txt", labels, "%d")
    np.testing.assert_array_equal(open_traces(SAMPLES, groups=tmp_path).column("group"), GROUPS)


def test_two_folders_that_lost_different_files_are_not_paired(tmp_path):
    for name, rows, lost in (("traces", SAMPLES, 3), ("texts", TEXTS, 7)):
        (tmp_path / name).mkdir()
        for number in set(range(12)) - {lost}:
            np.save(tmp_path / name / f"{number}.npy", rows[number])
    with pytest.raises(InputError, match="3.npy would go with .*4.npy"):
        column("plaintext", tmp_path / "texts", tmp_path / "traces")


@pytest.mark.parametrize(
    ("name", "values", "width"),
    [("plaintext", TEXTS, ""), ("plaintext", TEXTS[:, :8], ":8"), ("group", GROUPS, "")],
)
def test_a_raw_file_has_a_row_a_trace(name, values, width, tmp_path):
    values.tofile(tmp_path / "input")
    np.testing.assert_array_equal(column(name, f"{tmp_path / 'input'}{width}"), values)


@pytest.mark.parametrize("size", [16, 32])
def test_one_raw_key_serves_all_traces(size, tmp_path):
    (key := TEXTS.ravel()[:size]).tofile(tmp_path / "key")
    np.testing.assert_array_equal(column("key", tmp_path / "key"), [key] * 12)


@pytest.mark.parametrize("values", [TEXTS[:6], np.r_[TEXTS, TEXTS], TEXTS.astype(np.int32)])
def test_a_raw_file_of_another_size_is_not_given_another_width(values, tmp_path):
    values.tofile(tmp_path / "input")
    with pytest.raises(InputError, match="12 raw rows of 16"):
        column("plaintext", tmp_path / "input")


@pytest.mark.parametrize("align", [False, True])
def test_a_structured_array_gives_its_fields(align, tmp_path):
    fields = [("is_random", "u1"), ("trace", ">i2", 20), ("pt", "u1", 16), ("time", "f8")]
    records = np.zeros(12, np.dtype(fields, align=align))
    records["is_random"], records["trace"], records["pt"] = GROUPS, SAMPLES, TEXTS
    np.save(path := tmp_path / "run.npy", records)
    np.testing.assert_array_equal(column("plaintext", path), TEXTS)
    np.testing.assert_array_equal(column("group", f"{path}:is_random"), GROUPS)
    for unclear in (path, f"{path}:fixed"):
        with pytest.raises(InputError, match="is_random.*run.npy:NAME"):
            column("group", unclear)
    batch = open_traces(path).read()
    np.testing.assert_array_equal(batch.samples, SAMPLES)
    np.testing.assert_array_equal(batch.columns["plaintext"], TEXTS)


def test_a_file_whose_field_is_a_column_is_no_trace_file_of_its_folder(tmp_path):
    np.save(tmp_path / "run.npy", SAMPLES)
    np.save(tmp_path / "facts.npy", np.rec.fromarrays([GROUPS, 1 - GROUPS], names="a,b"))
    traces = open_traces(tmp_path, groups=f"{tmp_path / 'facts.npy'}:b")
    np.testing.assert_array_equal(traces.column("group"), 1 - GROUPS)


@pytest.mark.parametrize("as_file", [False, True])
def test_blank_traces_after_a_columns_end_are_left_out(as_file, tmp_path):
    np.save(tmp_path / "texts.npy", TEXTS)
    columns = {"plaintext": tmp_path / "texts.npy" if as_file else TEXTS, "ciphertext": TEXTS}
    opened = open_traces(np.pad(SAMPLES, ((0, 3), (0, 0))), columns=columns, groups=GROUPS)
    np.testing.assert_array_equal(opened.read().samples, SAMPLES)
    assert [notice.code for notice in opened.warnings] == ["blank_traces"]


@pytest.mark.parametrize(("blank", "n_rows"), [((0, 3), 11), ((1, 2), 12), ((3, 0), 12)])
def test_other_blank_traces_do_not_excuse_a_short_column(blank, n_rows):
    with pytest.raises(InputError, match="15 traces"):
        open_traces(np.pad(SAMPLES, (blank, (0, 0))), columns={"plaintext": TEXTS[:n_rows]})


@pytest.mark.parametrize("spelt", [bytes, bytearray, lambda row: bytes(row).hex().encode()])
def test_a_list_of_bytes_is_a_column_of_blocks(spelt):
    texts = TEXTS * (np.arange(16) < 15).astype(np.uint8)
    opened = open_traces(SAMPLES, columns={"plaintext": list(map(spelt, texts))})
    np.testing.assert_array_equal(opened.column("plaintext"), texts)
