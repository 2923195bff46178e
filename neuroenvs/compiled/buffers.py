"""Scratch space on the stack. It lives until the function that asked for it returns."""

from typing import Any

from numba.core import types
from numba.extending import intrinsic

from neuroenvs.compiled.dual import DualType
from neuroenvs.compiled.jit import Buffer, kernel
from neuroenvs.compiled.lanes import WIDTH, lanes


def _allocate(element: Any, first: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.alloca(context.get_data_type(element), size=arguments[1])

    return types.CPointer(element)(first, types.intp), emit


def _element(model: Any) -> Any:
    return types.float64 if hasattr(model.instance_class, "branches") else lanes


@intrinsic
def scratch(_: Any, like: Any, size: Any) -> Any:
    """Room for `size` numbers of the kind that the buffer `like` holds."""
    return _allocate(like.dtype, like)


@intrinsic
def indices(_: Any, like: Any, size: Any) -> Any:
    """Room for `size` integers, beside the buffer `like`."""
    return _allocate(types.intp, like)


@intrinsic
def numbers(_: Any, model: Any, size: Any) -> Any:
    """Room for a model's numbers: lanes, or floats if its class has a method `branches`."""
    return _allocate(_element(model), model)


@intrinsic
def duals(_: Any, model: Any, size: Any) -> Any:
    """Room for a model's numbers, each followed by its tangent."""
    return _allocate(DualType(_element(model)), model)


@intrinsic
def width(_: Any, model: Any) -> Any:
    """How many states one of the model's numbers stands for."""
    count = WIDTH if _element(model) == lanes else 1
    return types.intp(model), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def floats(_: Any, buffer: Any) -> Any:
    """The same memory, float by float."""
    result = types.CPointer(types.float64)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(buffer), emit


@intrinsic
def tail(_: Any, buffer: Any, start: Any) -> Any:
    """The buffer from `start` on."""
    return buffer(buffer, types.intp), lambda _, builder, __, pair: builder.gep(pair[0], [pair[1]])


@kernel
def copy(source: Buffer, target: Buffer, size: int) -> None:
    """Copy `size` numbers."""
    for i in range(size):
        target[i] = source[i]
