"""Loading a backtest's inputs, and estimating its cost."""

from dataclasses import dataclass

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission, OutputSizeEstimate
from volvane.app.jobs.backtest.historical_backtest import HistoricalBacktest
from volvane.app.jobs.backtest.loader import load_historical_backtest
from volvane.app.jobs.backtest.schemas import BacktestRequest
from volvane.app.jobs.backtest.walk_forward_plan import WalkForwardPlan, plan_walk_forward
from volvane.app.schemas.trading import count_sweep_combinations, expand_sweep
from volvane.core.errors import Notice

_WALK_FORWARD_PASS_COUNT = 3  # its sums cost about twice as much as trading


@dataclass(frozen=True, kw_only=True)
class BacktestInputs:
    """A request, the backtest that it describes, and its walk-forward test if it has one."""

    request: BacktestRequest
    backtest: HistoricalBacktest
    walk_forward: WalkForwardPlan | None


def load_backtest_inputs(database: Database, request: BacktestRequest) -> BacktestInputs:
    """Load the series and the cash of `request`, and expand its sweeps into strategies."""
    strategies = [strategy for sweep in request.strategies for strategy in expand_sweep(sweep)]
    backtest = load_historical_backtest(
        database,
        request.series,
        strategies,
        request.portfolio,
        max_curve_count=request.keep_curves,
        uses_common_dates=bool(request.common_dates),
    )
    backtest.validate_inputs()
    is_sweep = len(strategies) > len(request.strategies)
    walk_forward = plan_walk_forward(backtest.engine, request.walk_forward, is_sweep=is_sweep)
    return BacktestInputs(request=request, backtest=backtest, walk_forward=walk_forward)


def estimate_backtest_cost(inputs: BacktestInputs) -> JobSubmission:
    """Return the resolved request of `inputs`, with its cost."""
    request = inputs.request
    backtest = inputs.backtest
    warnings = [*backtest.warnings]
    combination_count = sum(map(count_sweep_combinations, request.strategies))
    if skipped_count := combination_count - len(backtest.strategies):
        message = (
            "Skipped the combinations whose settings disagree, such as fast >= slow: "
            f"{skipped_count}."
        )
        warnings.append(Notice(code="skipped_settings", message=message))
    cpu_seconds = backtest.estimate_cpu_seconds(
        extra_pass_count=_WALK_FORWARD_PASS_COUNT if inputs.walk_forward else 0
    )
    resolved_fields = {
        "series": [asset.request for asset in backtest.assets],
        "portfolio": backtest.portfolio,
        "walk_forward": inputs.walk_forward.settings if inputs.walk_forward else None,
    }
    return JobSubmission(
        request=request.model_copy(update=resolved_fields),
        cpu_seconds=cpu_seconds,
        warnings=warnings,
        output_size=OutputSizeEstimate(backtest.estimate_output_bytes(), "keep_curves"),
        ticker=backtest.assets[0].request.ticker if len(backtest.assets) == 1 else None,
    )
