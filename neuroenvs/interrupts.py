"""Leaving long work at Ctrl-C, even where a library swallows the exception.

CasADi's bindings clear any error that comes while they convert an argument, or report it as their
own. So an interrupt is raised again and again, until the block is left.
"""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_AGAIN = 0.25  # Seconds after which an interrupt is taken to have been swallowed.


@dataclass
class Interruption:
    """Whether a block was cut short."""

    happened: bool = False


@contextmanager
def interruptible(seconds: float | None = None) -> Iterator[Interruption]:
    """A block that ends early, and with no exception, at Ctrl-C or after so many seconds.

    A program that handles the signal itself keeps its handler, and its blocks have no time limit.
    """
    result, woken, left = Interruption(), threading.Event(), threading.Event()

    def handle(*_: Any) -> None:
        if not left.is_set():
            result.happened = True
            woken.set()
            raise KeyboardInterrupt

    def insist() -> None:
        woken.wait(seconds)
        while not left.wait(_AGAIN):
            _thread.interrupt_main()

    main = threading.current_thread() is threading.main_thread()
    if ours := main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, handle)
        (watcher := threading.Thread(target=insist, daemon=True)).start()
    try:
        try:
            yield result
        finally:
            left.set()
    except KeyboardInterrupt:
        result.happened = True
    except Exception:
        if not result.happened:
            raise
    finally:
        if ours:
            left.set()
            woken.set()
            watcher.join()
            signal.signal(signal.SIGINT, signal.default_int_handler)
