"""Backtests of many strategies on one price history and one window, one strategy per lane."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from volvane.core.errors import InputError
from volvane.core.numerics.arrays import BoolArray, FloatArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.series import compute_calendar_years
from volvane.core.simulation.path_batch import PathBatch, from_lanes
from volvane.core.trading.benchmarks import simulate_passive_portfolio
from volvane.core.trading.historical_signals import HistoricalSignals
from volvane.core.trading.ledger import simulate_portfolio
from volvane.core.trading.ledger_types import (
    BUY_AND_HOLD,
    MIN_VALUE,
    PORTFOLIOS,
    LedgerArrays,
    LedgerConfig,
    PassivePortfolio,
)
from volvane.core.trading.measurement import LaneStatistics, measure_portfolios
from volvane.core.trading.performance import (
    Metrics,
    annualize_summary,
    compute_curve_metrics,
    divide_or_nan,
)
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.base import Strategy
from volvane.core.trading.strategy_batch import StrategyBatch
from volvane.core.trading.strategy_history import StrategyHistory
from volvane.core.trading.universe import DateArray, Universe, extend_closes, find_lifetimes

_LANE_BARS_PER_BATCH = 2**17  # keeps a batch in the CPU cache
_LANE_BARS_PER_MEASURED_BATCH = 2**19  # likewise, if only its signals are stored
_MAX_CONCURRENT_LANE_BARS = 2**24  # over all threads; about 450 MB


def validate_history_length(warm_up_bars: int, bar_count: int, field: str) -> None:
    """Raise `InputError` for `field` unless `bar_count` leaves a return after `warm_up_bars`."""
    min_bar_count = warm_up_bars + 2
    if bar_count < min_bar_count:
        raise InputError(
            f"The warm-up takes {warm_up_bars} bars, so at least {min_bar_count} prices are "
            f"needed, and there are {bar_count}.",
            field=field,
        )


class BacktestMetrics(NamedTuple):
    """The metrics of all strategies and their benchmarks.

    Attributes:
        active: One value per strategy.
        same_exposure: One value per strategy, for the constant mix with its mean weights.
        same_risk: One value per strategy, for the constant mix with its volatility.
        buy_and_hold: Two values, for `idle_cash` and `fully_invested`, which all strategies share.
        buy_and_hold_wealth: (window bars,) wealth of those two benchmarks, by name.
    """

    active: Metrics
    same_exposure: Metrics
    same_risk: Metrics
    buy_and_hold: Metrics
    buy_and_hold_wealth: dict[str, FloatArray]


@dataclass(frozen=True)
class Backtest:
    """Strategies traded over one window, which starts when all their signals are defined.

    An asset that starts late joins the strategies and the benchmarks after the longest warm-up.

    Attributes:
        closes: (assets, bars) closing prices; NaN before an asset's first and after its last.
        periods_per_year: Number of bars in a year.
        strategies: The strategies to trade. Consecutive ones of one type share a batch.
        portfolio: The settings with which every strategy trades.
        cash_ratios: (bars,) growth factor of cash from the previous close. By default, that of
            the portfolio's numeric `cash_rate`.
        dates: (bars,) `datetime64[D]` dates, for `years`, supplied weights and calendar rules.
    """

    closes: FloatArray
    periods_per_year: float
    strategies: Sequence[Strategy]
    portfolio: Portfolio
    cash_ratios: FloatArray | None = None
    dates: DateArray | None = None

    @cached_property
    def universe(self) -> Universe:
        """What can be held on each bar."""
        cash_ratios = self.cash_ratios
        if cash_ratios is None:
            bar_count = self.closes.shape[1]
            cash_ratios = self.portfolio.build_cash_ratios(bar_count, self.periods_per_year)
        elif cash_ratios.shape != self.closes.shape[1:]:
            raise ValueError("cash_ratios needs one value for each bar of closes")
        first_bars, stop_bars = find_lifetimes(self.closes)
        return Universe(
            periods_per_year=self.periods_per_year,
            cash_ratios=np.array(cash_ratios, np.float64),
            first_bars=first_bars,
            stop_bars=stop_bars,
            warm_up_bars=max(strategy.warm_up_bars for strategy in self.strategies),
            dates=self.dates,
        )

    @cached_property
    def start_bar(self) -> int:
        """The index of the first bar of the trading window."""
        universe = self.universe
        signal_bars = [strategy.find_first_signal_bar(universe) for strategy in self.strategies]
        signal_bar = max(universe.warm_up_bars, *signal_bars)
        tradable_offsets = np.flatnonzero(universe.is_tradable[:, signal_bar:].any(axis=0))
        return signal_bar + int(tradable_offsets[0] if len(tradable_offsets) else 0)

    @property
    def years(self) -> float:
        """The length of the trading window in years."""
        return self.compute_years(self.start_bar)

    @property
    def initial_wealth(self) -> float:
        """The wealth at `start_bar`, in the currency of the prices."""
        return self.portfolio.compute_initial_wealth(self._initial_prices)

    @cached_property
    def prices(self) -> FloatArray:
        """(assets, bars) closes, which grow like cash outside each asset's lifetime."""
        return extend_closes(self.closes, self.universe)

    @cached_property
    def path_batch(self) -> PathBatch:
        """`prices`, with one group for each asset, repeated in every lane."""
        return PathBatch.from_closes(self.prices)

    @property
    def ratios(self) -> FloatArray:
        """(assets, bars) each of `prices` divided by the previous one."""
        return self.path_batch.ratios[..., 0]

    @property
    def passive_ratios(self) -> FloatArray:
        """(bars,) growth factor of `fully_invested` over each bar after `start_bar`."""
        return self._passive_portfolio.ratios[0, :, 0]

    @cached_property
    def signals(self) -> HistoricalSignals:
        """The source of the strategies' signals."""
        return HistoricalSignals(
            closes=self.closes,
            universe=self.universe,
            start_bar=self.start_bar,
            strategies=self.strategies,
        )

    @cached_property
    def _passive_portfolio(self) -> PassivePortfolio:
        config = self.build_ledger_config(self.strategies[0])
        return simulate_passive_portfolio(self.path_batch, config)

    @cached_property
    def _initial_prices(self) -> FloatArray:
        return self.prices[:, self.start_bar] * self.universe.is_tradable[:, self.start_bar]

    def compute_years(self, first_bar: int) -> float:
        """Return the years from `first_bar` to the last bar, by the calendar if there are dates."""
        if self.dates is not None:
            return compute_calendar_years(self.dates[first_bar:])
        return (self.universe.bar_count - 1 - first_bar) / self.periods_per_year

    def validate_inputs(self) -> None:
        """Raise `InputError` if a strategy does not suit the assets, or bars are too few."""
        for strategy in self.strategies:
            strategy.validate_universe(self.universe, "strategies")
        validate_history_length(self.start_bar, self.universe.bar_count, "series")
        self.signals.validate_size()
        if not self.universe.is_tradable[:, self.start_bar].any():
            raise InputError(
                f"The warm-up takes {self.universe.warm_up_bars} bars; no asset has more prices.",
                field="series",
            )
        self.portfolio.validate_cash_rate((self.universe.bar_count - 1) / self.periods_per_year)

    def compute_metrics(self, context: ExecutionContext) -> BacktestMetrics:
        """Compute the metrics of every strategy and benchmark on the threads of `context`.

        Raises:
            InputError: If a portfolio's wealth overflows or underflows.
        """
        statistics, buy_and_hold_curves = self._measure_strategies(context)
        is_finite = all(np.isfinite(values).all() for values in statistics)
        if not is_finite or statistics.summaries[0].min() < MIN_VALUE:
            raise InputError(
                "Wealth overflows or underflows the floating-point range. Check the prices, "
                "cash_rate and periods_per_year."
            )
        return_count = buy_and_hold_curves.shape[1] - 1
        metrics = annualize_summary(
            statistics.summaries, return_count, self.periods_per_year, self.years
        )
        active, same_exposure, same_risk = (
            {name: values[index] for name, values in metrics.items()} for index in range(3)
        )
        *trading_sums, mean_exposure, risk_weight = statistics.trading
        exposure = {"mean_exposure": mean_exposure}
        names = [PORTFOLIOS[index] for index in BUY_AND_HOLD]
        return BacktestMetrics(
            active=active | exposure | self._compute_trading_metrics(trading_sums),
            same_exposure=same_exposure | exposure,
            same_risk=same_risk | {"mean_exposure": risk_weight},
            buy_and_hold=self._compute_buy_and_hold_metrics(buy_and_hold_curves),
            buy_and_hold_wealth=dict(
                zip(names, self.initial_wealth * buy_and_hold_curves, strict=True)
            ),
        )

    def map_batches[Result](
        self,
        function: Callable[[Sequence[Strategy], LedgerArrays], Result],
        context: ExecutionContext,
    ) -> list[Result]:
        """Return `function` of each batch of strategies and its per-bar outputs, in order.

        The outputs have no benchmarks.
        """

        def run_batch(batch: Sequence[Strategy]) -> Result:
            _, outputs = self._simulate_batch(batch, context, includes_benchmarks=False)
            return function(batch, outputs)

        return self._map_strategies(run_batch, _LANE_BARS_PER_BATCH, context)

    def _map_strategies[Result](
        self,
        function: Callable[[Sequence[Strategy]], Result],
        lane_bars_per_batch: int,
        context: ExecutionContext,
    ) -> list[Result]:
        """Return `function` of each batch of strategies, computed on the threads of `context`."""
        self.signals.fit_joint_strategies(context)
        batches = self._split_into_batches(self.strategies, lane_bars_per_batch)

        def run_batch(batch_index: int) -> Result:
            result = function(batches[batch_index])
            context.advance_progress_to(batch_index / len(batches))
            return result

        batch_size = max(SIMD_WIDTH * self.closes.size, lane_bars_per_batch)
        max_concurrency = max(1, _MAX_CONCURRENT_LANE_BARS // batch_size)
        return context.map(run_batch, range(len(batches)), max_concurrency)

    def iter_histories(
        self, strategies: Sequence[Strategy], context: ExecutionContext | None = None
    ) -> Iterator[StrategyHistory]:
        """Yield the per-bar history of each of `strategies`, a subset of `self.strategies`."""
        context = context or ExecutionContext(thread_count=1)
        self.signals.fit_joint_strategies(context)
        for batch in self._split_into_batches(strategies, _LANE_BARS_PER_BATCH):
            signals, outputs = self._simulate_batch(batch, context, includes_benchmarks=True)
            for index, strategy in enumerate(batch):
                yield StrategyHistory.from_batch(
                    signals,
                    outputs,
                    index,
                    initial_wealth=self.initial_wealth,
                    cost_bps=self.portfolio.cost_bps,
                    allows_leverage=strategy.allows_leverage,
                )
            del signals, outputs  # free them before the next batch allocates its arrays

    def _split_into_batches(
        self, strategies: Sequence[Strategy], lane_bars_per_batch: int
    ) -> list[tuple[Strategy, ...]]:
        """Split `strategies`, in order, into batches with one `LedgerConfig` each."""
        group_count = max(1, lane_bars_per_batch // (SIMD_WIDTH * self.closes.size))
        return [
            batch
            for _, same_type in groupby(strategies, get_batch_key)
            for batch in batched(same_type, group_count * SIMD_WIDTH, strict=False)
        ]

    def build_ledger_config(
        self, strategy: Strategy, bar_mask: BoolArray | None = None
    ) -> LedgerConfig:
        """Return the ledger's settings for `strategy`. By default `bar_mask` has every bar."""
        config = self.portfolio.build_ledger_config(
            strategy, self.universe, self.start_bar, self._initial_prices
        )
        if bar_mask is not None:
            config.bar_mask[:] = bar_mask
        return config

    def _simulate_batch(
        self, batch: Sequence[Strategy], context: ExecutionContext, *, includes_benchmarks: bool
    ) -> tuple[FloatArray, LedgerArrays]:
        """Return the signals and the per-bar ledger outputs of the strategies in `batch`."""
        asset_count, bar_count = self.closes.shape
        lanes = StrategyBatch.from_strategies(batch, self.universe, self.start_bar)
        signals = self.signals.compute_signals(batch, lanes, self.path_batch, context)
        outputs = LedgerArrays.allocate(len(signals), asset_count, bar_count - self.start_bar)
        config = self.build_ledger_config(batch[0])._replace(
            includes_benchmarks=includes_benchmarks
        )
        passive = self._passive_portfolio
        simulate_portfolio(self.path_batch, passive, signals, lanes.rules, config, outputs)
        return signals, outputs

    def _measure_strategies(self, context: ExecutionContext) -> tuple[LaneStatistics, FloatArray]:
        """Return the statistics, with the strategy axis last, and the `BUY_AND_HOLD` curves."""
        asset_count, bar_count = self.closes.shape
        curves = np.empty((len(BUY_AND_HOLD), bar_count - self.start_bar))

        def measure_batch(batch: Sequence[Strategy]) -> list[FloatArray]:
            lanes = StrategyBatch.from_strategies(batch, self.universe, self.start_bar)
            signals = self.signals.compute_signals(batch, lanes, self.path_batch, context)
            config = self.build_ledger_config(batch[0])
            scratch = LedgerArrays.allocate(1, asset_count, bar_count - self.start_bar)
            statistics = measure_portfolios(
                self.path_batch, self._passive_portfolio, signals, lanes.rules, config, scratch
            )
            if batch[0] is self.strategies[0]:
                curves[:] = scratch.wealth[0, BUY_AND_HOLD, :, 0]
            return [from_lanes(values, len(batch)).T for values in statistics]

        # Fits dominate the time, so small batches spread them over the threads.
        has_fits = self.signals.has_per_asset_fits
        lane_bars_per_batch = _LANE_BARS_PER_BATCH if has_fits else _LANE_BARS_PER_MEASURED_BATCH
        batches = self._map_strategies(measure_batch, lane_bars_per_batch, context)
        return LaneStatistics(
            *(np.concatenate(parts, axis=-1) for parts in zip(*batches, strict=True))
        ), curves

    def _compute_trading_metrics(self, sums: Sequence[FloatArray]) -> Metrics:
        trade_count, traded_value, turnover, leverage_cost, gain_sum, squared_gain_sum = sums
        timing_t = divide_or_nan(gain_sum, np.sqrt(squared_gain_sum))
        return {
            "trades": trade_count,
            "turnover": turnover / self.years,
            "costs": traded_value * self.portfolio.cost_bps / 1e4 + leverage_cost,
            "timing_t": timing_t,
            "timing_p": ndtr(-timing_t),
        }

    def _compute_buy_and_hold_metrics(self, curves: FloatArray) -> Metrics:
        """Return the metrics of the (2, window bars) `curves` of the `BUY_AND_HOLD` benchmarks."""
        config = self.build_ledger_config(self.strategies[0])
        cash_levels = config.cash_levels[self.start_bar : -1] / config.cash_levels[self.start_bar]
        idle_exposure = max(np.mean(1 - config.initial_cash * cash_levels / curves[0, :-1]), 0)
        cash_ratios = config.cash_ratios[self.start_bar :]
        metrics = compute_curve_metrics(curves, cash_ratios, self.periods_per_year, self.years)
        return metrics | {"mean_exposure": np.array([idle_exposure, 1])}


def get_batch_key(strategy: Strategy) -> tuple[type[Strategy], bool]:
    """Return what strategies must have in common to share a kernel and a `LedgerConfig`."""
    return type(strategy), strategy.allows_leverage
