"""Where kernels run, and in which precision."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.symbolic.compiler import processor
from neuroenvs.symbolic.equation import Equation
from neuroenvs.symbolic.kernel import WIDTH, Kernel, kernel

DTYPES = ("float64", "float32")
_SMALL = 13  # Entries of a state.
_REGISTER = 32  # Bytes.


@dataclass(frozen=True)
class Device:
    """The CPU, with NumPy's arrays. A subclass has arrays of its own."""

    dtype: str = "float64"
    remote: ClassVar[bool] = False
    """Whether reading a result on the host would mean waiting for it."""

    def width(self, rows: int, equation: Equation | None = None) -> int:
        """The lanes for so many rows. Two registers at a time hide the wait for each result.

        But a large equation has enough to overlap, and would only spill the second.
        """
        if rows == 1 or (equation and equation.branches):
            return 1
        large = equation and equation.spec.states > _SMALL and "+avx512f" not in processor()[1]
        registers = 1 if large or rows <= WIDTH // 2 else 2
        return registers * _REGISTER // np.dtype(self.dtype).itemsize

    def kernel(self, write: Callable[..., None], *given: Hashable, width: int) -> Kernel:
        """What `write(code, *given)` generates, as a function of its arrays."""
        return kernel(write, *given, width=width, dtype=self.dtype)

    def array(self, values: Any, dtype: str | None = None) -> Any:
        """One of its own arrays in C order, which may be the given one."""
        return np.asarray(values, dtype or self.dtype, order="C")

    def allocator(self, shape: tuple[int, ...], dtype: str | None = None) -> Callable[[], Any]:
        """A quick function that gives a new array."""
        return partial(np.empty, shape, np.dtype(dtype or self.dtype))

    def host(self, array: Any) -> NDArray[Any]:
        """One of its arrays as NumPy's, which may share its memory."""
        return np.asarray(array)


CPU = Device()


def chosen_device(device: Any = "cpu", dtype: Any = None) -> Device:
    """That of a user's keywords. A GPU computes in float32 unless it is told otherwise."""
    name = str(device)
    arrays.choice("device, apart from a number after a colon,", name.split(":")[0], ("cpu", "cuda"))
    if dtype is None:
        dtype = "float64" if name.startswith("cpu") else "float32"
    dtype = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    dtype = arrays.choice("dtype", dtype, DTYPES)
    if name.startswith("cpu"):
        return Device(dtype)
    from neuroenvs.compiled.gpu import Gpu

    return Gpu.opened(name, dtype)
