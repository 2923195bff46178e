"""Worker threads for kernels that release the GIL. A forked child starts its own."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

from neuroenvs.symbolic.kernel import WIDTH

_FEWEST_BATCHES = 24  # In a smaller part, handing it out costs more than it saves.


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own pools."""
    return ThreadPoolExecutor(workers, thread_name_prefix="neuroenvs")


def shares(batches: int, width: int, threads: int) -> list[tuple[int, int]]:
    """Ever smaller ranges of batches, so that threads of unequal speed still end together."""
    edges, fewest = [0], _FEWEST_BATCHES * (WIDTH if width == 1 else 1)
    while threads > 1 and (left := batches - edges[-1]) >= 2 * fewest:
        edges.append(edges[-1] + max(fewest, round(0.75 * left / threads)))
    return list(pairwise([*edges, batches]))


def run_parts(work: Callable[[Any], None], parts: Sequence[Any], threads: int) -> None:
    """Do all parts, on this thread and on workers. Each takes the next one when it is free."""
    waiting = deque(parts)

    def take() -> None:
        while True:
            try:
                part = waiting.popleft()
            except IndexError:
                return
            work(part)

    pool = _pool(threads - 1, os.getpid())
    futures = [pool.submit(take) for _ in range(min(threads, len(parts)) - 1)]
    try:
        take()
    finally:
        for future in futures:
            future.result()
