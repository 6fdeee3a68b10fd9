"""Every strategy's kernel polls the stop flag."""

import numpy as np
import pytest

from volvane.core.numerics.execution_context import StoppedError
from volvane.core.numerics.simd import SIMD_WIDTH
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies import STRATEGIES
from volvane.core.trading.strategy_batch import StrategyBatch


@pytest.mark.parametrize(
    "name", [name for name, strategy in STRATEGIES.items() if strategy.supports_resampling]
)
def test_no_signal_is_returned_once_the_flag_is_set(name):
    backtest = Backtest(np.linspace([1], [2], 400).T.copy(), 252, [STRATEGIES[name]()], Portfolio())
    lanes = StrategyBatch.from_strategies(
        backtest.strategies, backtest.universe, backtest.start_bar
    )
    signals = np.empty((1, 1, 400, SIMD_WIDTH))

    with pytest.raises(StoppedError):
        lanes.compute_signals(backtest.path_batch, signals, stop_flag=np.ones(1, np.uint8))
