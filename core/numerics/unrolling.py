"""Control over LLVM's unrolling of a kernel's loops."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from volvane.core.numerics.simd import IntrinsicDefinition


@intrinsic
def prevent_unrolling(_typing_context: Any) -> IntrinsicDefinition:
    """Keep LLVM from unrolling the enclosing loop, which must not rely on auto-vectorisation.

    Unrolling can spill registers, and its remainder loops mispredict if the count is small.
    """

    def codegen(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        # LLVM adds no remainder loop around a convergent call. This one emits no instruction.
        call = builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        call.attributes.add("convergent")

    return types.void(), codegen
