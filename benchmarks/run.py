"""Runs all benchmarks, or those named, and rewrites their results in docs/reference/benchmarks.md.

They need about 12 GB of temporary disk space, and a machine that does nothing else.
"""

import importlib
import io
import multiprocessing
import os
import platform
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path

from chart import chart, tables_of

from leakgauge.analysis.figures import as_png
from leakgauge.runtime.threads import thread_count

BENCHMARKS = [
    "verdict_speed",
    *("ttest_speed", "ttest_limit", "health_cost", "paper_campaign", "snr_speed", "cpa_speed"),
    *("attack_speed", "serial_share"),
    *("bivariate_speed", "alignment_speed", "emulation_speed", "capture_speed", "footprint"),
    *("certification", "large_inputs", "format_scaling", "viewer_speed"),
    *("false_alarms", "arm_costs", "linear_layers"),
]
PACKAGES = ["numpy", "numba", "h5py", "scalib", "dtaidistance", "unicorn", "ziglang"]
PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference" / "benchmarks.md"
RESULTS = "## Results\n\n"


def machine() -> str:
    described = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", described.read_text()) if described.exists() else None
    processor = found[1] if found else platform.processor()
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return f"{processor}, {thread_count()} threads; Python {platform.python_version()}, {packages}."


def measure(name: str) -> str:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as printed:
        importlib.import_module(name).main(Path(folder))
    return printed.getvalue()


def tables(name: str) -> str:
    """Each has a process of its own, or the memory that one leaves would count against the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        printed = pool.submit(measure, name).result()
    print(printed, end="", flush=True)
    return printed


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in BENCHMARKS]:
        sys.exit(f"There is no benchmark {unknown[0]}. Choose from {', '.join(BENCHMARKS)}.")
    os.environ["SCALIB_NUM_THREADS"] = str(thread_count())
    print(machine(), flush=True)
    results = "".join([tables(name) for name in names or BENCHMARKS])
    page = PAGE.read_text(encoding="utf-8")
    if names:
        old = tables_of(page)
        for title, table in tables_of(results).items():
            page = page.replace(old[title], table) if title in old else page + table
    else:
        page = f"{page.partition(RESULTS)[0]}{RESULTS}{machine()}\n{results}"
    PAGE.write_text(page, encoding="utf-8")
    PAGE.with_name("speed.png").write_bytes(as_png(chart(page)))


if __name__ == "__main__":
    main(sys.argv[1:])
