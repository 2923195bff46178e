"""Worker threads for kernels that release the GIL. A forked child starts its own."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own pools."""
    return ThreadPoolExecutor(workers, thread_name_prefix="neuroenvs")


def run_parts(work: Callable[[slice], None], parts: Sequence[slice]) -> None:
    """Do the first part on this thread and the others on workers, and wait for all."""
    pool = _pool(len(parts) - 1, os.getpid())
    futures = [pool.submit(work, part) for part in parts[1:]]
    try:
        work(parts[0])
    finally:
        for future in futures:
            future.result()
