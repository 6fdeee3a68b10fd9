"""Explicit SIMD for kernels: a vector of sixteen floats, or eight, as one value.

Arithmetic on a `SimdVector` becomes LLVM vector instructions, which every CPU target can lower.
Loops too short for the auto-vectoriser thus still use the whole vector unit. A scalar operand is
cast to the vector's dtype, so a constant never promotes float32 code to float64.

The width is the same on every CPU, since results depend on it. It fills an AVX-512 register with
float32. A narrower unit splits it into independent instructions, whose latencies overlap.

An `@intrinsic` is called from kernels without its first parameter. Its body receives numba types,
and its `codegen` receives the LLVM values.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)
from numpy.typing import DTypeLike, NDArray

from volvane.core.numerics.arrays import RealArray
from volvane.core.numerics.jit import no_alloc_kernel
from volvane.core.numerics.stack_alignment import CACHE_LINE_BYTES

SIMD_WIDTH = 16
HALF_SIMD_WIDTH = SIMD_WIDTH // 2

type SimdVector = RealArray  # for annotations only: a vector has the arithmetic of a short array
type IntrinsicDefinition = tuple[Any, Callable[..., Any]]  # a numba signature and its `codegen`


@register_jitable
def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return an uninitialised array that starts on a cache line, so that no load straddles two."""
    element_count = 1
    for length in shape:
        element_count *= length
    buffer = np.empty(element_count + SIMD_WIDTH, dtype)
    offset = -np.int64(buffer.ctypes.data) % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + element_count].reshape(shape)


class SimdVectorType(types.Type):
    """The numba type of a vector of `width` lanes of the scalar type `dtype`."""

    def __init__(self, dtype: Any, width: int = SIMD_WIDTH) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(name=f"SimdVector({dtype}, {width})")


