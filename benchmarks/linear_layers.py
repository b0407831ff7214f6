"""What each linear layer costs: time on this machine, cycles on an AVR, and LUTs on an FPGA.

It needs make, a C compiler, avr-gcc, simavr and Yosys. A gain is the original's cost over the
layer's, less 1, as in the paper. The Cortex-M4's cycles are modelled. The scheme is RSMv2, which
the paper measures on all of these; the other three run on the AVR.
"""

import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from measuring import print_table

from leakgauge.evaluation import build
from leakgauge.firmware.schemes.first_order import VARIANTS, flaw, generate
from leakgauge.runtime.threads import in_threads

SCHEME = "rsm2-aes"
LAYERS = ("original", "algorithm-4", "efficient")
# Each is itself the least of 500 short runs.
ROUNDS = 3
DOUBLINGS = {"computed": "", "table": "-DMASKED_DOUBLING_TABLE"}


def write_sources(folder: Path, name: str) -> list[Path]:
    """Return a folder for each layer."""
    folders = [folder / name / layer for layer in LAYERS]
    for own, layer in zip(folders, LAYERS, strict=True):
        own.mkdir(parents=True)
        for file, text in generate(name, layer).files.items():
            (own / file).write_text(text, encoding="utf-8")
    return folders


def make(folders: list[Path], *words: str) -> list[str]:
    command = ["make", "-sB", "-f", "portable.mk", *words]

    def make_one(folder: Path) -> str:
        done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
        return done.stdout

    return in_threads(make_one, folders)


def figure(name: str, output: str) -> float:
    return float(re.findall(rf"{name}: (\d+(?:\.\d+)?)", output)[0])


def cells(costs: list[float], name: str = SCHEME) -> list[str]:
    gains = ["", *(f" ({costs[0] / cost - 1:+.1%})" for cost in costs[1:])]
    return [
        f"{cost:,.0f}{gain}" + ", flawed teaching example" * bool(flaw(name, layer))
        for layer, cost, gain in zip(LAYERS, costs, gains, strict=True)
    ]


def host_rows(folders: list[Path]) -> Iterator[list[str]]:
    for level in ("-O0", "-O2"):
        for doubling, flag in DOUBLINGS.items():
            make(folders, "self_test", f"CFLAGS={level}", f"CPPFLAGS={flag}")
            # In turns, so that a change in the machine's speed meets them all.
            outputs = [
                [subprocess.check_output([each / "self_test"], text=True) for each in folders]
                for _ in range(ROUNDS)
            ]
            least = [
                min(figure("nanoseconds", each) for each in own)
                for own in zip(*outputs, strict=True)
            ]
            yield [f"host at `{level}`, ns", doubling, *cells(least)]


def avr_cycles(folders: list[Path], doubling: str) -> list[float]:
    outputs = make(folders, "avr", f"CPPFLAGS={DOUBLINGS[doubling]}")
    return [figure("cycles", each) for each in outputs]


def luts(output: str) -> float:
    """An inverter takes a LUT too."""
    return sum(map(int, re.findall(r"^ +(?:LUT\d|INV) +(\d+)$", output, re.MULTILINE)))


def scheme_rows(folders: list[Path]) -> Iterator[list[str]]:
    yield from host_rows(folders)
    for doubling in DOUBLINGS:
        yield ["simulated ATmega32, cycles", doubling, *cells(avr_cycles(folders, doubling))]
    built = [build(SCHEME, each / "m4", profile=each.name) for each in folders]
    cycles = cells([each.modelled_cycles or 0 for each in built])
    yield ["Cortex-M4 with the key's refresh, modelled cycles", "computed", *cycles]
    yield ["FPGA, LUTs", "computed", *cells([luts(each) for each in make(folders, "synthesise")])]


def other_rows(folders: Mapping[str, list[Path]]) -> Iterator[list[str]]:
    for name, own in folders.items():
        yield [name, *cells(avr_cycles(own, "table"), name)]


def main(folder: Path) -> None:
    folders = {name: write_sources(folder, name) for name in VARIANTS}
    heads = [f"`{layer}`" for layer in LAYERS]
    print_table(
        f"Linear layers of {SCHEME}",
        ["target", "doubling", *heads],
        scheme_rows(folders.pop(SCHEME)),
    )
    print_table(
        "Linear layers of the other schemes: cycles of a simulated ATmega32, doubling by table",
        ["scheme", *heads],
        other_rows(folders),
    )
