"""A complete strategy in plain NumPy."""

from typing import ClassVar, Literal

import numpy as np

from volvane.core.trading.strategies.base import Period, SignalKernel, Strategy


def compute_price_changes(path_batch, settings, signals, stop_flag):
    signals[:] = np.nan
    for row, (group, asset) in enumerate(np.ndindex(signals.shape[:2])):
        prices = path_batch.prices[row % len(path_batch.prices)]
        for lane, lag in enumerate(settings[group % len(settings), 0].astype(int)):
            signals[group, asset, lag:, lane] = prices[lag:, lane] - prices[:-lag, lane]


class PriceChange(Strategy):
    """Buy when the price rises above that of `bars` ago, and sell when it falls below."""

    name: Literal["price_change"] = "price_change"
    bars: Period = 60

    compute_signals: ClassVar[SignalKernel] = staticmethod(compute_price_changes)

    @property
    def warm_up_bars(self):
        return self.bars

    def build_signal_settings(self, periods_per_year):
        return (float(self.bars),)
