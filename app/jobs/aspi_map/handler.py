"""Running an ASPI map."""

from volvane.app.jobs.aspi_map.correlations import check_corner_correlations
from volvane.app.jobs.aspi_map.inputs import AspiMapInputs
from volvane.app.jobs.aspi_map.output import build_aspi_map_result, build_cell_table
from volvane.app.jobs.aspi_map.schemas import AspiMapResult
from volvane.app.jobs.outputs import ChunkedComputation, JobOutput
from volvane.core.errors import Notice
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import PartialResult


def run_aspi_map(
    inputs: AspiMapInputs, context: ExecutionContext
) -> ChunkedComputation[AspiMapResult]:
    """Trade the cells in chunks, then arrange their results by the axes."""

    def build_output(partial_result: PartialResult) -> JobOutput[AspiMapResult]:
        result = build_aspi_map_result(inputs.grid, partial_result, inputs.marks)
        warnings = [Notice(code="mark_deleted", message=str(error)) for error in inputs.mark_errors]
        warnings += check_corner_correlations(inputs.grid, context)
        tables = {"cells": build_cell_table(result)} | inputs.grid.assets.price_tables
        return JobOutput(result=result, tables=tables, warnings=warnings)

    return ChunkedComputation(
        chunk_count=inputs.grid.aspi_map.chunk_count,
        compute_chunks=inputs.grid.aspi_map.build_chunk_function(context),
        build_output=build_output,
    )
