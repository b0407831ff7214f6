"""Progress of long work, on standard error: a bar on a terminal, a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta

SECONDS_BETWEEN_LOG_LINES = 5.0

_shown = ContextVar("progress is shown", default=False)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the progress of the work inside this block. Without it the library prints nothing."""
    token = _shown.set(True)
    try:
        yield
    finally:
        _shown.reset(token)


def say(line: str) -> None:
    """Tell of a step in the work, where progress is shown."""
    if _shown.get():
        print(line, file=sys.stderr, flush=True)


@contextmanager
def progress(task: str, total: int, unit: str = "traces") -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of units just finished."""
    if not _shown.get():
        yield lambda _: None
        return
    started = logged = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, logged
        done, now = done + count, time.monotonic()
        rate = max(done, 1) / max(now - started, 1e-6)
        left = timedelta(seconds=round((total - done) / rate))
        pace = f"{rate:,.0f}/s" if rate >= 1 else f"{1 / rate:,.1f} s each"
        status = f"{done:,}/{total:,} {unit}, {pace}, {left} left"
        if draw:
            draw(done, status)
        elif now - logged >= SECONDS_BETWEEN_LOG_LINES:
            logged = now
            print(f"{task}: {status}", file=sys.stderr, flush=True)

    with _bar(task, total) if sys.stderr.isatty() else nullcontext() as draw:
        yield advance


@contextmanager
def _bar(task: str, total: int) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = "{task.description}", BarColumn(bar_width=16), "{task.fields[status]}"
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        row = bar.add_task(task, total=total, status="")
        yield lambda done, status: bar.update(row, completed=done, status=status)
