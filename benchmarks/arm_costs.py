"""Modelled cycles of the polynomial methods beside Goudarzi and Rivain's.

Nothing is timed, so every machine prints the same tables.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from measuring import print_table

from leakgauge.emulation.binary.elf import ElfImage, read_elf
from leakgauge.emulation.recorder import cycles
from leakgauge.emulation.recorder.machine import Machine
from leakgauge.emulation.recorder.recording import record
from leakgauge.evaluation import build
from leakgauge.evaluation.costing import EmulatedCircuit
from leakgauge.firmware.codegen.listing import line
from leakgauge.firmware.isa.arm import byte_table, source_file
from leakgauge.firmware.schemes.arm.field_circuits import masked_circuit
from leakgauge.firmware.schemes.arm.field_code import (
    MULTIPLICATIONS,
    SCRATCH,
    TABLE,
    StraightCode,
)
from leakgauge.firmware.toolchain import ARM7, compile_elf
from leakgauge.masking.fields import (
    Field,
    FieldCircuit,
    f_after_g,
    field_inputs,
    kim_hong_lim,
    rivain_prouff,
)

SHARES = (2, 3, 4, 5, 10)
HEADS = ["the paper", *(f"d = {shares}" for shares in SHARES), "ours ÷ the paper's"]

# The coefficients of d², d and 1.
Formula = tuple[float, float, float]

# Table 3, at 4 bits and at 8.
PRODUCTS = {
    "binary-v1": (43, 83),
    "binary-v2": (31, 59),
    "exp-log-v1": (18, 18),
    "exp-log-v2": (16, 16),
    "karatsuba": (19, 19),
    "half-table": (10, 10),
    "full-table": (4, 4),
}
# Tables 4 to 6. The refresh is "roughly 10 times faster" than the first row.
GADGETS: list[tuple[str, str, int, str, bool, Formula]] = [
    ("ISW, `full-table`", "multiply", 8, "full-table", False, (21.5, -0.5, 0)),
    ("ISW, `half-table`", "multiply", 8, "half-table", False, (28.5, -0.5, 0)),
    ("ISW, `exp-log-v2`", "multiply", 8, "exp-log-v2", False, (33.5, -0.5, 0)),
    ("CPRR", "quadratic", 8, "exp-log-v2", False, (25, -8, 0)),
    ("ISW, `half-table`, 4 bytes", "multiply", 8, "half-table", True, (77.5, -1.5, 2)),
    ("ISW, `exp-log-v2`, 4 bytes", "multiply", 8, "exp-log-v2", True, (95.5, -1.5, 2)),
    ("CPRR, 4 bytes", "quadratic", 8, "exp-log-v2", True, (54, -22, 0)),
    ("ISW, `full-table`, 8 nibbles", "multiply", 4, "full-table", True, (72, 0, 0)),
    ("CPRR, 8 nibbles", "quadratic", 4, "full-table", True, (94, -42, -3)),
    ("refresh, any word", "refresh", 4, "full-table", True, (2.15, -0.05, 0)),
]
# Tables 11 and 13.
SBOXES: list[tuple[str, Callable[[], FieldCircuit], str, bool, Formula | None]] = [
    ("RP, `half-table`", rivain_prouff, "half-table", False, (103.5, 32.5, 139)),
    ("RP, `exp-log-v2`", rivain_prouff, "exp-log-v2", False, (108.5, 42.5, 139)),
    ("KHL", kim_hong_lim, "full-table", False, None),
    ("F∘G", f_after_g, "full-table", False, None),
    ("RP, `half-table`, 4 at once", rivain_prouff, "half-table", True, None),
    ("RP, `exp-log-v2`, 4 at once", rivain_prouff, "exp-log-v2", True, (257.5, 135.5, 146)),
    ("KHL, 8 at once", kim_hong_lim, "full-table", True, (383, 256, 269)),
    ("F∘G, 8 at once", f_after_g, "full-table", True, (188, -84, 102)),
]
# Table 16. For PRESENT: 31 rounds of Table 15's S-boxes, and of a pLayer of 130 cycles a share.
CIPHERS: list[tuple[str, str, Formula, str]] = [
    ("rp-aes", "exp-log-v2", (10301, 6561, 7633), "4.1 KB"),
    ("rp-aes", "half-table", (9580, 5129, 7621), "12.4 KB"),
    ("khl-aes", "full-table", (7640, 6229, 6311), "4.8 KB"),
    ("fg-present", "cprr", (31 * 376, 31 * (130 - 168), 31 * 204), "1.9 KB"),
]


def beside(ours: list[int], formula: Formula | None) -> list[str]:
    counts = [f"{each:,}" for each in ours]
    if formula is None:
        return ["", *counts, ""]
    a, b, c = formula
    ratios = [each / (a * d * d + b * d + c) for each, d in zip(ours, SHARES, strict=True)]
    text = f"{a:g} d²" + f" + {b:g} d" * bool(b) + f" + {c:g}" * bool(c)
    return [text.replace("+ -", "- "), *counts, f"{min(ratios):.2f} to {max(ratios):.2f}"]


def assembled(entry: str, source: str) -> ElfImage:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "code.S").write_text(source, encoding="utf-8")
        return read_elf(compile_elf(folder, ["code.S"], folder / "code.elf", entry=entry, cpu=ARM7))


def product_costs(name: str, field: Field) -> tuple[int, int]:
    """Return a multiplication's cycles, given its table's address, and that table's size."""
    multiply, products = MULTIPLICATIONS[name]
    code, table = StraightCode(), products(field).tolist() if products else []
    outputs = {multiply(code, field, "a", "b"): "r0"}
    body = code.written(["r0", "r1", *SCRATCH[:-1]], {"a": "r0", "b": "r1"}, outputs).lines
    start = [line(".global product"), line("function product"), line(f"ldr {TABLE}, =table")]
    lines = [*start, *body, line("bx lr"), line(".ltorg"), *byte_table("table", table)]
    elf = assembled("product", source_file(name, lines))
    return int(cycles.arm7(record(Machine(elf), "product", 2, 3), 0)[1:-1].sum()), len(table)


