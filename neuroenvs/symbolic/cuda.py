"""Programs as CUDA kernels, with a thread for each row. The source is valid C99 too."""

from collections.abc import Iterator, Sequence
from typing import Any

from neuroenvs.symbolic.program import Batch
from neuroenvs.symbolic.routine import Routine
from neuroenvs.symbolic.variables import Index, Size, Variable

_SOURCE = """#ifndef INFINITY /* NVRTC has no <math.h>. */
#define INFINITY (1.0f / 0.0f)
#define NAN (0.0f / 0.0f)
#endif
#ifdef __cplusplus
extern "C"
#endif
__global__ void kernel({parameters}) {{
{body}
}}
"""


class CUDA(Routine):
    """Writes `kernel`, which takes a pointer to each argument and then each of the named sizes.

    It needs a thread for each item of its `batches`, which are of the size named "B".
    """

    _counter = "long long"

    def __init__(self, dtype: str) -> None:
        super().__init__({}, dtype=dtype)

    def batches(self, items: Size, share: Variable | None = None) -> Iterator[Batch]:
        self._say("const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;")
        self._say(f"if (row >= {items}) return;")
        yield Batch(self, Index(self, "row"), items)

    def source(self) -> str:
        """The text for NVRTC."""
        names = {size: 0 for shape, _ in self._arguments for size in shape if isinstance(size, str)}
        parameters = ", ".join([*self._pointers(), *(f"long long {name}" for name in names)])
        return _SOURCE.format(parameters=parameters, body="\n".join(self.head + self.lines))

    def sizes(self, tensors: Sequence[Any]) -> dict[str, int]:
        """The named sizes, in order, of tensors that the kernel can safely be given."""
        found = dict[str, int]()
        for tensor, (shape, dtype) in zip(tensors, self._arguments, strict=True):
            pairs = zip(shape, tensor.shape, strict=True)
            wanted = tuple(found.setdefault(a, b) if isinstance(a, str) else a for a, b in pairs)
            fits = tensor.shape == wanted and str(tensor.dtype) == f"torch.{dtype}"
            if not (fits and tensor.is_contiguous()):
                raise ValueError("array is of the wrong shape, type or order")
        return found
