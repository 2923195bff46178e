"""An NVIDIA GPU, with torch's tensors. NVRTC compiles the kernels, which join torch's stream."""

import ctypes
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neuroenvs import extras
from neuroenvs.compiled.devices import Device
from neuroenvs.symbolic.cuda import CUDA
from neuroenvs.symbolic.equation import Equation
from neuroenvs.symbolic.kernel import Kernel, cached

_BLOCK = 64  # Threads. Small blocks spread a few thousand envs over all the multiprocessors.


def _module(name: str) -> Any:
    return extras.require(name, "device='cuda'")


def _result(returned: tuple[Any, ...]) -> Any:
    """What a function of CUDA's gives after its status."""
    status, *values = returned
    if status:
        raise RuntimeError(f"CUDA failed with {status.name}")
    return values[0] if len(values) == 1 else values


def compiled(source: str, capability: tuple[int, int]) -> bytes:
    """A kernel's machine code for a kind of GPU, which need not be present."""
    nvrtc = _module("cuda.bindings.nvrtc")
    try:
        version = _result(nvrtc.nvrtcVersion())
    except RuntimeError as error:
        remedy = extras.remedy("cuda")
        raise ImportError(f"device='cuda' needs the NVRTC library: {remedy}") from error
    options = ["--gpu-architecture=sm_{}{}".format(*capability).encode(), b"--disable-warnings"]

    def build() -> bytes:
        program = _result(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
        try:
            if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
                log = bytearray(_result(nvrtc.nvrtcGetProgramLogSize(program)))
                nvrtc.nvrtcGetProgramLog(program, log)
                raise RuntimeError(f"NVRTC could not compile a kernel: {log.decode()}")
            image = bytearray(_result(nvrtc.nvrtcGetCUBINSize(program)))
            _result(nvrtc.nvrtcGetCUBIN(program, image))
            return bytes(image)
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    return cached(hashlib.sha256(repr((source, options, version)).encode()).hexdigest(), build)


@dataclass(frozen=True)
class Gpu(Device):
    """`name` is torch's for it, with its number."""

    name: str = "cuda:0"
    remote = True

    @classmethod
    def opened(cls, name: str, dtype: str) -> Self:
        """The GPU of this name, or an error that says what is missing."""
        _module("cuda.bindings")
        torch = _module("torch")
        if not torch.version.cuda:
            raise RuntimeError(
                f"device={name!r} needs an NVIDIA GPU and a CUDA build of torch, and torch "
                f"{torch.__version__} is not one: install that by pytorch.org/get-started"
            )
        index, count = torch.device(name).index, torch.cuda.device_count()
        if (index or 0) >= count or not torch.cuda.is_available():
            raise RuntimeError(
                f"device={name!r} needs an NVIDIA GPU with its driver, and torch finds {count}: "
                "see what `nvidia-smi` says, or use device='cpu'"
            )
        return cls(dtype, f"cuda:{torch.cuda.current_device() if index is None else index}")

    def width(self, rows: int, equation: Equation | None = None) -> int:
        return 1

    def kernel(self, write: Callable[..., None], *given: Hashable, width: int) -> Kernel:
        return _kernel(self, write, *given)

    def array(self, values: Any, dtype: str | None = None) -> Any:
        torch = _module("torch")
        if isinstance(values, np.ndarray):
            values = values.copy()  # Torch takes no array that is read-only or reversed.
        own = torch.as_tensor(values, dtype=getattr(torch, dtype or self.dtype), device=self.name)
        return own.detach().contiguous()

    def allocator(self, shape: tuple[int, ...], dtype: str | None = None) -> Callable[[], Any]:
        torch = _module("torch")
        own = getattr(torch, dtype or self.dtype)
        return functools.partial(torch.empty, shape, dtype=own, device=self.name)

    def host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.cpu().numpy() if hasattr(array, "cpu") else array)

    def launcher(self, source: str) -> Callable[[int, int, list[Any]], None]:
        """(blocks, threads in each, arguments as ctypes): start a kernel, and do not wait."""
        driver, cuda = _module("cuda.bindings.driver"), _module("torch").cuda
        image = compiled(source, cuda.get_device_capability(self.name))
        _result(driver.cuInit(0))
        device = _result(driver.cuDeviceGet(int(self.name.split(":")[1])))
        context = _result(driver.cuDevicePrimaryCtxRetain(device))  # The one that torch uses.

        @contextmanager
        def current() -> Iterator[None]:
            _result(driver.cuCtxPushCurrent(context))
            try:
                yield
            finally:
                driver.cuCtxPopCurrent()

        with current():
            module = _result(driver.cuModuleLoadData(image))
            function = _result(driver.cuModuleGetFunction(module, b"kernel"))

        def launch(blocks: int, threads: int, arguments: list[Any]) -> None:
            stream = driver.CUstream(cuda.current_stream(self.name).cuda_stream)
            pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
            grid = blocks, 1, 1, threads, 1, 1, 0
            with current():
                _result(
                    driver.cuLaunchKernel(function, *grid, stream, ctypes.addressof(pointers), 0)
                )

        return launch


@functools.cache
def _kernel(gpu: Gpu, write: Callable[..., None], *given: Hashable) -> Kernel:
    """A loaded kernel is kept for good, since a captured graph may hold it."""
    write(code := CUDA(gpu.dtype), *given)
    launch = gpu.launcher(code.source())

    def run(*tensors: Any) -> None:
        sizes, pointers = code.sizes(tensors), (ctypes.c_void_p(t.data_ptr()) for t in tensors)
        if rows := sizes["B"]:
            launch(-(-rows // _BLOCK), _BLOCK, [*pointers, *map(ctypes.c_longlong, sizes.values())])

    return run