def product_rows() -> Iterator[list[str]]:
    for name, papers in PRODUCTS.items():
        ours, sizes = zip(*(product_costs(name, Field(n)) for n in (4, 8)), strict=True)
        pairs = (f"{own} ({paper})" for own, paper in zip(ours, papers, strict=True))
        yield [f"`{name}`", *pairs, *(f"{size:,}" for size in sizes)]


def circuit_cycles(circuit: FieldCircuit, shares: int, product: str, packed: bool) -> Counter[str]:
    masked = masked_circuit(circuit, shares, product, packed=packed, name="code")
    return EmulatedCircuit(masked, "arm7", assembled("code", masked.sources()["code.S"])).cycles()


@cache
def gadget_cycles(bits: int, multiplication: str, packed: bool, shares: int) -> dict[str, int]:
    """One circuit calls each gadget once."""
    [x] = field_inputs(field := Field(bits))
    circuit = FieldCircuit.of("gadgets", x.quadratic(field.power_table(3)) * x.refreshed())
    return circuit_cycles(circuit, shares, multiplication, packed)


def gadget_rows() -> Iterator[list[str]]:
    for title, kind, bits, multiplication, packed, formula in GADGETS:
        ours = [gadget_cycles(bits, multiplication, packed, d)[f"code_{kind}"] for d in SHARES]
        yield [title, *beside(ours, formula)]


def sbox_rows() -> Iterator[list[str]]:
    for title, circuit, multiplication, packed, formula in SBOXES:
        ours = [circuit_cycles(circuit(), d, multiplication, packed).total() for d in SHARES]
        yield [title, *beside(ours, formula)]


def cipher_rows(folder: Path) -> tuple[list[list[str]], list[list[str]]]:
    timings, sizes = [], []
    for name, profile, formula, size in CIPHERS:
        title = f"`{name}`, `{profile}`"
        built = [build(name, folder / f"{profile}-{d}", shares=d, profile=profile) for d in SHARES]
        timings.append([title, *beside([each.modelled_cycles or 0 for each in built], formula)])
        ends = built[0], built[-1]
        code = " to ".join(f"{each.code_bytes:,}" for each in ends)
        drawn = " to ".join(f"{each.random_bytes:,}" for each in ends)
        stack = " to ".join(f"{each.stack_bytes:,}" for each in ends)
        sizes.append([title, f"{code} ({size})", drawn, stack])
    return timings, sizes


def main(folder: Path) -> None:
    heads = ["cycles, 4 bits", "cycles, 8 bits", "table bytes, 4 bits", "table bytes, 8 bits"]
    print_table("ARM: field multiplications", ["name", *heads], product_rows())
    print_table("ARM: gadgets", ["gadget", *HEADS], gadget_rows())
    print_table("ARM: S-boxes", ["S-box", *HEADS], sbox_rows())
    timings, sizes = cipher_rows(folder)
    print_table("ARM: ciphers", ["cipher and profile", *HEADS], timings)
    heads = ["cipher and profile", "code bytes", "random bytes", "stack bytes"]
    print_table("ARM: sizes, from 2 to 10 shares", heads, sizes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
