"""Running a backfill."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import polars as pl

from volvane.app.jobs.backfill.inputs import BackfillInputs
from volvane.app.jobs.backfill.schemas import BackfillResult
from volvane.app.jobs.calibration.output import build_calibration_output
from volvane.app.jobs.outputs import JobOutput
from volvane.app.prices.fit_schemas import Fit
from volvane.core.errors import InputError, Notice
from volvane.core.models.base import PreviousFit
from volvane.core.numerics.execution_context import ExecutionContext


def run_backfill(inputs: BackfillInputs, context: ExecutionContext) -> JobOutput[BackfillResult]:
    """Fit chains of windows in parallel, one thread each. A window that fails gives a warning."""
    completed_counts = itertools.count(1)

    def fit_chain(window_ends: Sequence[date]) -> list[tuple[list[Fit], list[Notice]]]:
        chain_context = context.create_single_threaded()
        results: list[tuple[list[Fit], list[Notice]]] = []
        previous = None
        for window_end in window_ends:
            try:
                estimation = replace(inputs.build_estimation(window_end), previous=previous)
                estimation.validate_problem()
                fit = estimation.fit_model(chain_context)
                output = build_calibration_output(estimation, fit, chain_context)
                previous = PreviousFit.from_calibration(estimation.data.series, fit)
                results.append((output.fits, output.warnings))
            except InputError as error:
                results.append(([], [Notice(code="failed_fits", message=str(error))]))
            chain_context.raise_if_stopped()
            context.advance_progress_to(next(completed_counts) / len(inputs.window_ends))
        return results

    # The longest windows start first, so that the threads finish together.
    chain_results = context.map(fit_chain, inputs.split_into_chains()[::-1])[::-1]
    window_results = list(itertools.chain.from_iterable(chain_results))
    all_fits = [fit for window_fits, _ in window_results for fit in window_fits]
    return JobOutput(
        result=BackfillResult(windows=all_fits, seed=inputs.request.seed),
        tables={"parameters": _build_parameter_table(all_fits)} | inputs.data.tables,
        warnings=_group_warnings([warnings for _, warnings in window_results]),
        fits=all_fits,
    )


def _build_parameter_table(window_fits: list[Fit]) -> pl.DataFrame:
    rows = [
        {"first_date": fit.first_date, "last_date": fit.last_date, "parameter": name}
        | estimate.model_dump(exclude={"reason"})
        for fit in window_fits
        for name, estimate in ({"volatility": fit.volatility} | fit.parameters).items()
        if estimate
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def _group_warnings(warnings_by_window: list[list[Notice]]) -> list[Notice]:
    """Return one warning for each code, with its window count and its last message."""
    window_counts = Counter(
        code for warnings in warnings_by_window for code in {warning.code for warning in warnings}
    )
    last_by_code = {
        warning.code: warning for warnings in warnings_by_window for warning in warnings
    }
    return [
        warning.add_subject(
            f"In {window_counts[code]} of {len(warnings_by_window)} windows, and last"
        )
        for code, warning in last_by_code.items()
    ]
