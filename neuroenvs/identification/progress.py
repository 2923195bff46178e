"""The progress bar of a fit, and the best twin so far."""

import math
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

from neuroenvs.twins.twin import Twin


def progress_bar(shown: bool) -> "tqdm[Any]":
    """A bar on standard error. In a log file, where every redraw stays, it redraws seldom."""
    return tqdm(disable=not shown, leave=False, mininterval=0.1 if sys.stderr.isatty() else 5)


@dataclass
class Status:
    """What the trainers of one fit share.

    Attributes:
        deadline: On the monotonic clock. Past it, the next report ends a trainer as Ctrl-C does.
        networks: How many were trained by an optimiser that the caller can choose.
        lacked_torch: Whether a network was passed over because torch is not installed.
        diverged: Whether an iteration ended with an error that is no number.
        leader: The progress of the model that is ahead.
        fallback: That of a finished twin, while a second search tries to beat it.
    """

    deadline: float = math.inf
    networks: int = 0
    lacked_torch: bool = False
    diverged: bool = False
    leader: "Progress | None" = None
    fallback: "Progress | None" = None


@dataclass
class Progress:
    """How one model's fit has gone so far. Only the thread that called `fit` shows it.

    Attributes:
        best: The best twin of the stage in hand, which `restored` brings to the data's units.
        drafted: The twin of the last stage that was finished.
    """

    bar: "tqdm[Any]"
    callback: Callable[[float], None] | None = None
    status: Status = field(default_factory=Status)
    model: str = ""
    best: Twin | None = None
    restored: Callable[[Twin], Twin] = field(default=lambda twin: twin)
    drafted: Twin | None = None
    thread: int = field(default_factory=threading.get_ident)

    @property
    def latest(self) -> Twin | None:
        """What an interrupted fit returns."""
        return self.restored(best) if (best := self.best) else self.drafted

    def stage(self, name: str, total: int | None = None) -> None:
        """Start the bar again for the next part of the fit."""
        if threading.get_ident() == self.thread:
            self.bar.set_description_str(name, refresh=False)
            self.bar.total = total
            self.bar.reset()
        self._keep_time()

    def advance(self, error: float) -> None:
        """Count one iteration, which ended with this error."""
        self.status.diverged |= not math.isfinite(error)
        if threading.get_ident() == self.thread:
            self.bar.set_postfix_str(f"loss {error:.3g}", refresh=False)
            self.bar.update()
            if self.callback:
                self.callback(error)
        self._keep_time()

    def _keep_time(self) -> None:
        if time.monotonic() > self.status.deadline:
            raise KeyboardInterrupt
