"""A numba compiler whose functions align their stack frame to a cache line.

LLVM realigns a frame only for an object that exists before register allocation. Without one, it
spills vectors to slots that straddle cache lines or pages. A loop that spills is then up to twice
as slow, depending on the address of its thread's stack.
"""

from typing import Any

from llvmlite import ir
from numba.core import compiler, compiler_machinery, lowering, typed_passes

CACHE_LINE_BYTES = 64


class _AlignedLower(lowering.Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        slot = self.builder.alloca(ir.IntType(8))
        slot.align = CACHE_LINE_BYTES
        # Empty assembly that takes the slot's address keeps the optimiser from removing the slot.
        function_type = ir.FunctionType(ir.VoidType(), [slot.type])
        self.builder.asm(function_type, "", "r", [slot], side_effect=True)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _AlignedLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "aligned_native_lowering"
    lowering_class = _AlignedLower


class AlignedStackCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """The `pipeline_class` of numba's nopython mode, with an aligned stack frame."""

    def define_pipelines(self) -> list[Any]:
        """Return the default pipeline, with its lowering pass replaced."""
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_AlignedLowering if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]
