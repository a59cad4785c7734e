"""Four doubles in one SIMD register, for kernels. numba does not vectorise so short a loop by itself.

Places are flat indices, and are not checked. An array that is not of doubles in C order is refused as the kernel
compiles. numba's cache does not watch this file, so delete the `__pycache__` folders after changing it.
"""

from functools import cache
from typing import Any

from knotwork.support.parallel import intrinsic

LANES = 4
_FUSED = ["contract"]


@cache
def _quad() -> Any:
    """The numba type."""
    from llvmlite import ir
    from numba import types
    from numba.extending import models, register_model

    class Quad(types.Type):
        pass

    vector = ir.VectorType(ir.DoubleType(), LANES)
    register_model(Quad)(lambda manager, quad: models.PrimitiveModel(manager, quad, vector))
    return Quad("quad")


def _typed(*given: Any) -> Any:
    """A signature, from the result on. Each is the name of a type, or numba's own type for an array."""
    from numba import types

    def resolved(each: Any) -> Any:
        if isinstance(each, str):
            return _quad() if each == "quad" else getattr(types, each)
        if (each.layout, each.dtype) != ("C", types.float64):
            raise TypeError(f"A flat index needs doubles in C order, and this is {each}.")
        return each

    result, *arguments = map(resolved, given)
    return result(*arguments)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(_quad()).as_pointer())


def _lane(context: Any, lane: int) -> Any:
    return context.get_constant(_typed("int32").return_type, lane)


def _spread(context: Any, builder: Any, value: Any) -> Any:
    quad = context.get_value_type(_quad())(None)
    for lane in range(LANES):
        quad = builder.insert_element(quad, value, _lane(context, lane))
    return quad


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _typed("quad", array, "int64"), write


@intrinsic
def store(typing: Any, array: Any, at: Any, quad: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return _typed("void", array, "int64", "quad"), write


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """The value in every lane."""
    return _typed("quad", "float64"), lambda context, builder, signature, args: _spread(context, builder, args[0])


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left × right + addend"""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(args[0], args[1], flags=_FUSED), args[2], flags=_FUSED)

    return _typed("quad", "quad", "quad", "quad"), write


@intrinsic
def scaled(typing: Any, factor: Any, quad: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(_spread(context, builder, args[0]), args[1])

    return _typed("quad", "float64", "quad"), write


@intrinsic
def add_scaled(typing: Any, array: Any, at: Any, factor: Any, quad: Any) -> Any:
    """array.flat[at : at + 4] += factor × quad"""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        product = builder.fmul(_spread(context, builder, args[2]), args[3], flags=_FUSED)
        builder.store(builder.fadd(product, builder.load(address, align=8), flags=_FUSED), address, align=8)

    return _typed("void", array, "int64", "float64", "quad"), write


@intrinsic
def lane_sum(typing: Any, quad: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.extract_element(args[0], _lane(context, lane)) for lane in range(LANES))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return _typed("float64", "quad"), write
