"""Kernels: programs as machine code, with a cache on disk that cannot go stale or break.

A cached file is named by the digest of the program's text, the compiler and the processor. The text
holds all that the graph and the generator decide. The file begins with a digest of its own.
"""

import contextlib
import ctypes
import functools
import hashlib
import struct
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TypeAlias

import llvmlite
import llvmlite.binding as llvm

from neuroenvs import files
from neuroenvs.symbolic import compiler
from neuroenvs.symbolic.llvm import LLVM, PYTHON_SYMBOLS

WIDTH = 8
"""The rows that a kernel computes together, in whatever vector registers the processor has."""


Kernel: TypeAlias = Callable[..., None]

_FASTCALL = 0x80  # Python's calling convention with the least overhead.


@functools.lru_cache(256)
def kernel(
    write: Callable[..., None],
    *given: Hashable,
    width: int = 1,
    order: int = 0,
    dtype: str = "float64",
) -> Kernel:
    """What `write(code, *given)` generates, as a built-in function of arrays that frees the GIL."""
    llvm.check_jit_execution()  # MCJIT itself does not notice that memory cannot be executable.
    cpu, features = compiler.processor()
    code = LLVM(width, order, dtype)
    if width > 1 and "+avx512f" not in features:
        code.units_at_once = 6  # More would not fit in the registers.
    write(code, *given)
    machine, source = compiler.target_machine(), code.source()
    facts = source, machine.triple, cpu, features, llvmlite.__version__
    key = hashlib.sha256(repr(facts).encode() + Path(compiler.__file__).read_bytes()).hexdigest()
    machine_code = cached(key, lambda: compiler.compiled(source))

    for symbol in PYTHON_SYMBOLS:
        llvm.add_symbol(symbol, ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, symbol)))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    name, address = write.__name__.encode(), engine.get_function_address("kernel")
    # Python reads this PyMethodDef until the function is gone. The collector may clear a ctypes
    # structure earlier than that, but never clears bytes.
    definition = struct.pack("PPiP", _address(name), address, _FASTCALL, 0)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, *[ctypes.py_object] * 2)
    # The function holds on to the engine, which owns the memory that its code is in.
    return new(("PyCFunction_NewEx", ctypes.pythonapi))(
        definition, (engine, definition, name), None
    )


def _address(content: bytes) -> int | None:
    return ctypes.cast(ctypes.c_char_p(content), ctypes.c_void_p).value


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, from the disk if it is there.

    Workers that build at once each rename a whole file into place, so they need no lock.
    """
    name, size = f"{key}.kernel", hashlib.sha256().digest_size

    def seal(content: bytes) -> bytes:
        return hashlib.sha256(key.encode() + content).digest() + content

    with contextlib.suppress(OSError):
        if (stored := (files.cache_folder() / name).read_bytes()) == seal(stored[size:]):
            return stored[size:]
    content = build()
    with contextlib.suppress(OSError):  # With no cache to write, a process compiles for itself.
        (folder := files.cache_folder()).mkdir(parents=True, exist_ok=True)
        with files.replacing(folder / name) as temporary:
            temporary.write_bytes(seal(content))
    return content
