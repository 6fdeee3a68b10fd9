"""Simulating a portfolio's losses, and allocating their tail to its holdings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from volvane.core.analysis.portfolio_risk.history import PortfolioHistory
from volvane.core.analysis.portfolio_risk.joint_model import JointModel
from volvane.core.analysis.portfolio_risk.lags import (
    compute_lag_scales,
    estimate_lag_autocorrelation,
)
from volvane.core.analysis.portfolio_risk.path_kernels import (
    ResamplingModel,
    simulate_residuals,
    value_holdings,
)
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.models.model import InnovationFilter
from volvane.core.numerics.arrays import FloatArray, IntArray, RealArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.simd import SIMD_WIDTH

_VALUES_PER_BATCH = 2**22
_MAX_PATHS_PER_BATCH = 1024
_BATCHES_PER_SUM = 8
_SECONDS_PER_ASSET_STEP = 3e-9
_MAX_QUANTILE_BANDWIDTH = 0.01


class _PathInputs(NamedTuple):
    """The random inputs of every path, from which any subset of paths can be simulated again."""

    stream_states: NDArray[np.uint32]
    first_uniforms: RealArray
    drift_errors: RealArray


class _Batch(NamedTuple):
    """Simulated paths. The last axis of each array is the path."""

    innovations: RealArray
    holding_returns: RealArray
    losses: FloatArray


class SimulatedLosses(NamedTuple):
    """The outcome of all paths.

    Attributes:
        losses: (horizon_count, path_count) fractions of the portfolio's value.
        variances: (horizon_count,) the mean variance of the bars until each horizon.
        variance_errors: Their Monte Carlo standard errors.
    """

    losses: RealArray
    variances: FloatArray
    variance_errors: FloatArray


@dataclass(frozen=True, kw_only=True)
class RiskSimulation:
    """Paths of a portfolio that is not rebalanced, from the end of its history.

    Attributes:
        history: The portfolio under the joint model.
        positions: Its holdings.
        innovation_filters: For each asset, from `MarginEstimator.build_innovation_filter`.
        horizons: Ascending step counts.
        path_count: The number of paths.
        seed: Portfolios with the same seed share their random numbers.
    """

    history: PortfolioHistory
    positions: Positions
    innovation_filters: Sequence[InnovationFilter]
    horizons: IntArray
    path_count: int
    seed: int

    @classmethod
    def from_model(
        cls,
        model: JointModel,
        positions: Positions,
        innovation_filters: Sequence[InnovationFilter],
        context: ExecutionContext,
        *,
        horizons: Sequence[int],
        path_count: int,
        seed: int,
    ) -> Self:
        """Run `positions` through the history of `model`, and prepare their simulation."""
        exposures = positions.compute_exposures(len(innovation_filters))
        return cls(
            history=PortfolioHistory.from_exposures(model, exposures, context),
            positions=positions,
            innovation_filters=innovation_filters,
            horizons=np.array(horizons),
            path_count=path_count,
            seed=seed,
        )

    @cached_property
    def lag_autocorrelation(self) -> float:
        """The portfolio's autocorrelation that is due to lags between its markets."""
        return estimate_lag_autocorrelation(self.history.model, self.history.exposures)

    def replace_weights(self, weights: FloatArray, context: ExecutionContext) -> Self:
        """Return the simulation of other `weights` of the same holdings, with the same seed."""
        positions = self.positions._replace(weights=weights)
        exposures = positions.compute_exposures(len(self.innovation_filters))
        history = PortfolioHistory.from_exposures(self.history.model, exposures, context)
        return replace(self, history=history, positions=positions)

    def simulate_losses(self, context: ExecutionContext) -> SimulatedLosses:
        """Simulate every path."""
        losses = np.empty((len(self.horizons), self.path_count), np.float32)
        exposures = self.history.exposures.astype(np.float32)
        variance_scales = self._lag_scales**2 / self.horizons

        def record_batch(paths: IntArray, batch: _Batch) -> FloatArray:
            losses[:, paths] = batch.losses[:, : len(paths)]
            returns = np.tensordot(exposures, batch.innovations, 1)[:, : len(paths)]
            square_sums = np.square(returns, dtype=np.float64).cumsum(axis=0)
            terms = (returns, square_sums, np.square(square_sums))
            return np.array([term.sum(axis=1, dtype=np.float64) for term in terms])

        sums = self._sum_over_batches(np.arange(self.path_count), record_batch, context)
        means, square_sums, fourth_moments = sums / self.path_count
        variances = np.maximum(square_sums - np.cumsum(means**2), 0)
        errors = np.sqrt(np.maximum(fourth_moments - square_sums**2, 0) / self.path_count)
        rows = self.horizons - 1
        return SimulatedLosses(
            losses, variances[rows] * variance_scales, errors[rows] * variance_scales
        )

    def compute_contributions(
        self, losses: RealArray, levels: FloatArray, totals: FloatArray, context: ExecutionContext
    ) -> FloatArray:
        """Allocate each risk figure to the holdings, by Euler's rule.

        A contribution is the holding's mean loss on the paths beyond the value at risk, or on those
        near it. Only those paths are simulated again, so no holding's losses are stored.

        Args:
            losses: From `simulate_losses`.
            levels: The confidence levels.
            totals: (horizon_count, 2, level_count) the value at risk and the expected shortfall.
            context: The threads and the stop flag.

        Returns:
            (horizon_count, 2, level_count, holding_count), whose last axis sums to `totals`.
        """
        half_widths = np.minimum((1 - levels) / 2, _MAX_QUANTILE_BANDWIDTH)
        edges = [levels - half_widths, levels + half_widths]
        quantiles = np.array(
            context.map(partial(np.quantile, q=edges, method="nearest"), [*losses])
        )
        lower_bounds = np.stack([quantiles[:, 0], totals[:, 0]], axis=1)[..., None]
        upper_bounds = np.stack([quantiles[:, 1], np.full_like(totals[:, 0], np.inf)], axis=1)
        shape = (len(losses), 2 * len(levels), -1)

        def sum_tail_returns(paths: IntArray, batch: _Batch) -> FloatArray:
            path_losses = losses[:, None, None, paths]
            is_selected = (path_losses >= lower_bounds) & (path_losses <= upper_bounds[..., None])
            weights = is_selected.reshape(shape).astype(np.float32)
            sums = weights @ batch.holding_returns[..., : len(paths)].swapaxes(1, 2)
            return np.concatenate([sums, weights.sum(axis=2, keepdims=True)], axis=2, dtype=float)

        thresholds = lower_bounds.min(axis=(1, 2))
        tail_paths = np.flatnonzero((losses >= thresholds).any(axis=0))
        sums = self._sum_over_batches(tail_paths, sum_tail_returns, context)
        mean_returns = (sums[..., :-1] / np.maximum(sums[..., -1:], 1)).reshape((*totals.shape, -1))
        contributions = -self.positions.weights * mean_returns
        # The window's mean differs slightly from the quantile. Its sum may be near zero, so the
        # difference is added in proportion to size.
        sizes = np.abs(contributions)
        fractions = sizes / np.maximum(sizes.sum(axis=-1, keepdims=True), 1e-300)
        differences = totals - contributions.sum(axis=-1)
        return np.asarray(contributions + fractions * differences[..., None])

    def _sum_over_batches(
        self,
        paths: IntArray,
        summarize: Callable[[IntArray, _Batch], FloatArray],
        context: ExecutionContext,
    ) -> FloatArray:
        """Simulate `paths`, and add up `summarize` of each batch, in an order that is fixed."""
        row_count = len(self.innovation_filters) * int(self.horizons[-1])
        row_count += len(self.positions.weights) * len(self.horizons)
        group_count = max(
            min(_VALUES_PER_BATCH // row_count, _MAX_PATHS_PER_BATCH) // SIMD_WIDTH, 1
        )
        batch_size = group_count * SIMD_WIDTH
        batches = [paths[start : start + batch_size] for start in range(0, len(paths), batch_size)]
        simulate_batch = self._build_batch_function()
        total = np.zeros(())
        round_size = _BATCHES_PER_SUM * context.thread_count
        for start in range(0, len(batches), round_size):
            for summary in context.map(
                lambda batch_paths: summarize(batch_paths, simulate_batch(batch_paths)),
                batches[start : start + round_size],
            ):
                total = total + summary
            context.advance_progress_to((start + round_size) / len(batches))
        return total

    def _build_batch_function(self) -> Callable[[IntArray], _Batch]:
        resampling_model = self._resampling_model
        inputs = self._path_inputs
        lag_scales = self._lag_scales
        drifts = self.positions.combine_assets(self.history.model.drifts)

        def simulate_batch(paths: IntArray) -> _Batch:
            lanes = np.resize(paths, math.ceil(len(paths) / SIMD_WIDTH) * SIMD_WIDTH)
            streams = inputs.stream_states[lanes].reshape(-1, SIMD_WIDTH, 4).swapaxes(1, 2).copy()
            innovations = np.empty(
                (len(self.innovation_filters), self.horizons[-1], len(lanes)), np.float32
            )
            simulate_residuals(
                resampling_model,
                streams,
                inputs.first_uniforms[lanes],
                inputs.drift_errors[lanes],
                innovations,
            )
            for apply_filter, residuals in zip(self.innovation_filters, innovations, strict=True):
                apply_filter(residuals)
            holding_returns = np.empty((len(self.horizons), len(drifts), len(lanes)), np.float32)
            returns = np.zeros((len(self.horizons), len(lanes)))
            value_holdings(
                innovations,
                self.positions,
                drifts,
                self.horizons,
                lag_scales,
                holding_returns,
                returns,
            )
            return _Batch(innovations, holding_returns, losses=-returns)

        return simulate_batch

    @cached_property
    def _lag_scales(self) -> FloatArray:
        return compute_lag_scales(self.lag_autocorrelation, self.horizons)

    @cached_property
    def _path_inputs(self) -> _PathInputs:
        rng = np.random.default_rng(self.seed)
        # The first step is stratified, which removes nearly all of its Monte Carlo error.
        first_uniforms = (np.arange(self.path_count) + 0.5) / self.path_count
        drift_sd = self.history.shock_quantiles.std() / math.sqrt(len(self.history.shocks))
        return _PathInputs(
            stream_states=rng.integers(2**32, size=(self.path_count, 4), dtype=np.uint32),
            first_uniforms=first_uniforms.astype(np.float32),
            drift_errors=rng.normal(0, drift_sd, self.path_count).astype(np.float32),
        )

    @cached_property
    def _resampling_model(self) -> ResamplingModel:
        history = self.history
        model = history.model
        state = model.next_state
        direction = history.exposures * model.volatilities[-1] / np.sqrt(state.diagonal())
        direction /= history.volatilities[-1] or 1
        target_products = model.dynamics.target @ direction
        return ResamplingModel(
            a=model.dynamics.a,
            b=model.dynamics.b,
            direction=direction.astype(np.float32),
            initial_diagonal=state.diagonal().astype(np.float32),
            initial_products=(state @ direction).astype(np.float32),
            target_products=target_products.astype(np.float32),
            target_variance=float(direction @ target_products),
            shock_quantiles=history.shock_quantiles.astype(np.float32),
            specific_shocks=history.build_specific_shocks(),
        )


def estimate_simulation_cpu_seconds(
    asset_count: int, step_count: int, path_count: int, margin_cost: float
) -> float:
    """Estimate the CPU time of `simulate_losses`. `margin_cost` is a `relative_step_cost`."""
    step_seconds = _SECONDS_PER_ASSET_STEP * (asset_count * (1 + margin_cost) + 4)
    return step_seconds * (step_count + 2) * path_count
