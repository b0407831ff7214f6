import io
import json
from contextlib import suppress

import numpy as np
import pytest

from leakgauge.ciphers import aes, present
from leakgauge.errors import InputError
from leakgauge.evaluation.sbox_table import read_table

AES, PRESENT = aes.SBOX.tolist(), present.SBOX.tolist()
# S1 as FIPS 46-3 prints it.
DES = [
    [14, 4, 13, 1, 2, 15, 11, 8, 3, 10, 6, 12, 5, 9, 0, 7],
    [0, 15, 7, 4, 14, 2, 13, 1, 10, 6, 12, 11, 9, 5, 3, 8],
    [4, 1, 14, 8, 13, 6, 2, 11, 15, 12, 9, 7, 3, 10, 5, 0],
    [15, 12, 8, 2, 4, 9, 1, 7, 5, 11, 3, 14, 10, 0, 6, 13],
]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "box.txt").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "box.txt", **options)

    return read


def row(table, form="{}", between=" "):
    return between.join(map(form.format, table))


def grid(table, form="{}", between=" ", line="{cells}", width=None):
    width = width or round(len(table) ** 0.5)
    return "\n".join(
        line.format(cells=row(table[at : at + width], form, between), at=at, row=at // width)
        for at in range(0, len(table), width)
    )


def heads(table, form, between=" "):
    return row(range(round(len(table) ** 0.5)), form, between)


def saved(table):
    np.savetxt(text := io.StringIO(), table)
    return text.getvalue()


FORMS = {
    "decimal": row,
    "one a line": lambda t: row(t, between="\r\n"),
    "old Mac": lambda t: row(t, between="\r"),
    "hex": lambda t: grid(t, "{:02x}"),
    "hex without zeros": lambda t: row(t, "{:X}"),
    "0x": lambda t: row(t, "0x{:02X}", ", "),
    "h": lambda t: row(t, "{:03X}h", ","),
    "Verilog": lambda t: "'{" + row(t, "8'h{:x}", ", ") + "};",
    "binary": lambda t: grid(t, "{:08b}"),
    "0b": lambda t: row(t, "{:#b}"),
    "C": lambda t: (
        f"#include <stdint.h>\n/* FIPS 197,\n 2001 */\nstatic const uint8_t s[{len(t)}] = {{\n"
        f"{grid(t, '0x{:02x}u', ', ', '  {cells}, // {at}')}\n}};\n"
        "const int rcon[4] = {1, 2, 4, 8};\nint f(int x) { return s[x & 15]; }\n"
    ),
    "C in rows": lambda t: f"int s[][4] = {{\n{grid(t, '{}', ',', '{{{cells}}},', 4)}}};",
    "Java": lambda t: f"byte[] S = {{{row(t, '(byte) 0x{:x}', ', ')}}};",
    "Python": lambda t: f"import numpy as np  # 1\nS = np.array({t}, dtype=np.uint8)\n",
    "NumPy's integers": lambda t: f"[{row(t, 'np.uint8({})', ', ')}]",
    "VHDL": lambda t: "constant S : box := (" + grid(t, 'x"{:02X}"', ", ", "{cells},") + ");",
    "GNU as": lambda t: "sbox:\n" + grid(t, "{:#x}", ", ", "    .byte {cells}"),
    "db": lambda t: grid(t, "{}", ", ", "\tDB {cells}"),
    "db after tabs": lambda t: grid(t, "{}", ", ", "\tDB\t{cells}"),
    "Rust": lambda t: f"const S: [u8; {len(t)}] = [{row(t, '{:#x}_u8', ', ')}];",
    "exponents": lambda t: grid(t, "{:.2E}", ","),
    "a list a row": lambda t: grid(t, between=", ", line="[{cells}]", width=8),
    "tuple": lambda t: f"S = {tuple(t)}",
    "dict": lambda t: json.dumps(dict(reversed(list(enumerate(t))))),
    "designated": lambda t: "int s[] = {" + grid(t, line="[{at}] = {cells},", width=1) + "};",
    "arrows in a line": lambda t: ", ".join(f"{x}->{y}" for x, y in enumerate(t)),
    "colons": lambda t: bytes(t).hex(":"),
    "pairs": lambda t: str(list(enumerate(t))),
    "JSON": lambda t: json.dumps({"bits": 8, "sbox": t}, indent=1),
    "printed array": lambda t: str(np.array(t)),
    "savetxt": saved,
    "bytes": lambda t: 'S = b"' + row(t, "\\x{:02x}", "") + '"',
    "string": lambda t: bytes(t).hex(),
    "wrapped string": lambda t: grid(t, "{:02X}", "", width=30),
    "fromhex": lambda t: f'S = bytes.fromhex("{bytes(t).hex()}")',
    "quoted CSV": lambda t: grid(t, '"{}"', ","),
    "decimal commas": lambda t: "sep=;\n" + grid(t, "{},00", ";"),
    "title": lambda t: f"Table 7: the S-box (8 bits)\n\n{grid(t)}\n\nPage 1 of 1",
    "column": lambda t: "S(x)\n" + row(t, between="\n"),
    "two columns": lambda t: "x,S(x)\n" + grid(t, line="{at},{cells}", width=1),
    "pandas": lambda t: ",0\n" + grid(t, line="{at},{cells}", width=1),
    "arrows": lambda t: grid(t, "{:02x}", line="{at:02x} -> {cells}", width=1),
    "two rows": lambda t: f"x {row(range(len(t)), '{:X}')}\nS[x] {row(t, '{:X}')}",
    "heads": lambda t: heads(t, "{:x}") + "\n" + grid(t, "{:02x}", line="{row:x} {cells}"),
    "heads with x": lambda t: heads(t, "x{:x}") + "\n" + grid(t, "{:02x}", line="{row:x}x {cells}"),
    "column heads": lambda t: heads(t, "{}", ",") + "\n" + grid(t, between=","),
    "dump": lambda t: grid(t, "{:02x}", line="{at:08x}: {cells}"),
    "Markdown": lambda t: (
        f"| x\\y | {heads(t, '{:02x}', ' | ')} |\n|---|:--:|\n"
        + grid(t, "{:02x}", " | ", "| **{at:02x}** | {cells} |")
    ),
    "LaTeX": lambda t: grid(t, "{:X}", " & ", r"{cells} \\ \hline"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_is_read_as_people_save_it(read, form):
    for table in (AES, PRESENT):
        found = read(FORMS[form](table))
        assert (list(found.box.table), found.warnings) == (table, ())


@pytest.mark.parametrize("form", FORMS)
def test_an_odd_table_is_read_rightly_or_not_silently(read, form, rng):
    for size in (16, 64):
        drawn = (rng.integers(0, top, size).tolist() for top in (2, 10, 12, size))
        for table in (list(range(size)), [0] * size, [11] * size, *drawn):
            with suppress(InputError):
                found = read(FORMS[form](table))
                assert list(found.box.table) == table or found.warnings


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_any_encoding_gives_the_same_table(read, encoding):
    assert list(read(f"Boîte S\r\n{grid(AES)}\r\n", encoding).box.table) == AES


def test_sixteen_digits_are_a_table_of_four_bits(read):
    assert list(read("C56B90AD3EF84712\n").box.table) == PRESENT


def test_a_row_in_hex_may_begin_with_db(read):
    table = [0xDB, *AES[1:]]
    for between in (" ", "\t", ", "):
        assert list(read(grid(table, "{:02x}", between)).box.table) == table


def test_the_base_settles_what_digits_alone_leave_open(read):
    text = row([10, 11, 1, 0] * 8)
    with pytest.raises(InputError, match="'10' could be decimal or hex"):
        read(text)
    assert [read(text, base=base).box.table[1] for base in (2, 10, 16)] == [3, 11, 17]


def test_a_printed_des_box_needs_its_order(read):
    text = "\n".join(map(row, DES))
    with pytest.raises(InputError, match="--order des"):
        read(text)
    # The standard's own example: 011011 gives 0101.
    assert read(text, order="des").box.table[0b011011] == 0b0101
    assert read(text, order="plain").box.table[0b011011] == DES[1][11]
    [warning] = read(text.replace("\n", " ")).warnings
    assert "DES" in warning.message


def test_a_guess_comes_with_a_warning(read):
    found = read(f"{row(range(16))}\n{row(PRESENT)}")
    assert (list(found.box.table), found.warnings[0].code) == (PRESENT, "table_guessed")
    for text in (
        row(range(16)),
        row(enumerate(PRESENT), "{0[0]} {0[1]}"),
        row(row(PRESENT, "{:04b}", "")),
        bytes(AES[:128]).hex(),
        grid([*range(16), *AES[:240]]),
        "\n".join(f"{x},{y}" for x, y in enumerate(PRESENT, 1)),
    ):
        assert {warning.code for warning in read(text).warnings} == {"table_guessed"}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (" \n", "holds no table"),
        ("no numbers here", "holds no table"),
        ("\x00\x01\x02\x03", "holds no table"),
        (row(AES[:255]), "has 255 values"),
        (row(range(8)), "has 8 values"),
        (row(range(512)), "has 512 values"),
        (row(AES[:128]), "maps 4 to 242"),
        (row([-1, *PRESENT[1:]]), "maps 0 to -1"),
        (row([1.5, *PRESENT[1:]]), "maps 0 to '1.5'"),
        (grid(AES).replace(" 130 ", " 13O "), "'13O'"),
        ("0,1,2,3\n" + grid(PRESENT, between=",").replace("7,1,", "7,l,"), "'l'"),
        (saved(PRESENT)[:-3], "15 values"),
        (FORMS["dump"](PRESENT)[:-9], "13 values"),
        (row(["1a", *range(63)]), "a slip in a decimal table"),
        ("{" + row(["012", *PRESENT[1:]], between=",") + "}", "octal"),
        (f"S = {PRESENT}\nT = {PRESENT}", "several arrays"),
        (f"{PRESENT}\n{PRESENT}", "several arrays"),
        (f"S\n{row(PRESENT)}\nInverse\n{row(PRESENT)}", "'Inverse'"),
        (f"x {row(range(16))}\nS {row(PRESENT)}\nT {row(PRESENT)}", "'T'"),
        (grid(PRESENT, line="{at},{cells},{cells}", width=1), "48 values"),
        (grid(PRESENT, line="{cells},7", width=1), "2 columns"),
        (f"int s[32] = {{{row(PRESENT, between=',')}}};", "cut short"),
        (f"int s[] = {{{row(PRESENT, between=',')},", "cut short"),
        (str(np.reshape(PRESENT * 2, (8, 4)).tolist())[:-1], "cut short"),
        (str([PRESENT, ["O", *PRESENT[1:]]]), "cut short"),
        (heads(AES, "{}") + "\n" + grid(AES[:240], line="{row} {cells}", width=15), "240 values"),
        ("1,," + row(PRESENT[1:], between=","), "empty cell"),
        ("#N/A," + grid(AES, between=",")[3:], "'#N/A'"),
        ("NaN," + grid(AES, between=",")[3:], "'NaN'"),
        ("x,y\n" + grid(["NaN", *PRESENT[1:]], line="{at},{cells}", width=1), "15 values"),
        (grid([*PRESENT[:15], ""], line="{at},{cells}", width=1), "one input"),
        ("0xC56B90AD3EF84712", "has 1 value"),
        ("C56B90AD3EF847120", "17 values"),
        ("[" * 5000, "holds no table"),
    ],
    ids=lambda value: value[:24].encode("unicode_escape").decode(),
)
def test_what_is_no_table_is_refused_with_the_reason(read, text, reason):
    with pytest.raises(InputError, match=f"box.txt.*{reason}"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "S = [12 5 6 11 9 0 10 13 ...\n     3 14 15 8 4 7 1 2];\n",
        "   00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f\n"
        "00 0c 05 06 0b 09 00 0a 0d 03 0e 0f 08 04 07 01 02\n",
    ],
    ids=["MATLAB", "a grid of one row"],
)
def test_a_continued_line_and_a_lone_row_with_a_head_are_read(text, tmp_path):
    (tmp_path / "box.txt").write_text(text, encoding="utf-8")
    assert bytes(read_table(tmp_path / "box.txt").box.table).hex()[1::2] == "c56b90ad3ef84712"
