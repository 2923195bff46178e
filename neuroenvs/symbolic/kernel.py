"""Kernels: programs as machine code, with a cache on disk that cannot go stale or break.

A cached file is named by the digest of the program's text, this file and the processor. The text
holds all that the graph and the generator decide. The file begins with a digest of its own.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from neuroenvs import storage
from neuroenvs.symbolic.llvm import LLVM

WIDTH = 8
"""The rows that a kernel computes together, in whatever vector registers the processor has."""


class Kernel:
    """What `write(code, *arguments)` generates, as a function of arrays that frees the GIL."""

    def __init__(
        self, write: Callable[..., None], *arguments: Hashable, width: int = 1, order: int = 0
    ) -> None:
        self._recipe = write, arguments, width, order
        self._function = _generated(*self._recipe)

    def __call__(self, *arrays: Any) -> None:
        if place := self._function(*arrays):
            unfit = arrays[place - 1]
            raise ValueError(
                f"argument {place} of {self._recipe[0].__name__} has the wrong shape, type or "
                f"order in memory: {unfit.shape}, {unfit.dtype}"
            )

    def __getstate__(self) -> Any:
        return self._recipe

    def __setstate__(self, recipe: Any) -> None:
        self._recipe, self._function = recipe, _generated(*recipe)


@functools.lru_cache(256)
def _generated(write: Callable[..., None], arguments: Any, width: int, order: int) -> Any:
    write(code := LLVM(width, order), *arguments)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu, features, opt=2, jit=True)
    source = code.source()
    facts = source, machine.triple, cpu, features, llvmlite.__version__
    key = hashlib.sha256(repr(facts).encode() + Path(__file__).read_bytes()).hexdigest()
    machine_code = _cached(key, lambda: _compile(source, machine))

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.py_object] * len(code.arguments))
    function: Any = signature(engine.get_function_address("kernel"))
    function.engine = engine  # It owns the memory that the code is in.
    return function


def _compile(source: str, machine: Any) -> bytes:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


def _cached(key: str, build: Callable[[], bytes]) -> bytes:
    """Workers that build at once each rename a whole file into place, so they need no lock."""
    folder = Path(os.environ.get("NEUROENVS_CACHE") or platformdirs.user_cache_dir("neuroenvs"))
    path, size = folder / f"{key}.kernel", hashlib.sha256().digest_size

    def seal(content: bytes) -> bytes:
        return hashlib.sha256(key.encode() + content).digest() + content

    with contextlib.suppress(OSError):
        if (stored := path.read_bytes()) == seal(stored[size:]):
            return stored[size:]
    content = build()
    with contextlib.suppress(OSError):  # On a read-only disk, each process compiles for itself.
        folder.mkdir(parents=True, exist_ok=True)
        with storage.replacing(path) as temporary:
            temporary.write_bytes(seal(content))
    return content
