import numpy as np
import pytest

from leakgauge.errors import InputError
from leakgauge.traces import open_traces
from leakgauge.traces.inputs.groups import group_labels

VALUES = np.random.default_rng(0).integers(-9_000, 9_000, (12, 6)) / 16
BLOCKS = np.random.default_rng(1).integers(0, 256, (12, 16), dtype=np.uint8)
BLOCKS[0] = 0
GROUPS = [0, 1, 1, 0, 0, 1, 0, 1, 1, 1, 0, 0]
WORDS = [("fixed", "random")[group] for group in GROUPS]

SAVED_AS = {
    "plain": lambda text: text.encode(),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n") + "\n\n").encode(),
    "a title": lambda text: f"Run 7 at 5 µs, bench 2\n\n{text}".encode("cp1252"),
}


def lines(rows, separator=",", cell=str):
    return "\n".join(separator.join(map(cell, row)) for row in rows)


def comma(value):
    return str(value).replace(".", ",")


TABLES = {
    "commas": lines(VALUES),
    "spaces": lines(VALUES, "  ", "{:.18e}".format),
    "tabs": lines(VALUES, "\t"),
    "semicolons and decimal commas": lines(VALUES, ";", comma),
    "spaces and decimal commas": lines(VALUES, " ", comma),
    "quoted decimal commas": lines(VALUES, ",", lambda value: f'"{comma(value)}"'),
    "trailing separators": lines(VALUES).replace("\n", ",\n") + ",\n,,,,,,",
    "a header": "s0,s1,s2,s3,s4,s5\n" + lines(VALUES),
    "a date above": "2024-01-02\n" + lines(VALUES),
    "a comment": "# made by savetxt\n" + lines(VALUES, " "),
    "pandas without an index": "0,1,2,3,4,5\n" + lines(VALUES),
    "pandas": ",0,1,2,3,4,5\n" + lines([at, *row] for at, row in enumerate(VALUES)),
    "printed lists": "\n".join(str(row) for row in VALUES.tolist()),
    "labels among the samples": "label,a,b,c,d,e,f\n"
    + lines([group, *row] for group, row in zip(GROUPS, VALUES, strict=True)),
}

TIMES = [f"{step * 2e-9:.3e}" for step in range(12)]
PAIRS = list(zip(TIMES, VALUES[:, 0], strict=True))
EXPORTS = {
    "LeCroy": "LECROYWR,1,Waveform\nSegments,1,SegmentSize,12\nSegment,TrigTime,TimeSinceSegment1\n"
    "#1,01-Jan-2020 10:00:00,0\nTime,Ampl\n" + lines(PAIRS),
    "Keysight": "x-axis,1\nsecond,Volt\n" + lines(PAIRS),
    "PicoScope in German": "Zeit;Kanal A\n(ns);(V)\n\n"
    + lines(((2.0 * at, value) for at, value in enumerate(VALUES[:, 0])), ";", comma),
    "Rigol": "X,CH1,Start,Increment,\nSequence,Volt,-1e-7,2e-9\n"
    + lines((at + 22, value, "") for at, value in enumerate(VALUES[:, 0])),
    "all quoted": '"Time","CH1"\n' + lines(PAIRS, ",", '"{}"'.format),
    "no header": lines(PAIRS, " "),
}

HEX = [block.tobytes() for block in BLOCKS]
BYTE_COLUMNS = {
    "hex": "\n".join(block.hex() for block in HEX),
    "upper case with 0x": "\n".join("0x" + block.hex().upper() for block in HEX),
    "0x without leading zeros": "\n".join(hex(int.from_bytes(block)) for block in HEX),
    "spaced": "\n".join(block.hex(" ") for block in HEX),
    "in words": "\n".join(block.hex(" ", 4) for block in HEX),
    "colons": "\n".join(block.hex(":") for block in HEX),
    "C bytes": lines(BLOCKS, ", ", "0x{:02x}".format),
    "decimal": lines(BLOCKS, ";"),
    "savetxt": lines(BLOCKS, " ", "{:.18e}".format),
    "a header": "Plaintext\n" + "\n".join(block.hex(" ") for block in HEX),
    "numbered headers": lines([[f"pt{at}" for at in range(16)], *BLOCKS]),
    "among others": "nr,textin,textout\n"
    + lines((at, block.hex(" "), block[::-1].hex()) for at, block in enumerate(HEX)),
}
GROUP_COLUMNS = {
    "digits": "\n".join(map(str, GROUPS)),
    "one row": ",".join(map(str, GROUPS)),
    "savetxt": "\n".join(f"{group:.18e}" for group in GROUPS),
    "decimal commas": "\n".join(f"{group},0" for group in GROUPS),
    "words": "\n".join(WORDS).title(),
    "a header": "set\n" + "\n".join(WORDS),
    "an index": lines(enumerate(GROUPS)),
    "pandas": ",0\n" + lines(enumerate(GROUPS)),
    "among others": "file;Group;time\n"
    + lines(((f"t{at}.trc", word, "0,5") for at, word in enumerate(WORDS)), ";"),
}


