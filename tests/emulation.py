"""A stand-in for a GPU. NVRTC compiles each kernel, and a C compiler's build of it then runs."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

from torch.utils._python_dispatch import TorchDispatchMode

from neuroenvs.compiled.gpu import Gpu, compiled

PRELUDE = """
#include <math.h>
#define __global__
struct { unsigned x; } blockIdx, blockDim, threadIdx;
"""


@functools.cache
def _launcher(source):
    assert compiled(source, (8, 0)).startswith(b"\x7fELF")
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-std=c99", "-shared", "-fPIC", "-xc", "-", "-lm", "-o", "kernel.so"]
        subprocess.run(command, input=PRELUDE + source, text=True, check=True, cwd=folder)
        library = ctypes.CDLL(Path(folder) / "kernel.so")
    block, size, thread = (
        ctypes.c_uint.in_dll(library, name) for name in ("blockIdx", "blockDim", "threadIdx")
    )

    def launch(blocks, threads, arguments):
        size.value = threads
        for k in range(blocks * threads):
            block.value, thread.value = divmod(k, threads)
            library.kernel(*arguments)

    return launch


class Emulated(Gpu):
    def launcher(self, source):
        return _launcher(source)


class NoWaiting(TorchDispatchMode):
    """Fails where torch would wait for a GPU or copy from the host, which a graph cannot hold."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.overloadpacket.__name__
        assert name not in ("_local_scalar_dense", "nonzero", "index", "index_put_", "is_nonzero")
        assert name != "lift_fresh" or not arguments[0].ndim
        return function(*arguments, **(keywords or {}))
