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
from typing import Any, TypeAlias

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from neuroenvs import storage
from neuroenvs.symbolic.llvm import LLVM, PYTHON_SYMBOLS

WIDTH = 8
"""The rows that a kernel computes together, in whatever vector registers the processor has."""


Kernel: TypeAlias = Callable[..., None]

_FASTCALL = 0x80  # Python's calling convention with the least overhead.


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.lru_cache(256)
def kernel(write: Callable[..., None], *given: Hashable, width: int = 1, order: int = 0) -> Kernel:
    """What `write(code, *given)` generates, as a built-in function of arrays that frees the GIL."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    code = LLVM(width, order)
    if width > 1 and "+avx512f" not in features:
        code.units_at_once = 6  # More would not fit in the registers.
    write(code, *given)
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu, features, opt=2, jit=True)
    source = code.source()
    facts = source, machine.triple, cpu, features, llvmlite.__version__
    key = hashlib.sha256(repr(facts).encode() + Path(__file__).read_bytes()).hexdigest()
    machine_code = _cached(key, lambda: _compile(source, machine))

    for symbol in PYTHON_SYMBOLS:
        llvm.add_symbol(symbol, ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, symbol)))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    name, address = write.__name__.encode(), engine.get_function_address("kernel")
    definition, objects = _MethodDefinition(name, address, _FASTCALL), [ctypes.py_object] * 2
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *objects)
    # The function holds on to the engine, which owns the memory that its code is in.
    return new(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(definition), (engine, definition), None
    )


def _compile(source: str, machine: Any) -> bytes:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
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
