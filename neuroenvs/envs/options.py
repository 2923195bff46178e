"""The keywords that every id takes beside its system's. `DynamicsEnv` documents them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.render.scene import HEIGHT, WIDTH

_LONGEST, _LARGEST_PICTURE = 100, 4096  # Steps of history or of delay, and pixels.


@dataclass(frozen=True)
class Options:
    """With these defaults, an env is that of its system alone."""

    reward: Callable[..., Any] | None = None
    terminated: Callable[..., Any] | None = None
    starts: Callable[..., Any] | None = None
    goal_conditioned: bool = False
    observe: str = "state"
    history: int = 0
    delay: Any = 0
    noise: Any = False
    randomize: Any = False
    plant: Any = None
    real_time: bool = False
    width: int = WIDTH
    height: int = HEIGHT
    overlay: bool = True

    def __post_init__(self) -> None:
        for name in ("reward", "terminated", "starts"):
            if not ((function := getattr(self, name)) is None or callable(function)):
                raise TypeError(f"{name} must be a function, got {function!r}")
        if not isinstance(self.randomize, bool | np.bool_ | Mapping):
            raise TypeError(
                f"randomize must be True, or factors such as {{'mass': (0.8, 1.2)}}, "
                f"got {self.randomize!r}"
            )
        if self.plant is None and self.real_time:
            raise ValueError("real_time needs plant=, as a simulation has no clock to keep")
        arrays.choice("observe", self.observe, ("state", "positions"))
        arrays.count("history", self.history, 0, _LONGEST)
        for name in ("width", "height"):
            arrays.count(name, getattr(self, name), 1, _LARGEST_PICTURE)
        if len(self.delays) == 0:
            raise ValueError(
                f"delay must be a number of steps, or (least, most), got {self.delay!r}"
            )

    @classmethod
    def taken(cls, keywords: dict[str, Any]) -> "Options":
        """Pop the options from some keywords. None stands for the default."""
        given = {name: keywords.pop(name, None) for name in NAMES}
        return cls(**{name: value for name, value in given.items() if value is not None})

    @property
    def delays(self) -> range:
        """The delays that an episode may have."""
        ends = self.delay if np.ndim(self.delay) else (self.delay, self.delay)
        steps = [arrays.count("delay", end, 0, _LONGEST) for end in ends]
        return range(steps[0], steps[1] + 1) if len(steps) == 2 else range(0)

    @property
    def noisy(self) -> bool:
        """Whether any noise is asked for."""
        return bool(np.any(self.noise))

    @property
    def reshaped(self) -> bool:
        """Whether the observations have another layout than the task's own."""
        return bool(self.observe != "state" or self.history or self.goal_conditioned)


NAMES = tuple(field.name for field in fields(Options))
