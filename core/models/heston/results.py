"""The last stage of each method that uses the lattice: verification, states and reported drift."""

import math
from typing import Literal

import numpy as np
from pydantic import JsonValue

from volvane.core.base_model import Record
from volvane.core.errors import Notice
from volvane.core.estimates import Z_95, Estimate
from volvane.core.models.base import Calibration, Columns
from volvane.core.models.heston import smoothing
from volvane.core.models.heston.likelihood import LEVEL_TOLERANCE, Likelihood
from volvane.core.models.heston.parameters import BatesParameters, compute_jump_drift
from volvane.core.numerics.arrays import FloatArray
from volvane.core.series import ReturnSeries


class DriftOptions(Record):
    """Options of every fit."""

    drift: Literal["realised", "joint"] = "realised"
    """Report the drift that the prices earned, or the one fitted with the other parameters."""


def to_point_arrays(estimates: dict[str, Estimate]) -> dict[str, FloatArray]:
    """Return the point value of each of `estimates` as an array of shape (1,)."""
    return {name: np.array([value.estimate]) for name, value in estimates.items()}


def compute_implied_mu(estimates: dict[str, Estimate], net_drift: Estimate) -> float:
    """Return the mu that gives `net_drift` at the point values of the jumps in `estimates`."""
    return net_drift.estimate - float(compute_jump_drift(to_point_arrays(estimates))[0])


def build_weak_jumps_warning(evidence: str) -> Notice:
    """Build the warning that the jumps are weakly identified, quoting the clause `evidence`."""
    message = (
        f"Jumps are barely identified: {evidence}. Their intensity and size say little about "
        "this asset, and Heston fits about as well."
    )
    return Notice(code="jumps_barely_identified", message=message)


def build_calibration(
    series: ReturnSeries,
    likelihood: Likelihood,
    estimates: dict[str, Estimate],
    *,
    drift_estimates: dict[str, Estimate] | None = None,
    states: Columns | None = None,
) -> Calibration:
    """Verify the likelihood at `estimates`, compute the hidden states, and build the result.

    Args:
        series: The returns.
        likelihood: The likelihood of `series`.
        estimates: The parameters, `net_drift` and the derived quantities of the joint fit.
        drift_estimates: The `mu` and `net_drift` to report in place of those of the joint fit.
        states: The hidden states. By default they are those at the point estimates.
    """
    point_rows = likelihood.build_parameter_rows(to_point_arrays(estimates))
    verified = likelihood.evaluate_with_error(point_rows[0])
    if states is None:
        states = compute_mean_states(likelihood, to_point_arrays(estimates), verified.level)

    lattice_error = verified.error if math.isfinite(verified.error) else None
    diagnostics: dict[str, JsonValue] = {"lattice_error": lattice_error}
    if likelihood.return_tick:
        diagnostics["return_tick"] = likelihood.return_tick
    if drift_estimates:
        diagnostics["joint_mu"] = estimates["mu"].model_dump()
    warnings = []
    if verified.error > LEVEL_TOLERANCE:
        amount = "an unknown amount" if lattice_error is None else f"{lattice_error:.1f}"
        message = f"The lattice is at its limits here: the log-likelihood may be off by {amount}."
        warnings.append(Notice(code="lattice_error", message=message))

    derived = estimates | (drift_estimates or {})
    parameters = {
        name: derived.pop(name) for name in BatesParameters.model_fields if name in estimates
    }
    net_drift = derived.pop("net_drift")
    derived["current_volatility"] = Estimate.from_interval(
        states["filtered_volatility"][-1],
        states["filtered_volatility_lower"][-1],
        states["filtered_volatility_upper"][-1],
    )
    return Calibration(
        parameters=parameters,
        net_drift=net_drift,
        derived=derived,
        log_likelihood=verified.value,
        observation_count=len(series.log_returns),
        diagnostics=diagnostics,
        states=states,
        warnings=warnings,
    )


def compute_mean_states(likelihood: Likelihood, parameters: Columns, level: int) -> Columns:
    """Average the hidden states over the sets in `parameters`, at the lattice level `level`."""
    state_draws = likelihood.compute_states(likelihood.build_parameter_rows(parameters), level)
    states = _build_state_columns(np.array(state_draws))
    if "jump_intensity" in parameters:
        return states
    return {name: column for name, column in states.items() if "jump" not in name}


def _build_state_columns(state_draws: FloatArray) -> Columns:
    """Average `state_draws` (draw_count, bar_count, 8) over the draws, and name the columns.

    Each 95% band is widened by the standard deviation of the mean volatility between draws.
    """
    means = state_draws.mean(axis=0)
    columns = {}
    for name, index in (
        ("filtered_volatility", smoothing.FILTERED_VOLATILITY),
        ("smoothed_volatility", smoothing.SMOOTHED_VOLATILITY),
    ):
        centre = means[:, index]
        between_draw_margin = Z_95 * state_draws[:, :, index].std(axis=0)
        lower_margin = np.hypot(centre - means[:, index + 1], between_draw_margin)
        upper_margin = np.hypot(means[:, index + 2] - centre, between_draw_margin)
        min_lower_quantile = state_draws[:, :, index + 1].min(axis=0)
        columns[name] = centre
        columns[f"{name}_lower"] = np.maximum(centre - lower_margin, min_lower_quantile)
        columns[f"{name}_upper"] = centre + upper_margin
    columns["jump_probability"] = means[:, smoothing.SMOOTHED_JUMP_PROBABILITY]
    columns["filtered_jump_probability"] = means[:, smoothing.FILTERED_JUMP_PROBABILITY]
    return columns
