"""Text in the `info` of a vector env."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled


class Texts(np.ndarray[Any, Any]):
    """An array of strings, which Gymnasium's wrappers for torch and JAX pass on as it is."""


with suppress(ImportError, DependencyNotInstalled):  # Then there are no such wrappers, either.
    from gymnasium.wrappers.array_conversion import array_conversion

    array_conversion.register(Texts, lambda texts, *_, **__: texts)
