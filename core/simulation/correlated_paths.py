"""Paths of several assets with correlated shocks. Each asset may have its own model.

The assets of one path are in the same lane of consecutive groups. The price shocks of a bar, each
of its other shocks and the errors of the drifts all have one correlation matrix. Assets with equal
parameters and a correlation of one therefore have equal paths.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.random import RandomKey
from volvane.core.numerics.simd import SIMD_WIDTH, allocate_aligned
from volvane.core.simulation.correlation import factor_correlation_matrix, fill_correlated_shocks
from volvane.core.simulation.correlation_matching import match_shock_correlations
from volvane.core.simulation.path_batch import PathBatch, compound_prices
from volvane.core.simulation.shocks import DRIFT_STREAM_ID, FIRST_CORRELATED_STREAM_ID
from volvane.core.simulation.simulator import PathGenerator, SimulationWorkspace

# The costs of one shock, in basic steps: to draw it, and to mix it with that of one other asset.
_DRAW_COST = 0.6
_MIXING_COST = 0.01
_SEPARATE_MODELS_COST = 1.5  # each asset's kernel then runs on a few groups at a time


@dataclass(frozen=True)
class CorrelatedGenerator:
    """A `PathGenerator` whose group g holds the asset g % `len(generators)`.

    Attributes:
        generators: One for each asset. If all are one object, one call simulates every asset.
        correlation: (asset_count, asset_count) the correlations that the log returns should have.
        step_count: The number of steps of the generators.
    """

    generators: Sequence[PathGenerator]
    correlation: FloatArray
    step_count: int

    @cached_property
    def shock_count(self) -> int:
        """The largest number of shocks per bar of any asset."""
        return max(generator.shock_count for generator in self.generators)

    @cached_property
    def relative_cost(self) -> float:
        """The mean cost of one bar of one asset, its shocks included."""
        step_cost = float(np.mean([generator.relative_cost for generator in self.generators]))
        shock_cost = self.shock_count * (_DRAW_COST + _MIXING_COST * len(self.generators))
        return step_cost + shock_cost + (0 if self._has_one_model else _SEPARATE_MODELS_COST)

    @cached_property
    def _factor(self) -> RealArray:
        """The factor of the shocks' correlations. It takes a pilot, so only workers compute it."""
        matrix = match_shock_correlations(self.generators, self.correlation, self.step_count)
        return factor_correlation_matrix(matrix)

    @cached_property
    def _has_one_model(self) -> bool:
        return all(generator is self.generators[0] for generator in self.generators)

    def fill_batch(
        self, workspace: SimulationWorkspace, first_group: int, path_batch: PathBatch
    ) -> None:
        """Fill `path_batch` from `first_group` on. Both hold a whole number of sets of assets."""
        asset_count = len(self.generators)
        group_count, bar_count, _ = path_batch.prices.shape
        cache_key = (self._factor.tobytes(), self.shock_count, first_group)
        if cache_key not in workspace.shock_cache:  # the cells of a map share their shocks
            workspace.shock_cache.clear()
            workspace.shock_cache[cache_key] = self._draw_shocks(
                workspace.key, first_group, path_batch
            )
        shocks, drift_shocks = workspace.shock_cache[cache_key]
        if self._has_one_model:
            supplied = workspace.supply_shocks(shocks, drift_shocks)
            self.generators[0].fill_batch(supplied, first_group, path_batch)
            return
        asset_batch = PathBatch.allocate(group_count // asset_count, bar_count)
        for asset, generator in enumerate(self.generators):
            groups = slice(asset, None, asset_count)
            supplied = workspace.supply_shocks(shocks[:, :, groups], drift_shocks[groups])
            generator.fill_batch(supplied, first_group // asset_count, asset_batch)
            path_batch.prices[groups] = asset_batch.prices
            path_batch.ratios[groups] = asset_batch.ratios

    def _draw_shocks(
        self, key: RandomKey, first_group: int, path_batch: PathBatch
    ) -> tuple[RealArray, RealArray]:
        """Return the arguments of `supply_shocks` for `path_batch`, from `first_group` on."""
        group_count, bar_count, _ = path_batch.prices.shape

        def draw_array(first_stream_id: int, shock_count: int, step_count: int) -> RealArray:
            shape = (shock_count, step_count, group_count, SIMD_WIDTH)
            shocks: RealArray = allocate_aligned(shape, np.float32)
            asset_count = len(self.generators)
            fill_correlated_shocks(
                self._factor, asset_count, key, first_stream_id, first_group, shocks
            )
            return shocks

        return (
            draw_array(FIRST_CORRELATED_STREAM_ID, self.shock_count, step_count=bar_count - 1),
            draw_array(DRIFT_STREAM_ID, shock_count=1, step_count=1)[0, 0],
        )


@dataclass(frozen=True)
class ProductGenerator:
    """A `PathGenerator` of products of prices, such as a share times its exchange rate.

    Its group g holds the holding g % `len(terms)`.

    Attributes:
        generator: Generates the prices.
        terms: For each holding, the index of each of its prices with an exponent of 1 or -1.
    """

    generator: CorrelatedGenerator
    terms: Sequence[Sequence[tuple[int, int]]]

    @property
    def shock_count(self) -> int:
        """The number of shocks per bar of each holding."""
        return math.ceil(self.generator.shock_count * self._prices_per_holding)

    @property
    def relative_cost(self) -> float:
        """The mean cost of one bar of one holding."""
        return self.generator.relative_cost * self._prices_per_holding + 1

    @property
    def _prices_per_holding(self) -> float:
        return len(self.generator.generators) / len(self.terms)

    def fill_batch(
        self, workspace: SimulationWorkspace, first_group: int, path_batch: PathBatch
    ) -> None:
        """Fill `path_batch` from `first_group` on. Both hold a whole number of sets of holdings."""
        holding_count = len(self.terms)
        price_count = len(self.generator.generators)
        group_count, bar_count, _ = path_batch.prices.shape
        prices = PathBatch.allocate(group_count // holding_count * price_count, bar_count)
        self.generator.fill_batch(workspace, first_group // holding_count * price_count, prices)
        path_batch.ratios.fill(1)
        for holding, terms in enumerate(self.terms):
            for index, exponent in terms:
                path_batch.ratios[holding::holding_count] *= (
                    prices.ratios[index::price_count] ** exponent
                )
        compound_prices(path_batch, workspace.initial_price)
