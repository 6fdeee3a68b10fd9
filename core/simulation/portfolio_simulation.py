"""Monte Carlo simulation of correlated assets, and of a portfolio that buys and holds them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.jit import kernel
from volvane.core.numerics.map_reduce import PartialResult
from volvane.core.numerics.random import RandomKey, derive_key
from volvane.core.numerics.simd import SIMD_WIDTH, full_like, load, maximum, store, where_less
from volvane.core.simulation.monte_carlo import Simulation
from volvane.core.simulation.path_batch import PathBatch, count_groups, from_lanes
from volvane.core.simulation.simulator import PathGenerator, SimulationWorkspace
from volvane.core.trading.metrics import compute_max_drawdowns

# Each asset needs enough steps to repay the call of its kernel, and a batch must fit in memory.
_PATH_STEPS_PER_ASSET = 2**15
_MAX_PATH_STEPS_PER_CHUNK = 2**21
_MAX_GROUPS_PER_CHUNK = 256
_RUINED_VALUE = 1e-9  # of the initial value
_SECONDS_PER_ASSET_PATH = 1e-7  # to sort and store its last price and its drawdown


@dataclass(frozen=True)
class PortfolioSimulation(Simulation):
    """A `Simulation` whose price is the value of a portfolio that is never rebalanced.

    Its `path_generator` is a `CorrelatedGenerator`. A portfolio that loses everything stays ruined.

    Attributes:
        weights: (asset_count,) initial fractions of the value. The rest is cash without interest.
    """

    weights: FloatArray

    @property
    def estimated_cpu_seconds(self) -> float:
        """The approximate cost of all chunks."""
        seconds_per_step = 1e-9 + 2e-9 * self.path_generator.relative_cost
        seconds_per_asset = self.step_count * seconds_per_step + _SECONDS_PER_ASSET_PATH
        return self.path_count * (len(self.weights) + 1) * seconds_per_asset

    def compute_chunks(self, chunks: range, on_chunk_done: Callable[[], None]) -> PartialResult:
        """Simulate and summarise the paths of consecutive `chunks`.

        Returns:
            The result of a `Simulation`, with the rows "asset_price" and "asset_max_drawdown", of
            shape (paths, assets), and "asset_paths", of shape (stored paths, assets, bars). Each
            asset starts at a price of one.
        """
        workspace = self._create_workspace(self._groups_per_chunk)
        asset_prices = workspace.asset_workspace.path_batch.prices
        prices = asset_prices.reshape(-1, len(self.weights), *asset_prices.shape[1:])
        blocks: dict[str, list[FloatArray]] = {}

        def record_assets(paths: range) -> None:
            drawdowns = compute_max_drawdowns(asset_prices).reshape(len(prices), -1, SIMD_WIDTH)
            stored_count = max(min(self.stored_path_count, paths.stop) - paths.start, 0)
            for name, block in (
                ("asset_price", from_lanes(prices[:, :, -1], len(paths))),
                ("asset_max_drawdown", from_lanes(drawdowns.astype(np.float32), len(paths))),
                ("asset_paths", from_lanes(prices[: count_groups(stored_count)], stored_count)),
            ):
                blocks.setdefault(name, []).append(block.copy())

        result = self._simulate_chunks(workspace, chunks, on_chunk_done, record_assets)
        asset_rows = {name: np.concatenate(arrays) for name, arrays in blocks.items()}
        return PartialResult(counts=result.counts, rows=result.rows | asset_rows)

    @cached_property
    def _groups_per_chunk(self) -> int:
        path_steps = min(_PATH_STEPS_PER_ASSET, _MAX_PATH_STEPS_PER_CHUNK // len(self.weights))
        shock_factor = max(1, self.path_generator.shock_count // 4)
        group_count = path_steps // (self.step_count * SIMD_WIDTH * shock_factor)
        return max(1, min(group_count, count_groups(self.path_count), _MAX_GROUPS_PER_CHUNK))

    def _create_workspace(self, group_count: int) -> _PortfolioWorkspace:
        return _PortfolioWorkspace(
            derive_key(self.seed), group_count, self.step_count, self.initial_price, self.weights
        )


class _PortfolioWorkspace(SimulationWorkspace):
    """A workspace whose batches hold a portfolio's value. `asset_workspace` has its assets."""

    def __init__(
        self,
        key: RandomKey,
        group_count: int,
        step_count: int,
        initial_price: float,
        weights: FloatArray,
    ) -> None:
        super().__init__(key, group_count, step_count, initial_price)
        self.asset_workspace = SimulationWorkspace(
            key, group_count * len(weights), step_count, initial_price=1.0
        )
        self._weights = weights

    def generate_batch(
        self, path_generator: PathGenerator, first_group: int, out: FloatArray | None = None
    ) -> PathBatch:
        """Simulate the assets, and return the portfolio's values as prices, without ratios."""
        assets = self.asset_workspace.generate_batch(
            path_generator, first_group * len(self._weights)
        )
        path_batch = self.path_batch if out is None else self.path_batch._replace(prices=out)
        _fill_portfolio_values(assets.prices, self._weights, self.initial_price, path_batch.prices)
        return path_batch


@kernel
def _fill_portfolio_values(
    asset_prices: FloatArray, weights: FloatArray, initial_value: float, values: FloatArray
) -> None:
    """Fill `values` (groups, bars, SIMD_WIDTH) from `asset_prices`, which start at one."""
    group_size = values[0].size
    values[:] = 1
    for group in range(len(values)):
        group_values = values[group]
        for asset in range(len(weights)):
            prices = asset_prices[group * len(weights) + asset]
            for offset in range(0, group_size, SIMD_WIDTH):
                gain = weights[asset] * (load(prices, offset) - 1)
                store(group_values, offset, load(group_values, offset) + gain)
        value = full_like(values, 1)
        for offset in range(0, group_size, SIMD_WIDTH):
            next_value = maximum(load(group_values, offset), _RUINED_VALUE)
            value = where_less(_RUINED_VALUE, value, next_value, _RUINED_VALUE)
            store(group_values, offset, initial_value * value)