@register_model(SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    """Represents a `SimdVectorType` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: SimdVectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.width))


def _emit_shuffle(builder: Any, vector: Any, lane_indices: Sequence[int]) -> Any:
    """Emit the vector of the lanes of `vector` at `lane_indices`."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lane_indices)), list(lane_indices))
    return builder.shuffle_vector(vector, vector, mask)


def _emit_broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return `arguments`, with each scalar broadcast to the return type of `signature`."""
    vector_type = signature.return_type
    vectors = []
    for argument_type, argument in zip(signature.args, arguments, strict=True):
        if isinstance(argument_type, SimdVectorType):
            vectors.append(argument)
        else:
            scalar = context.cast(builder, argument, argument_type, vector_type.dtype)
            zeros = ir.Constant(context.get_value_type(vector_type), None)
            vector = builder.insert_element(zeros, scalar, ir.IntType(32)(0))
            vectors.append(_emit_shuffle(builder, vector, [0] * vector_type.width))
    return vectors


def _infer_vector_type(*operand_types: Any) -> SimdVectorType | None:
    """Return the vector type that all non-scalar `operand_types` share, or None."""
    candidates = {
        operand_type for operand_type in operand_types if not isinstance(operand_type, types.Number)
    }
    if len(candidates) != 1:
        return None
    candidate = candidates.pop()
    return candidate if isinstance(candidate, SimdVectorType) else None


def _register_binary_operators(instruction: str, *operators: Callable[..., Any]) -> None:
    """Lower each of `operators` to the LLVM `instruction`, if either operand is a vector."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _emit_broadcast(context, builder, signature, arguments)
        return getattr(builder, instruction)(*operands, flags=("contract",))

    for function in operators:
        type_callable(function)(lambda _: lambda left, right: _infer_vector_type(left, right))
        lower_builtin(function, SimdVectorType, SimdVectorType)(codegen)
        lower_builtin(function, SimdVectorType, types.Number)(codegen)
        lower_builtin(function, types.Number, SimdVectorType)(codegen)


_register_binary_operators("fadd", operator.add, operator.iadd)
_register_binary_operators("fsub", operator.sub, operator.isub)
_register_binary_operators("fmul", operator.mul, operator.imul)
_register_binary_operators("fdiv", operator.truediv, operator.itruediv)


def emit_constant(like: Any, value: float) -> Any:
    """Emit a vector with the LLVM type of `like`, and `value` in every lane."""
    return ir.Constant(like.type, [value] * like.type.count)


def emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    """Emit the lane-wise maximum of two vectors. NaN in `left` gives `right`."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def emit_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, width: int = SIMD_WIDTH
) -> Any:
    """Emit a pointer to the `width` elements at the flat `index` of the contiguous `array`."""
    data_pointer = context.make_array(array_type)(context, builder, array).data
    element_pointer = builder.gep(data_pointer, [index])
    llvm_vector_type = context.get_value_type(SimdVectorType(array_type.dtype, width))
    return builder.bitcast(element_pointer, llvm_vector_type.as_pointer())


def _emit_cast(
    context: Any, builder: Any, vector: Any, vector_type: SimdVectorType, dtype: Any
) -> Any:
    """Emit the conversion of `vector`, of type `vector_type`, to the float type `dtype`."""
    if dtype == vector_type.dtype:
        return vector
    convert = builder.fpext if dtype.bitwidth > vector_type.dtype.bitwidth else builder.fptrunc
    return convert(vector, context.get_value_type(SimdVectorType(dtype, vector_type.width)))


@intrinsic
def to_float64(_typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return `vector` converted to float64."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_cast(context, builder, arguments[0], vector, types.float64)

    return SimdVectorType(types.float64, vector.width)(vector), codegen


@intrinsic
def duplicate_half(_typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return a full-width vector with the half-width `vector` in both halves."""

    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_shuffle(builder, arguments[0], [*range(HALF_SIMD_WIDTH)] * 2)

    return SimdVectorType(vector.dtype)(vector), codegen


@intrinsic
def split_halves(_typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the first and second halves of the full-width `vector`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = [
            _emit_shuffle(builder, arguments[0], range(start, start + HALF_SIMD_WIDTH))
            for start in (0, HALF_SIMD_WIDTH)
        ]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(SimdVectorType(vector.dtype, HALF_SIMD_WIDTH), 2)(vector), codegen


def _define_load(array_type: Any, width: int) -> IntrinsicDefinition:
    """Define an intrinsic of `(array, index)` that loads `width` elements."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, index = arguments
        pointer = emit_vector_pointer(context, builder, array_type, array, index, width)
        return builder.load(pointer, align=4)

    return SimdVectorType(array_type.dtype, width)(array_type, types.intp), codegen


@intrinsic
def load(_typing_context: Any, array: Any, _index: Any) -> IntrinsicDefinition:
    """Read a vector at a flat index of the contiguous `array`. Bounds are not checked."""
    return _define_load(array, SIMD_WIDTH)


@intrinsic
def load_half(_typing_context: Any, array: Any, _index: Any) -> IntrinsicDefinition:
    """Read `HALF_SIMD_WIDTH` lanes like `load`, for work too small to fill a whole vector."""
    return _define_load(array, HALF_SIMD_WIDTH)


@intrinsic
def load_row(_typing_context: Any, array: Any, _row: Any, like: Any) -> IntrinsicDefinition:
    """Read a row of the contiguous `array`, whose rows have the width of the vector `like`."""
    _, emit_load = _define_load(array, like.width)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = arguments[1]
        index = builder.mul(row, row.type(like.width))
        return emit_load(context, builder, signature, [arguments[0], index])

    return SimdVectorType(array.dtype, like.width)(array, types.intp, like), codegen


@intrinsic
def store(_typing_context: Any, array: Any, _index: Any, vector: Any) -> IntrinsicDefinition:
    """Write `vector` at a flat index of `array`, in the array's dtype. Bounds are not checked."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        destination, index, value = arguments
        pointer = emit_vector_pointer(context, builder, array, destination, index, vector.width)
        builder.store(_emit_cast(context, builder, value, vector, array.dtype), pointer, align=4)

    return types.void(array, types.intp, vector), codegen


@no_alloc_kernel
def load_scalar(array: NDArray[Any], index: int) -> Any:
    """Return `array[index]` without numba's handling of a negative index, for inner loops."""
    return array[np.uint64(index)]


@no_alloc_kernel
def load_half_row(array: RealArray, row: int, half: int) -> SimdVector:
    """Read `half` (0 or 1) of a row of the contiguous `array`, of shape (..., SIMD_WIDTH)."""
    vector: SimdVector = load_half(array, row * SIMD_WIDTH + half * HALF_SIMD_WIDTH)
    return vector


@no_alloc_kernel
def store_half_row(array: RealArray, row: int, half: int, vector: SimdVector) -> None:
    """Write the half-width `vector` where `load_half_row` reads it."""
    store(array, row * SIMD_WIDTH + half * HALF_SIMD_WIDTH, vector)


@intrinsic(prefer_literal=True)
def allocate_on_stack(_typing_context: Any, element_count: Any) -> IntrinsicDefinition:
    """Return a pointer to `element_count` float64 on the stack, which LLVM can keep in registers.

    `element_count` must be a compile-time constant.
    """

    def codegen(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        array_type = ir.ArrayType(ir.DoubleType(), element_count.literal_value)
        pointer = cgutils.alloca_once(builder, array_type)
        return builder.bitcast(pointer, ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(element_count), codegen


@intrinsic
def full_like(_typing_context: Any, like: Any, value: Any) -> IntrinsicDefinition:
    """Return a vector with `value` in every lane, and the dtype of `like`.

    If `like` is a vector, the result has its width. If it is an array, the width is `SIMD_WIDTH`.
    """

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(context, builder, signature.return_type(value), arguments[1:])[0]

    return SimdVectorType(like.dtype, getattr(like, "width", SIMD_WIDTH))(like, value), codegen


@intrinsic
def full_half(_typing_context: Any, value: Any) -> IntrinsicDefinition:
    """Return a half-width float64 vector with `value` in every lane."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(context, builder, signature, arguments)[0]

    return SimdVectorType(types.float64, HALF_SIMD_WIDTH)(value), codegen


def _define_llvm_call(name: str, vector_type: Any) -> IntrinsicDefinition:
    """Define an intrinsic that applies the unary function `llvm.{name}` to a vector."""

    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(arguments[0].type, [arguments[0].type])
        mangled_name = f"llvm.{name}.v{vector_type.width}f{vector_type.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, function_type, mangled_name)
        return builder.call(function, arguments)

    return vector_type(vector_type), codegen


@intrinsic
def sqrt(_typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the square root of each lane of `vector`."""
    return _define_llvm_call("sqrt", vector)


@intrinsic
def absolute(_typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the absolute value of each lane of `vector`."""
    return _define_llvm_call("fabs", vector)


@intrinsic
def where_less(
    _typing_context: Any, value: Any, limit: Any, if_true: Any, if_false: Any
) -> IntrinsicDefinition:
    """Return `if_true` in the lanes where `value` < `limit`, and `if_false` in the others."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, *choices = _emit_broadcast(context, builder, signature, arguments)
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    vector_type: Any = _infer_vector_type(value, limit, if_true, if_false)
    return vector_type(value, limit, if_true, if_false), codegen


@intrinsic
def any_greater(_typing_context: Any, vector: Any, limit: Any) -> IntrinsicDefinition:
    """Return whether any lane of `vector` exceeds `limit`."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        operands = _emit_broadcast(context, builder, vector(vector, limit), arguments)
        mask = builder.bitcast(builder.fcmp_ordered(">", *operands), ir.IntType(vector.width))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(vector, limit), codegen


@no_alloc_kernel
def maximum(left: SimdVector, right: SimdVector | float) -> SimdVector:
    """Return the lane-wise maximum. NaN in `left` gives `right`."""
    result: SimdVector = where_less(right, left, left, right)
    return result


@no_alloc_kernel
def minimum(left: SimdVector, right: SimdVector | float) -> SimdVector:
    """Return the lane-wise minimum. NaN in `left` gives `right`."""
    result: SimdVector = where_less(left, right, left, right)
    return result


def _define_reduction(
    vector_type: Any, emit_operation: Callable[[Any, Any, Any], Any]
) -> IntrinsicDefinition:
    """Define an intrinsic that reduces a vector to a scalar with `emit_operation`.

    The butterfly order is fixed, so the result is the same on every CPU target.
    """

    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        stride = vector_type.width // 2
        while stride:
            lane_indices = [lane ^ stride for lane in range(vector_type.width)]
            vector = emit_operation(builder, vector, _emit_shuffle(builder, vector, lane_indices))
            stride //= 2
        return builder.extract_element(vector, ir.IntType(32)(0))

    return vector_type.dtype(vector_type), codegen


@intrinsic
def reduce_sum(_typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the sum of the lanes of `vector`."""
    return _define_reduction(vector, lambda builder, left, right: builder.fadd(left, right))


@intrinsic
def reduce_max(_typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the maximum of the lanes of `vector`."""
    return _define_reduction(vector, emit_maximum)
