"""A portfolio's risk at each horizon, with its uncertainty and each holding's contribution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volvane.core.analysis.forecast import Horizon, Risk
from volvane.core.analysis.portfolio_risk.simulation import RiskSimulation, SimulatedLosses
from volvane.core.analysis.portfolio_risk.tails import measure_tail
from volvane.core.base_model import Record
from volvane.core.estimates import Z_95, Estimate
from volvane.core.numerics.arrays import FloatArray
from volvane.core.numerics.execution_context import ExecutionContext

# Each fitted parameter of a volatility recursion adds about as much error to the next bar's
# volatility as the fitted scale does. The scale's own error is part of that of the tail.
_DYNAMIC_PARAMETER_COUNT = 3
_LOSS_PROGRESS_FRACTION = 0.8
_NEGLIGIBLE_LOSS = 1e-12


class Contribution(Record):
    """One holding's part of a risk figure. A negative part reduces the risk."""

    label: str
    value_at_risk: float
    expected_shortfall: float


class PortfolioRisk(Risk):
    """Losses over a horizon, as positive fractions of the portfolio's value."""

    contributions: list[Contribution]
    """One for each holding. They add up to the estimates."""


class PortfolioHorizon(Horizon):
    """A portfolio's risk so many bars ahead."""

    risk: list[PortfolioRisk]  # type: ignore[assignment]


class _Figures(NamedTuple):
    """Estimates and standard errors, which are the two rows of each array.

    Attributes:
        volatilities: (2, horizon_count) per bar.
        losses: (2, horizon_count, 2, level_count) the value at risk and the expected shortfall.
    """

    volatilities: FloatArray
    losses: FloatArray


def measure_risk(
    simulation: RiskSimulation,
    levels: Sequence[float],
    periods_per_year: float,
    context: ExecutionContext,
) -> list[Horizon]:
    """Run `simulation`, and return its risk at each horizon and each of `levels`."""
    figures = _estimate_figures(
        simulation, simulation.simulate_losses(context), np.array(levels), context
    )
    return _build_horizons(simulation, figures, levels, periods_per_year)


def allocate_risk(
    simulation: RiskSimulation,
    levels: Sequence[float],
    periods_per_year: float,
    labels: Sequence[str],
    context: ExecutionContext,
) -> list[PortfolioHorizon]:
    """Return the horizons of `measure_risk`, with contributions by the holdings' `labels`."""
    with context.enter_stage(_LOSS_PROGRESS_FRACTION):
        simulated = simulation.simulate_losses(context)
    figures = _estimate_figures(simulation, simulated, np.array(levels), context)
    contributions = np.zeros((*figures.losses[0].shape, len(labels)))
    if figures.losses[0].any():
        with context.enter_stage(1 - _LOSS_PROGRESS_FRACTION):
            contributions = simulation.compute_contributions(
                simulated.losses, np.array(levels), figures.losses[0], context
            )

    def add_contributions(risk: Risk, parts: FloatArray) -> PortfolioRisk:
        rows = [
            Contribution(label=label, value_at_risk=value_at_risk, expected_shortfall=shortfall)
            for label, value_at_risk, shortfall in zip(labels, *parts.tolist(), strict=True)
        ]
        return PortfolioRisk(**dict(risk), contributions=rows)

    horizons = _build_horizons(simulation, figures, levels, periods_per_year)
    return [
        PortfolioHorizon(
            horizon=horizon.horizon,
            years=horizon.years,
            volatility=horizon.volatility,
            risk=[*map(add_contributions, horizon.risk, parts.swapaxes(0, 1), strict=True)],
        )
        for horizon, parts in zip(horizons, contributions, strict=True)
    ]


def _estimate_figures(
    simulation: RiskSimulation,
    simulated: SimulatedLosses,
    levels: FloatArray,
    context: ExecutionContext,
) -> _Figures:
    """Measure `simulated`. Errors combine Monte Carlo, the tail's sample and the parameters."""
    history = simulation.history
    tails = context.map(lambda row: measure_tail(np.sort(row), levels), [*simulated.losses])
    losses = np.array([tail.losses for tail in tails])
    losses[np.abs(losses) < _NEGLIGIBLE_LOSS] = 0
    path_errors = np.array([tail.unit_errors for tail in tails]) / math.sqrt(simulation.path_count)

    shock_tail = measure_tail(-history.shock_quantiles[::-1], levels)
    shock_variances = shock_tail.unit_errors**2 / len(history.shocks)
    shock_variances += (
        _DYNAMIC_PARAMETER_COUNT * (history.relative_scale_error * shock_tail.losses) ** 2
    )
    shock_errors = np.sqrt(shock_variances) / (history.shock_quantiles.std() or 1)
    horizon_sds = np.sqrt(simulated.variances * simulation.horizons)
    loss_errors = np.hypot(path_errors, horizon_sds[:, None, None] * shock_errors)

    volatilities = np.sqrt(simulated.variances)
    volatility_errors = np.hypot(
        simulated.variance_errors / np.maximum(2 * volatilities, 1e-300),
        volatilities * history.relative_scale_error * math.sqrt(1 + _DYNAMIC_PARAMETER_COUNT),
    )
    return _Figures(
        volatilities=np.array([volatilities, volatility_errors]),
        losses=np.array([losses, loss_errors]),
    )


def _build_horizons(
    simulation: RiskSimulation,
    figures: _Figures,
    levels: Sequence[float],
    periods_per_year: float,
) -> list[Horizon]:
    weights = simulation.positions.weights
    max_loss = weights.sum() if (weights >= 0).all() else math.inf

    horizons = []
    for index, horizon in enumerate(simulation.horizons.tolist()):
        volatility, sd = figures.volatilities[:, index] * math.sqrt(periods_per_year)
        risks = [
            Risk(
                level=level,
                value_at_risk=_build_estimate(value_at_risk[0], value_at_risk[1], max_loss),
                expected_shortfall=_build_estimate(shortfall[0], shortfall[1], max_loss),
            )
            for level, (value_at_risk, shortfall) in zip(
                levels, figures.losses[:, index].T, strict=True
            )
        ]
        horizons.append(
            Horizon(
                horizon=horizon,
                years=horizon / periods_per_year,
                volatility=_build_estimate(volatility, sd),
                risk=risks,
            )
        )
    return horizons


def _build_estimate(value: float, sd: float, upper_bound: float = math.inf) -> Estimate:
    """Return `value` with a log-normal interval, shifted if `value` is under twice `sd`."""
    scale = max(value, 2 * sd, 1e-300)
    lower, upper = (value + scale * math.expm1(z * sd / scale) for z in (-Z_95, Z_95))
    return Estimate(estimate=value, sd=sd, lower=lower, upper=min(upper, max(upper_bound, value)))
