"""A backtest on loaded series, shared by backtest and recommendation jobs."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import polars as pl

from volvane.app.jobs.base import validate_limit
from volvane.app.jobs.outputs import make_unique_labels
from volvane.app.prices.alignment import AlignedSeries
from volvane.app.prices.series_loader import ResolvedSeries
from volvane.core.analysis.alpha_test import estimate_alpha_test_seconds
from volvane.core.errors import Notice
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.simulation.path_batch import count_groups
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.base import Strategy

_MAX_CLOSES = 1_000_000
_SECONDS_PER_TRADED_CLOSE = 6e-9
_SECONDS_PER_STRATEGY = 2e-4  # to validate its settings, and to build and store its result
_SECONDS_PER_CURVE = 1e-3
_SECONDS_PER_STORED_CLOSE = 2e-7
_SECONDS_PER_TRADE = 3e-7
_BYTES_PER_STRATEGY = 1500
_BYTES_PER_CURVE_BAR = 30
_BYTES_PER_SIGNAL = 3  # from 8 for an indicator down to almost nothing for a state
_BYTES_PER_TRADE = 45  # more than is stored, as a trade takes 90 bytes of memory until then
_MAX_SAMPLED_STRATEGIES = 50


@dataclass(frozen=True, kw_only=True)
class HistoricalBacktest:
    """Strategies on the aligned closes of one or more series.

    Attributes:
        assets: The series, each with its resolved request.
        prices: Their closes on one time index.
        strategies: The strategies as requested. `engine` has supplied weights in asset order.
        engine: The computation in `core`.
        curve_count: The number of strategies whose per-bar history is stored.
        warnings: Those of the series, their alignment, the cash and the supplied weights.
    """

    assets: list[ResolvedSeries]
    prices: AlignedSeries
    strategies: list[Strategy]
    engine: Backtest
    curve_count: int
    warnings: list[Notice]

    @property
    def portfolio(self) -> Portfolio:
        """The portfolio with its `cash_rate` resolved."""
        return self.engine.portfolio

    @cached_property
    def labels(self) -> list[str]:
        """Each strategy's name in the result and its tables."""
        return make_unique_labels([strategy.name for strategy in self.strategies])

    @cached_property
    def time_index(self) -> pl.Series:
        """The `date` of each close, or its `bar` number if there are no dates."""
        if self.prices.dates is None:
            return pl.Series("bar", np.arange(self.prices.closes.shape[1]))
        return self.prices.dates

    @cached_property
    def _estimated_trade_count(self) -> float:
        """The approximate number of trades over all stored curves, from a sample of strategies."""
        engine = self.engine
        sample = engine.strategies[:: len(engine.strategies) // _MAX_SAMPLED_STRATEGIES + 1]
        fractions = [
            strategy.estimate_trade_fraction(engine.universe, engine.start_bar)
            for strategy in sample
        ]
        return self.curve_count * int(engine.universe.is_tradable.sum()) * float(np.mean(fractions))

    def validate_inputs(self) -> None:
        """Raise `InputError` if the history is too short or too long, or suits no strategy."""
        validate_limit(
            self.prices.closes.size,
            limit=_MAX_CLOSES,
            quantity="The number of closes over all assets",
            field="series",
        )
        self.engine.validate_inputs()

    def estimate_output_bytes(self) -> int:
        """Return the approximate size of the result and its tables."""
        bar_count = self.engine.universe.bar_count
        signal_count = int(np.count_nonzero(~np.isnan(self.prices.closes)))
        bytes_per_curve = _BYTES_PER_CURVE_BAR * bar_count + _BYTES_PER_SIGNAL * signal_count
        return round(
            self.curve_count * bytes_per_curve
            + _BYTES_PER_TRADE * self._estimated_trade_count
            + _BYTES_PER_STRATEGY * len(self.strategies)
        )

    def estimate_cpu_seconds(self, extra_pass_count: int = 0) -> float:
        """Return the approximate processor time of the metrics, the alpha test and the tables.

        Args:
            extra_pass_count: How many more times each strategy is traded.
        """
        strategy_count = len(self.strategies)
        pass_count = 2 + extra_pass_count + self.curve_count / strategy_count
        close_count = self.prices.closes.size
        return (
            _SECONDS_PER_TRADED_CLOSE * pass_count * self._lane_count * close_count
            + self.engine.signals.estimate_fit_seconds(pass_count)
            + estimate_alpha_test_seconds(self.engine)
            + _SECONDS_PER_STRATEGY * strategy_count
            + self.curve_count * (_SECONDS_PER_CURVE + _SECONDS_PER_STORED_CLOSE * close_count)
            + _SECONDS_PER_TRADE * self._estimated_trade_count
        )

    @property
    def _lane_count(self) -> int:
        """The number of lanes that the strategies occupy: each type starts a new group."""
        same_types = groupby(self.strategies, type)
        return SIMD_WIDTH * sum(count_groups(len([*group])) for _, group in same_types)
