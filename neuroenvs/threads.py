"""Running tasks side by side. Kernels, BLAS and the compiler release the GIL."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_MOST = 4  # Python's own share of the work leaves little for more to gain.


def cores() -> int:
    """How many threads to work on."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(_MOST, allowed or 1)


def together(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """The tasks' results, in order. This thread does the first, and any that no helper has begun.

    An exception leaves at once, and any task that a helper has begun runs on by itself.
    """
    if len(tasks) < 2 or cores() < 2:
        return [task() for task in tasks]
    pool = ThreadPoolExecutor(cores() - 1, thread_name_prefix="neuroenvs")
    try:
        futures = [pool.submit(contextvars.copy_context().run, task) for task in tasks[1:]]
        own = {0: tasks[0]()}
        for k, future in enumerate(futures, 1):
            if future.cancel():
                own[k] = tasks[k]()
        return [own[k] if k in own else futures[k - 1].result() for k in range(len(tasks))]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
