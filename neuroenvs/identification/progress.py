"""The progress bar of a fit, and the best twin so far."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from neuroenvs.twins.twin import Twin


def progress_bar(shown: bool) -> "tqdm[Any]":
    """A bar on standard error. In a log file, where every redraw stays, it redraws seldom."""
    return tqdm(disable=not shown, leave=False, mininterval=0.1 if sys.stderr.isatty() else 5)


@dataclass
class Progress:
    """What the fit returns if it is interrupted, and how it has gone so far.

    Attributes:
        model: The name of the model that is being fitted.
        best: The best twin of that model.
        chosen: The best twin of the models that are finished, with its model's name.
        networks: How many were trained.
        deadline: On the monotonic clock. Past it, the next report ends the fit as Ctrl-C does.
    """

    bar: "tqdm[Any]"
    callback: Callable[[float], None] | None = None
    model: str = ""
    best: Twin | None = None
    chosen: tuple[Twin, str] | None = None
    networks: int = 0
    diverged: bool = False  # Whether an iteration ended with an error that is no number.
    deadline: float = math.inf

    def stage(self, name: str, total: int | None = None) -> None:
        """Start the bar again for the next part of the fit."""
        self.bar.set_description_str(name, refresh=False)
        self.bar.total = total
        self.bar.reset()
        self._keep_time()

    def advance(self, error: float) -> None:
        """Count one iteration, which ended with this error."""
        self.diverged |= not math.isfinite(error)
        self.bar.set_postfix_str(f"loss {error:.3g}", refresh=False)
        self.bar.update()
        if self.callback:
            self.callback(error)
        self._keep_time()

    def _keep_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise KeyboardInterrupt
