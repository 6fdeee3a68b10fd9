"""Today's portfolio, run through the joint model's past.

With v = exposures * volatilities, each bar's standardised returns z split into the portfolio's
shock u and the assets' specific shocks e, which are uncorrelated with it:

    sigma² = v' R v        u = v' z / sigma        g = R v / sigma        z = g u + sqrt(1 - g²) e

The sample of u gives the tails, and corrects the scale of sigma. So shrinkage, noise in a large R
and a misspecified margin do not bias the portfolio's risk.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from volvane.core.analysis.portfolio_risk.joint_model import JointModel
from volvane.core.analysis.portfolio_risk.tails import build_quantile_table
from volvane.core.numerics.arrays import BoolArray, FloatArray, IntArray, RealArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import MIN_RETURN_COUNT

# The sample omits bars on which under half of the gross risk existed, if that leaves enough bars.
_MIN_COVERAGE = 0.5
_MIN_COVERED_BAR_COUNT = 750
# A broken peg can be a shock of 1,000. Unclipped, it would set the scale of every later tail.
_MAX_SHOCK = 10.0
_HALF_WEIGHT_T_STATISTIC = 3
MIN_SPECIFIC_VARIANCE = 1e-6


@dataclass(frozen=True, kw_only=True)
class PortfolioHistory:
    """The decomposition of one portfolio at each bar of a `JointModel`.

    Attributes:
        model: The joint model.
        exposures: (asset_count,) from `Positions.compute_exposures`.
        volatilities: (bar_count + 1,) sigma. The last is the next bar's.
        loadings: (bar_count + 1, asset_count) g, each asset's correlation with the portfolio.
        sample_bars: The training bars that form the sample, in ascending order of `shocks`.
        shocks: (sample_size,) the u of `sample_bars`.
    """

    model: JointModel
    exposures: FloatArray
    volatilities: FloatArray
    loadings: FloatArray
    sample_bars: IntArray
    shocks: FloatArray

    @classmethod
    def from_exposures(
        cls, model: JointModel, exposures: FloatArray, context: ExecutionContext
    ) -> Self:
        """Filter `model` for constant `exposures`. An asset counts only on the bars that it has."""
        vectors = exposures * model.volatilities
        vectors[:-1] *= model.is_observed
        filter_residuals = np.vstack([model.filter_residuals, np.zeros(len(exposures))])
        loadings = model.dynamics.multiply_correlations(filter_residuals, vectors, context)
        volatilities = np.sqrt(np.maximum(np.einsum("ta,ta->t", loadings, vectors), 0))
        divisors = np.where(volatilities > 0, volatilities, np.inf)
        loadings /= divisors[:, None]
        shocks = np.einsum("ta,ta->t", model.residuals, vectors[:-1]) / divisors[:-1]
        shocks.clip(-_MAX_SHOCK, _MAX_SHOCK, out=shocks)
        bars = _select_sample_bars(model, exposures)
        sample_bars = bars[np.argsort(shocks[bars], kind="stable")]
        return cls(
            model=model,
            exposures=exposures,
            volatilities=volatilities,
            loadings=loadings,
            sample_bars=sample_bars,
            shocks=shocks[sample_bars],
        )

    @cached_property
    def shock_quantiles(self) -> FloatArray:
        """The distribution of u, from `build_quantile_table`."""
        return build_quantile_table(self.shocks)

    @property
    def next_volatility(self) -> float:
        """The standard deviation of the portfolio's next return."""
        return float(self.volatilities[-1] * self.shock_quantiles.std())

    @property
    def relative_scale_error(self) -> float:
        """The relative standard error of the standard deviation of `shocks`."""
        squares = self.shocks**2
        if not squares.any():
            return 0.0
        return float(squares.std() / squares.mean()) / (2 * math.sqrt(len(squares)))

    def build_specific_shocks(self) -> RealArray:
        """Return e as float32 (sample_size, 2, asset_count): each bar's, and its reflection.

        The reflection is about the expectation of e given u. Without it, the few worst bars would
        put their noise into every contribution. An asset's own values repeat on bars that it lacks.
        """
        loadings = self.loadings[self.sample_bars]
        specific_shocks = self.model.residuals[self.sample_bars] - loadings * self.shocks[:, None]
        specific_shocks /= np.sqrt(np.maximum(1 - loadings**2, MIN_SPECIFIC_VARIANCE))
        specific_shocks.clip(-_MAX_SHOCK, _MAX_SHOCK, out=specific_shocks)
        is_observed = self.model.is_observed[self.sample_bars]
        expectations, deviations = _regress_on_shocks(specific_shocks, is_observed, self.shocks)
        for asset in np.flatnonzero(~is_observed.all(axis=0)):
            has_value = is_observed[:, asset]
            deviations[~has_value, asset] = np.resize(
                deviations[has_value, asset], np.count_nonzero(~has_value)
            )
        return np.stack(
            [expectations + deviations, expectations - deviations], axis=1, dtype=np.float32
        )


def compute_significance_weights(estimates: FloatArray, errors: FloatArray) -> FloatArray:
    """Return a weight for each of `estimates`: near 0 if it may be noise, and near 1 if not."""
    thresholds = _HALF_WEIGHT_T_STATISTIC * errors
    return np.asarray(estimates**4 / (estimates**4 + thresholds**4 + 1e-300))


def _regress_on_shocks(
    specific_shocks: FloatArray, is_observed: BoolArray, shocks: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Split `specific_shocks` into a significant dependence on `shocks`, and the deviations.

    The terms are u and the part of a loss beyond one standard deviation, which finds the assets
    that crash together more than their correlation implies.
    """
    if not shocks.any():
        return np.zeros_like(specific_shocks), specific_shocks
    excess_losses = np.maximum(-shocks - shocks.std(), 0)
    terms = np.linalg.qr(np.stack([np.ones_like(shocks), shocks, excess_losses], axis=1)).Q[:, 1:]
    observed_shocks = specific_shocks * is_observed
    coefficients = terms.T @ observed_shocks
    fitted_values = terms @ coefficients * is_observed
    errors = np.sqrt(terms.T**2 @ (observed_shocks - fitted_values) ** 2)
    expectations = terms @ (coefficients * compute_significance_weights(coefficients, errors))
    return expectations, specific_shocks - expectations


def _select_sample_bars(model: JointModel, exposures: FloatArray) -> IntArray:
    """Return the training bars on which enough of the portfolio's gross risk existed."""
    gross_risks = np.abs(exposures) * model.volatilities[model.training_count]
    coverages = model.is_observed[: model.training_count] @ gross_risks
    if np.count_nonzero(coverages) < MIN_RETURN_COUNT:
        return np.arange(model.training_count)
    threshold = min(
        _MIN_COVERAGE * gross_risks.sum(), np.sort(coverages)[-_MIN_COVERED_BAR_COUNT:][0]
    )
    return np.flatnonzero((coverages > 0) & (coverages >= threshold * (1 - 1e-9)))
