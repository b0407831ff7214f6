"""Progress of long work, on standard error: a bar on a terminal, a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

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


@contextmanager
def progress(task: str, total: int, unit: str = "traces") -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of units just finished."""
    if not _shown.get():
        yield lambda _: None
        return
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[status]}"),
        console=console,
        transient=True,
    )
    row = bar.add_task(task, total=total, status="")
    started = logged = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        now = time.monotonic()
        rate = max(done, 1) / max(now - started, 1e-6)
        left = timedelta(seconds=round((total - done) / rate))
        status = f"{done:,}/{total:,} {unit}, {rate:,.0f}/s, {left} left"
        bar.update(row, completed=done, status=status)
        if not console.is_terminal and now - logged >= SECONDS_BETWEEN_LOG_LINES:
            logged = now
            print(f"{task}: {status}", file=sys.stderr, flush=True)

    if console.is_terminal:
        with bar:
            yield advance
    else:
        yield advance