@pytest.fixture(params=SAVED_AS)
def save(request, tmp_path):
    def write(text):
        (tmp_path / "file.txt").write_bytes(SAVED_AS[request.param](text))
        return tmp_path / "file.txt"

    return write


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_has_one_trace_a_row(kind, save):
    np.testing.assert_array_equal(open_traces(save(TABLES[kind])).read().samples, VALUES)


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_is_one_trace_with_its_interval(kind, save):
    traces = open_traces(save(EXPORTS[kind]))
    np.testing.assert_array_equal(traces.read().samples, VALUES.T[:1])
    assert traces.scale.sample_interval == pytest.approx(2e-9, abs=0, rel=1e-6)


@pytest.mark.parametrize("kind", BYTE_COLUMNS)
def test_bytes_are_read_as_people_write_them(kind, save):
    traces = open_traces(VALUES, columns={"plaintext": save(BYTE_COLUMNS[kind])})
    np.testing.assert_array_equal(traces.column("plaintext"), BLOCKS, strict=True)


@pytest.mark.parametrize("kind", GROUP_COLUMNS)
def test_groups_are_read_as_people_write_them(kind, save):
    column = open_traces(VALUES, groups=save(GROUP_COLUMNS[kind])).column("group")
    assert group_labels(column).tolist() == GROUPS


def with_first_column(header, cells=GROUPS, separator=","):
    rows = ([cell, *row] for cell, row in zip(cells, VALUES, strict=True))
    return f"{header}\n" + lines(rows, separator)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (with_first_column("group,s0,s1,s2,s3,s4,s5\n-,mV,mV,mV,mV,mV,mV"), "group"),
        (with_first_column("is_fixed,s0,s1,s2,s3,s4,s5"), "is_fixed"),
        (with_first_column("y,0,1,2,3,4,5"), "y"),
        (with_first_column("# label s0 s1 s2 s3 s4 s5", separator=" "), "label"),
    ],
    ids=["over units", "unknown name", "beside numbers", "by savetxt"],
)
def test_a_named_column_is_no_sample(text, column, save):
    batch = open_traces(save(text)).read()
    np.testing.assert_equal((batch.samples, batch.columns), (VALUES, {column: GROUPS}))


def test_an_index_with_gaps_is_no_sample(save):
    traces = open_traces(save(with_first_column(",0,1,2,3,4,5", np.arange(12) ** 2)))
    np.testing.assert_array_equal(traces.read().samples, VALUES)
    assert "column_left_out" in [notice.code for notice in traces.warnings]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_microseconds_are_known_in_any_encoding(encoding, tmp_path):
    text = "Time (µs),CH1 (µV)\n" + lines((at / 4, value) for at, value in enumerate(VALUES[0]))
    (tmp_path / "a.csv").write_text(text, encoding)
    scale = open_traces(tmp_path / "a.csv").scale
    assert (scale.sample_interval, scale.gain) == pytest.approx((0.25e-6, 1e-6))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_fault_far_into_a_file_has_its_line(end, tmp_path):
    rows = ["1.5,2.5,3.5,4"] * 20_000  # Lines are parsed 16,385 at a time.
    rows[19_000] = "1.5,2.5,3.5,4,5"
    (tmp_path / "a.csv").write_text(end.join(rows), newline="")
    with pytest.raises(InputError, match="line 19001:"):
        open_traces(tmp_path / "a.csv").read()


