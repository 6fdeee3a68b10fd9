"""Running a backtest."""

from dataclasses import replace

from volvane.app.jobs.backtest.inputs import BacktestInputs
from volvane.app.jobs.backtest.output import build_backtest_output
from volvane.app.jobs.backtest.schemas import BacktestResult
from volvane.app.jobs.backtest.walk_forward_output import add_walk_forward
from volvane.app.jobs.outputs import JobOutput
from volvane.core.analysis.alpha_test import run_alpha_test
from volvane.core.analysis.walk_forward import run_walk_forward
from volvane.core.numerics.execution_context import ExecutionContext


def run_backtest(inputs: BacktestInputs, context: ExecutionContext) -> JobOutput[BacktestResult]:
    """Measure and test every strategy, record the best ones, and run any walk-forward test."""
    backtest = inputs.backtest
    fit_seconds = backtest.engine.signals.estimate_fit_seconds(pass_count=1)
    fit_fraction = fit_seconds / backtest.estimate_cpu_seconds()  # all are in the first pass
    with context.enter_stage(fit_fraction + 0.1 * (1 - fit_fraction)):
        metrics = backtest.engine.compute_metrics(context)
    with context.enter_stage(0.8 * (1 - fit_fraction)):
        alpha_test = run_alpha_test(
            backtest.engine, context, seed=inputs.request.seed, is_extended=True
        )
    output = build_backtest_output(backtest, metrics, alpha_test, context)
    # Recomputing a curve would repeat the whole sweep in the API process.
    output = replace(output, recomputable_tables=frozenset())
    if inputs.walk_forward is None:
        return output
    with context.enter_stage(0.1):
        test = run_walk_forward(backtest.engine, inputs.walk_forward.choice_offsets, context)
    return add_walk_forward(output, backtest, test)
