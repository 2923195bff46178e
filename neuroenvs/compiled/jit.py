"""How kernels are compiled, cached on disk and announced."""

import functools
import hashlib
import sys
import types as python_types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core import event, types
from numba.extending import overload_method

Number: TypeAlias = Any
"""A float, a pack of lanes or a dual number, depending on the driver."""

Buffer: TypeAlias = Any
"""A pointer to numbers on the stack. It has no length and no bounds check."""

Function = TypeVar("Function", bound=Callable[..., Any])

# "contract" allows fused multiply-adds; full fastmath would delete the checks for NaN.
# Kernels allocate nothing on the heap, so they need no reference counts (`_nrt`).
OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
INNER_OPTIONS = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    return cast(Function, numba.njit(**INNER_OPTIONS)(function))


def entry(function: Function, variant: str = "", *, allocates: bool = False) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    numba names a cache file after the function, and does not notice when a callee in another
    file changes. So the name carries a digest of all kernel sources, and a `variant` that keeps
    processes which compile for different models from racing for one file.
    """
    copy = python_types.FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = "_".join(filter(None, [function.__name__, variant, _source_digest()]))
    options = OPTIONS | {"nogil": True, "_nrt": allocates}
    try:
        compiled = numba.njit(cache=True, **options)(copy)
    except RuntimeError:  # Neither the package nor the user's cache folder can be written.
        compiled = numba.njit(**options)(copy)
    _labels[compiled] = " for ".join(filter(None, [function.__name__.strip("_"), variant]))
    return cast(Function, compiled)


@functools.cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    sources = (path.read_bytes() for path in sorted(package.glob("*/*.py")))
    kernels = (source for source in sources if b"neuroenvs.compiled.jit import" in source)
    return hashlib.sha256(Path(__file__).read_bytes() + b"".join(kernels)).hexdigest()[:12]


class _Announcer(event.Listener):
    """Says why the first call is slow. numba sends no event when it finds a cached kernel."""

    def on_start(self, event: Any) -> None:
        label = _labels.get(event.data["dispatcher"])
        if label:
            print(f"neuroenvs: compiling {label} (first use only)", file=sys.stderr, flush=True)

    def on_end(self, event: Any) -> None:
        pass


_labels: dict[Any, str] = {}
event.register("numba:compile", _Announcer())


def _expose(name: str) -> None:
    """Let compiled code call the method `name` of any model, which is a `NamedTuple`.

    Dispatch on the model's type keeps generic drivers cacheable; a function argument does not.
    """

    @overload_method(types.BaseNamedTuple, name, jit_options=INNER_OPTIONS)
    def _(self: Any, *args: Any) -> Any:
        if not hasattr(self.instance_class, name):
            return None
        method = _compiled_method(self.instance_class, name)

        def call(self: Any, *args: Any) -> Any:
            return method(self, *args)

        return call


@functools.cache
def _compiled_method(model: type, name: str) -> Any:
    return kernel(getattr(model, name))


for _name in ("advance", "rate", "equation"):
    _expose(_name)