def test_a_line_without_end_is_refused_by_its_limit(tmp_path):
    (tmp_path / "a.csv").write_text("1.5," * 5_000_000)
    with pytest.raises(InputError, match="16,777,216"):
        open_traces(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trace,group\n" + lines(sorted(enumerate(GROUPS), key=lambda row: row[1])), "Sort"),
        ("group\nO\n" + "\n".join(map(str, GROUPS[1:])), r"line 2 \('O'\)"),
    ],
    ids=["sorted by group", "a slip in the first row"],
)
def test_faulty_labels_are_refused_with_the_cause(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_traces(VALUES, groups=tmp_path / "a.csv")


def test_one_value_a_line_with_decimal_commas_is_one_trace(save):
    traces = open_traces(save("Ampl\n" + "\n".join(map(comma, VALUES[:, 0]))))
    np.testing.assert_array_equal(traces.read().samples, VALUES.T[:1])


def test_a_faulty_first_time_does_not_shift_the_trace(save):
    traces = open_traces(save(EXPORTS["Keysight"].replace(TIMES[0], "n/a")))
    np.testing.assert_array_equal(traces.read().samples, VALUES.T[:1])


def test_one_key_in_a_file_serves_all_traces(save):
    keys = open_traces(VALUES, columns={"key": save("00112233445566778899001122334455")})
    assert keys.column("key")[11].tobytes().hex() == "00112233445566778899001122334455"


def test_a_sequence_export_has_a_trace_a_segment_and_millivolts_a_gain(tmp_path):
    text = EXPORTS["LeCroy"].replace("1,SegmentSize,12", "3,SegmentSize,4")
    (tmp_path / "a.csv").write_text(text.replace("Ampl", "Ampl (mV)"))
    traces = open_traces(tmp_path / "a.csv")
    np.testing.assert_array_equal(traces.read().samples, VALUES[:, 0].reshape(3, 4))
    assert traces.scale.gain == 1e-3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(VALUES).replace(str(VALUES[4, 2]), "n/a"), "line 5: cell 3, 'n/a'"),
        (lines(VALUES).replace(str(VALUES[0, 2]), ""), "line 1: cell 3"),
        (lines(VALUES).replace(f",{VALUES[4, 2]}", ""), "line 5: it has 5 cells"),
        (lines(VALUES).replace(f",{VALUES[4, 2]}", ",1,2"), "line 5: it has 7 cells"),
        (lines(VALUES).replace(str(VALUES[4, 2]), "NaN"), "trace 4 .* nan at sample 2"),
        (lines(VALUES)[:-25], "truncated.* 11 whole.*--traces :11"),
        (EXPORTS["LeCroy"].rpartition("\n")[0], "announces 12 samples, and has 11"),
        (EXPORTS["Keysight"].replace(str(VALUES[0, 0]), "n/a"), "line 3: cell 2"),
        ("1,234;17\n15;2,345\n", "decimals or thousands"),
        ("120,135\n98,77\n101,140\n", "one number or two"),
        (with_first_column(""), "column 1 holds only 0 and 1"),
        (with_first_column("", np.arange(12) ** 2 + 0.5), "column 1 rises"),
        ("iv0,iv1,iv2,s0,s1,s2\n" + lines(VALUES), "'iv0'.*'s0'"),
        (EXPORTS["Keysight"].replace(",-", ",~"), "line .*: cell 2"),
        ("Dear colleague,\nthe traces follow.\n", "no rows of numbers"),
    ],
)
def test_a_faulty_table_is_refused_with_its_place(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_traces(tmp_path / "a.csv").read()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BYTE_COLUMNS["hex"].replace(HEX[5].hex(), HEX[5].hex()[2:]), "line 6"),
        (BYTE_COLUMNS["hex"].replace(HEX[5].hex(), "zz" + HEX[5].hex()[2:]), "line 6"),
        (BYTE_COLUMNS["spaced"].replace(HEX[5].hex(" "), HEX[5].hex(" ")[3:]), "line 6"),
        (lines(np.full((12, 16), 42), " "), "decimal or hex"),
    ],
)
def test_faulty_or_ambiguous_bytes_are_refused(text, message, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        open_traces(VALUES, columns={"plaintext": tmp_path / "a.txt"})


def test_a_folder_of_exports_keeps_channels_apart_and_finds_its_labels(tmp_path):
    for at, row in enumerate(VALUES):
        for channel, sign in ((1, 1), (3, -1)):
            path = tmp_path / f"C{channel}--Trace--{at:05}.txt"
            path.write_text("Time,Ampl\n" + lines(zip(TIMES, sign * row, strict=False)))
    (tmp_path / "README.txt").write_text("Two channels.")
    (tmp_path / "groups.txt").write_text(GROUP_COLUMNS["digits"])
    with pytest.raises(InputError, match="channels 1, 3.*--channel"):
        open_traces(tmp_path)
    batch = open_traces(tmp_path, channel=3).read()
    np.testing.assert_equal((batch.samples, batch.columns), (-VALUES, {"group": GROUPS}))


@pytest.mark.parametrize(
    "text", ['"9,466.5",300.0\n"-6,216.0",97.5\n', "9.466,5;300,0\n-6.216,0;97,5\n"]
)
def test_a_spreadsheet_s_separators_of_thousands_are_read(text, tmp_path):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    assert open_traces(tmp_path / "a.csv").read().samples.tolist() == [[9466.5, 300], [-6216, 97.5]]


@pytest.mark.parametrize(
    "titles",
    [
        "0 ns,440 ns,880 ns,960 ns,990 ns,1.012 us",
        "0,2ns,4ns,6ns,8ns,10ns",
        "X0,X1e.09,X2e.09,X3e.09,X4e.09,X5e.09",
        "s7,s8,s9,sa,s10,s11",
        "trace,Unnamed: 1,Unnamed: 2,Unnamed: 3,Unnamed: 4,Unnamed: 5",
    ],
)
def test_no_sample_is_lost_for_its_title(titles, save):
    samples = open_traces(save(f"{titles}\n" + lines(VALUES, ","))).read().samples
    np.testing.assert_array_equal(samples, VALUES)


def test_an_odd_title_over_what_looks_like_a_sample_is_refused(save):
    with pytest.raises(InputError, match="'peak'"):
        open_traces(save("s0,s1,s2,s3,s4,peak\n" + lines(VALUES, ",")))


NOISE = np.random.default_rng(2).integers(900, 3_000, (450, 10))
TITLES, LABELS = [f"s{at}" for at in range(10)], np.arange(450) * 7 % 11 % 2
NUMBERED = [[at, *row] for at, row in enumerate(NOISE)]


def written(tmp_path, rows, separator=",", cell=str):
    (tmp_path / "a.csv").write_text(lines(rows, separator, cell), encoding="utf-8")
    return tmp_path / "a.csv"


def with_cells(column, rows, cell):
    cells = NOISE.astype(object)
    cells[rows, column] = cell
    return cells.tolist()


@pytest.mark.parametrize(
    "rows",
    [
        [["trace", *TITLES], *NUMBERED, [], ["Total", *NOISE.sum(0)], ["Max:", *NOISE.max(0)]],
        [np.arange(10) * 0.5e-9, *NOISE],
        [range(100, 110), *NOISE],
        [["group", *np.arange(10) / 2], *np.c_[LABELS, NOISE]],
        [[*TITLES, "y"], *np.c_[np.arange(1, 451), NOISE, LABELS]],
    ],
    ids=["totals", "times as titles", "titles from 100", "times beside a name", "by R"],
)
def test_titles_and_totals_are_no_traces(rows, tmp_path):
    np.testing.assert_array_equal(open_traces(written(tmp_path, rows)), NOISE)


def test_rows_that_are_named_like_totals_throughout_are_kept(tmp_path):
    rows = [[("min", "max")[label], *row] for label, row in zip(LABELS, NOISE, strict=True)]
    np.testing.assert_array_equal(open_traces(written(tmp_path, rows)), NOISE)


@pytest.mark.parametrize(
    ("rows", "place"),
    [
        ([*NOISE, NOISE.sum(0)], "line 451"),
        ([*NOISE, NOISE.mean(0).round(3)], "line 451"),
        ([range(10), *NOISE[:30], range(10), *NOISE[30:]], "line 32"),
        ([NOISE[0, :5], *NOISE[1:]], "line 1"),
        (with_cells(0, 9, "####"), "line 10"),
        (with_cells(4, slice(300, None), ""), "line 301"),
        ([TITLES, *with_cells(4, slice(None), "over")], "line 2"),
        ([range(11), *np.c_[NOISE, LABELS]], "column 10"),
        (np.c_[np.arange(450) > 420, NOISE], "column 1"),
        (np.c_[NOISE, 2 * LABELS - 1], "column 11"),
        (np.c_[np.arange(450) * 7 % 450, NOISE], "column 1"),
        ([[*TITLES[:5], "heat", *TITLES[6:]], *NOISE], "'heat'"),
        ([[f"{cell / 1_000:.3f}".replace(".", ",") for cell in row] for row in NOISE], "decimals"),
    ],
)
def test_what_could_pass_for_a_trace_or_a_sample_is_refused_by_its_place(rows, place, tmp_path):
    with pytest.raises(InputError, match=place + r"(?!\d)"):
        open_traces(written(tmp_path, rows)).read()


@pytest.mark.parametrize("mark", ["\xa0", "\u202f", "\u2019", "'", "."])
def test_thousands_are_read_unless_they_could_be_decimals(mark, tmp_path):
    path = written(tmp_path, NOISE, ";", lambda cell: f"{cell:,}".replace(",", mark))
    if mark == ".":
        with pytest.raises(InputError, match="thousands"):
            open_traces(path)
    else:
        np.testing.assert_array_equal(open_traces(path), NOISE)


@pytest.mark.parametrize("titles", [["", "Time", "Ampl"], ["sample", "ch_a", "ch_b"]])
def test_the_row_numbers_of_an_export_are_no_channel(titles, tmp_path):
    rows = zip(range(450), np.arange(450) * 1e-9, NOISE[:, 0], strict=True)
    traces = open_traces(written(tmp_path, [titles, *rows]), channel=1 + bool(titles[0]))
    np.testing.assert_array_equal(traces, NOISE.T[:1])


@pytest.mark.parametrize("title", ["", "trace_id", "Trace No.", "measurement"])
def test_labels_go_to_no_other_trace_than_their_number_says(title, tmp_path):
    rows = list(enumerate(LABELS))
    traces = open_traces(NOISE, groups=written(tmp_path, [[title, "group"], *rows]))
    np.testing.assert_array_equal(traces.column("group"), LABELS)
    path = written(tmp_path, [[title, "group"], *sorted(rows, key=lambda row: row[1])])
    with pytest.raises(InputError, match="Sort"):
        open_traces(NOISE, groups=path)


def test_columns_are_in_the_order_of_their_titles_numbers(tmp_path):
    order = sorted(range(16), key=str)
    path = written(tmp_path, [[f"s{at}" for at in order], *BLOCKS[:, order]])
    np.testing.assert_array_equal(open_traces(path), BLOCKS)
    for numbers, cells in ((order, BLOCKS[:, order]), (range(15, -1, -1), BLOCKS)):
        path = tmp_path / f"from {numbers[0]}.csv"
        path.write_text(lines([[f"pt{at}" for at in numbers], *cells]))
        found = open_traces(VALUES, columns={"plaintext": path}).column("plaintext")
        np.testing.assert_array_equal(found, BLOCKS)


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("plaintext", with_cells(3, 7, "NaN"), "line 8"),
        ("scores", with_cells(3, 7, "(12.5)"), "line 8"),
        ("plaintext", [["nr"], *np.arange(450)[:, np.newaxis]], "only the numbers"),
    ],
)
def test_a_column_of_other_things_than_its_numbers_is_refused(name, rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        open_traces(NOISE, columns={name: written(tmp_path, rows)})


def test_row_numbers_with_a_point_are_no_part_of_a_column(tmp_path):
    path = written(tmp_path, np.array(NUMBERED, float))
    np.testing.assert_array_equal(open_traces(NOISE, columns={"v": path}).column("v"), NOISE)


@pytest.mark.parametrize("values", [NOISE[:, 0] / 16, NOISE[:, 0] % 50 + 2_000])
def test_a_count_above_one_column_is_no_sample(values, tmp_path):
    path = written(tmp_path, [[450], *values[:, np.newaxis]])
    np.testing.assert_array_equal(open_traces(path), [values])


def test_a_first_sample_that_equals_the_count_by_chance_stays(tmp_path):
    values = np.r_[449, NOISE[1:, 0] % 50 + 430]
    np.testing.assert_array_equal(open_traces(written(tmp_path, values[:, np.newaxis])), [values])


def test_a_first_trace_of_words_shifts_no_labels(tmp_path):
    path = written(tmp_path, [TITLES, ["over"] * 10, *NOISE[1:]])
    with pytest.raises(InputError, match="450 labels.* 449 traces"):
        open_traces(path, groups=LABELS)


def test_titles_that_spell_hex_are_no_trace(tmp_path):
    samples = np.tile(NOISE, 2)
    path = written(tmp_path, [[f"f{at}" for at in range(20)], *samples])
    np.testing.assert_array_equal(open_traces(path), samples)


def test_untitled_inputs_are_not_taken_for_samples(tmp_path, rng):
    texts, codes = rng.integers(0, 256, (450, 16)), np.tile(NOISE % 60 + 90, 4)
    texts[LABELS == 0] = texts[0]
    key = np.broadcast_to(texts[0], texts.shape)
    for rows, place in (
        (np.c_[texts, codes], "1 to 16"),
        (np.c_[key, texts, NOISE], "17 to 32"),
        (np.c_[codes, texts, texts[::-1]], "41 to 72"),
    ):
        with pytest.raises(InputError, match=place):
            open_traces(written(tmp_path, rows))
    for samples in (np.tile(texts, 3), np.c_[texts[:, :5], codes]):
        np.testing.assert_array_equal(open_traces(written(tmp_path, samples)), samples)


@pytest.mark.parametrize("shape", ["noise", "a ramp of any phase"])
def test_untitled_inputs_are_told_from_samples_of_the_full_range(shape, tmp_path, rng):
    texts = rng.integers(0, 256, (150, 16))
    texts[::2] = texts[0]
    codes = rng.normal(128, 42, (150, 160)).clip(0, 255).astype(int)
    if shape != "noise":
        codes = (rng.integers(0, 256, (150, 1)) + 9 * np.arange(160)) % 256
    np.testing.assert_array_equal(open_traces(written(tmp_path, codes)), codes)
    for rows, place in ((np.c_[texts, codes], "1 to 16"), (np.c_[codes, texts], "161 to 176")):
        with pytest.raises(InputError, match=place):
            open_traces(written(tmp_path, rows))


def test_a_row_for_each_sample_is_refused(tmp_path):
    rows = ([*at, NOISE[at]] for at in np.ndindex(NOISE.shape))
    with pytest.raises(InputError, match="trace, sample, value"):
        open_traces(written(tmp_path, [["trace", "sample", "value"], *rows]))


@pytest.mark.parametrize(
    "titles",
    [
        "TIME (US),CH1 (MV) raw",
        "time_us,voltage_mV",
        "t/us,U/mV",
        "Time in us,CH1 in mV",
        "Time (microseconds),millivolts",
    ],
)
def test_units_are_known_as_people_write_them(titles, tmp_path):
    scale = open_traces(written(tmp_path, [[titles], *enumerate(NOISE[:, 0])])).scale
    assert (scale.sample_interval, scale.gain) == pytest.approx((1e-6, 1e-3))


@pytest.mark.parametrize("size", [45, 450])
@pytest.mark.parametrize("pause", [0, 1e-3], ids=["time starts anew", "time goes on"])
def test_the_times_of_an_export_show_its_segments(size, pause, tmp_path):
    samples = NOISE.reshape(-1, size)
    times = np.arange(size) * 2e-9 + pause * np.arange(len(samples))[:, np.newaxis]
    rows = [["TIME", "CH1"], *zip(times.flat, samples.flat, strict=True)]
    traces = open_traces(written(tmp_path, rows))
    np.testing.assert_array_equal(traces, samples)
    assert traces.scale.sample_interval == pytest.approx(2e-9, abs=0, rel=1e-6)
    with pytest.raises(InputError, match="out of step"):
        open_traces(written(tmp_path, rows[:-1]))


def test_labels_that_say_is_fixed_make_their_ones_group_0(tmp_path):
    flags, truths = 1 - LABELS, [[not each] for each in LABELS]
    np.save(tmp_path / "is_fixed.npy", flags)
    words = [[("fixed", "random")[each]] for each in LABELS]

    def groups(source):
        traces = open_traces(NOISE, columns={"isFixed": flags}, groups=source)
        assert traces.group_names == ("fixed", "random")
        return group_labels(traces.column("group")).tolist()

    for source in ("isFixed", "isFixed=1,0", tmp_path / "is_fixed.npy"):
        assert groups(source) == LABELS.tolist()
    for rows in (flags[:, np.newaxis], truths, words):
        assert groups(written(tmp_path, [["is_fixed"], *rows])) == LABELS.tolist()


def test_folders_that_label_their_groups_either_way_are_joined_right(tmp_path):
    for title, labels in (("is_fixed", 1 - LABELS), ("group", LABELS)):
        (tmp_path / title).mkdir()
        np.save(tmp_path / title / "traces.npy", NOISE)
        np.savetxt(tmp_path / title / "groups.csv", labels, "%d", header=title, comments="")
    joined = open_traces([tmp_path / "group", tmp_path / "is_fixed"])
    assert joined.column("group").tolist() == [*LABELS, *LABELS]
