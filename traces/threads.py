"""The one pool in which kernels run. They release the GIL, so threads use all cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..errors import InputError

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def thread_count() -> int:
    """Return LEAKGAUGE_THREADS, or else the number of cores that this process may use."""
    wanted = os.environ.get("LEAKGAUGE_THREADS")
    if not wanted:
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1
    if not wanted.isdecimal() or int(wanted) < 1:
        raise InputError(f"LEAKGAUGE_THREADS is '{wanted}'. Set it to 1 or more, or unset it.")
    return int(wanted)


def in_threads(work: Callable[[Task], Outcome], tasks: Sequence[Task]) -> list[Outcome]:
    """Return `work(task)` for each task. No task is still running when this returns or raises."""
    if len(tasks) == 1:
        return [work(tasks[0])]
    pool = _pool(thread_count(), os.getpid())
    futures = [pool.submit(work, task) for task in tasks]
    wait(futures)
    return [future.result() for future in futures]


def one_blas_thread() -> AbstractContextManager[Any]:
    """For matrix products that run in this pool: BLAS's own threads would fight it for cores."""
    return _blas().limit(limits=1, user_api="blas")


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def for_kernel(values: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return an array in C order and read-only: Numba would compile again for each other kind."""
    values = np.require(values, dtype, ["C", "A"]).view()
    values.flags.writeable = False
    return values


@cache
def _pool(size: int, _process: int) -> ThreadPoolExecutor:
    # A forked child inherits its parent's pool, but none of the threads.
    return ThreadPoolExecutor(size, thread_name_prefix="leakgauge-kernel")
