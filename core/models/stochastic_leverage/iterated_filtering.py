"""Iterated filtering, IF2 (Ionides and others, 2015).

Each particle has its own parameters, as search coordinates. They are perturbed at each bar, g0 and
h0 only at the start of a pass, and are resampled with the state. The perturbations shrink from
pass to pass. Those at each bar are uniform, since IF2 constrains only their variance. For the
same reason, small ones are merged: one draw has the variance of several consecutive bars.
"""

import math
from typing import NamedTuple

import numpy as np

from volvane.core.models.stochastic_leverage.dynamics import compute_log_variance_moments
from volvane.core.models.stochastic_leverage.lookahead_proposal import (
    Tilt,
    compute_lookahead_slopes,
    get_tilt,
)
from volvane.core.models.stochastic_leverage.parameters import (
    G0,
    H0,
    LOWER_BOUNDS,
    MU_H,
    PHI,
    SIGMA_ETA,
    SIGMA_NU,
    UPPER_BOUNDS,
)
from volvane.core.models.stochastic_leverage.particle_set import (
    STATE_ROW_COUNT,
    G,
    H,
    ParticleSet,
    Z,
    allocate_particles,
    normalize_weights,
    propose_log_variance,
    resample_particles,
    update_weights,
)
from volvane.core.numerics.arrays import FloatArray, RealArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import inline_kernel, kernel, no_alloc_kernel
from volvane.core.numerics.random import RandomKey, draw_uniform, fill_normals
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    SimdVector,
    allocate_aligned,
    full_like,
    load,
    maximum,
    minimum,
    sqrt,
    store,
)
from volvane.core.numerics.simd_math import LOG2_E, exp2

_MAX_MERGED_SD = 0.02  # the papers' perturbation at one bar
_MAX_MERGED_BAR_COUNT = 8  # more would save little
# The rows of the coefficients, which are functions of each particle's coordinates.
_SIGMA_NU_ROW, _PHI_ROW, _S_ROW, _COEFFICIENT_ROW_COUNT = range(4)


class CoolingSchedule(NamedTuple):
    """The size of an IF2 search, and the decay of its perturbations.

    The field names are those of the options, and are the keys of the diagnostic `schedule`.

    Attributes:
        particles: The number of particles.
        iterations: The number of passes over the series.
        step: The sd of the perturbation of a coordinate at each bar, before cooling.
        initial_step: The sd of the perturbation of g0 and h0 at each pass, before cooling.
        halving_passes: The number of passes over which both halve.
    """

    particles: int
    iterations: int
    step: float
    initial_step: float
    halving_passes: float


@kernel
def run_iterated_filtering(
    returns: FloatArray,
    start: FloatArray,
    schedule: CoolingSchedule,
    key: RandomKey,
    stop_flag: StopFlag,
) -> FloatArray:
    """Run one IF2 search.

    Args:
        returns: (bar_count,) Standardised returns.
        start: (6,) The initial search coordinates.
        schedule: The size of the search and of its perturbations.
        key: The key of the random streams.
        stop_flag: Polled after each bar.

    Returns:
        (schedule.iterations, 7) For each pass, the mean coordinates of the particles at its end,
        and then the log-likelihood of the perturbed model.
    """
    bar_count = len(returns)
    coordinate_count = len(start)
    particles = allocate_particles(STATE_ROW_COUNT + coordinate_count, schedule.particles, key)
    coefficients = allocate_aligned((_COEFFICIENT_ROW_COUNT, len(particles.weights)), np.float32)
    merged_bar_count = int(
        min(max((_MAX_MERGED_SD / schedule.step) ** 2, 1), _MAX_MERGED_BAR_COUNT)
    )
    trace = np.zeros((schedule.iterations, coordinate_count + 1))
    for axis in range(coordinate_count):
        particles.rows[STATE_ROW_COUNT + axis] = start[axis]
    for iteration in range(schedule.iterations):
        mean_point = trace[iteration - 1] if iteration else start
        slopes = compute_lookahead_slopes(returns, _to_parameter_row(mean_point))
        pass_cooling = 0.5 ** (iteration / schedule.halving_passes)
        _reset_states(particles, schedule.initial_step * pass_cooling)
        should_resample = False
        for bar in range(bar_count):
            should_perturb = bar % merged_bar_count == 0
            if should_perturb:
                bar_cooling = 0.5 ** ((iteration + bar / bar_count) / schedule.halving_passes)
                merged_step = schedule.step * math.sqrt(min(merged_bar_count, bar_count - bar))
                _perturb_parameters(particles, merged_step * bar_cooling)
            if should_perturb or should_resample:
                _compute_coefficients(particles, coefficients)
            _advance_particles(particles, coefficients, returns[bar], get_tilt(slopes, bar))
            log_likelihood_increment, should_resample = normalize_weights(particles)
            trace[iteration, -1] += log_likelihood_increment
            if should_resample or bar == bar_count - 1:
                resample_particles(particles)
            if should_stop(stop_flag):
                return trace
        for axis in range(coordinate_count):
            for coordinate in particles.rows[STATE_ROW_COUNT + axis]:
                trace[iteration, axis] += coordinate / len(particles.weights)
    return trace


@inline_kernel
def _to_parameter_row(point: FloatArray) -> FloatArray:
    """Apply `from_coordinates` to the first six values of `point`, in compiled code."""
    row = point[: H0 + 1].copy()
    row[SIGMA_NU] = math.exp(row[SIGMA_NU])
    row[SIGMA_ETA] = math.exp(row[SIGMA_ETA])
    row[PHI] = 1 / (1 + math.exp(-row[PHI]))
    return row


@no_alloc_kernel
def _shift_coordinate(
    particles: ParticleSet, axis: int, offset: int, increment: SimdVector
) -> SimdVector:
    """Add `increment` to coordinate `axis` of the group at `offset`; return the clipped result."""
    index = (STATE_ROW_COUNT + axis) * len(particles.weights) + offset
    coordinate = load(particles.rows, index) + increment
    coordinate = minimum(maximum(coordinate, LOWER_BOUNDS[axis]), UPPER_BOUNDS[axis])
    store(particles.rows, index, coordinate)
    return coordinate


@no_alloc_kernel
def _reset_states(particles: ParticleSet, perturbation_sd: float) -> None:
    """Perturb g0 and h0 of `particles` by `perturbation_sd`, and restart the states from them."""
    rows = particles.rows
    normals = particles.normals
    particle_count = len(particles.weights)
    fill_normals(particles.streams, normals)
    for offset in range(0, particle_count, SIMD_WIDTH):
        g0_increment = perturbation_sd * load(normals, 2 * offset)
        g0 = _shift_coordinate(particles, G0, offset, g0_increment)
        store(rows, G * particle_count + offset, g0)
        h0_increment = perturbation_sd * load(normals, 2 * offset + SIMD_WIDTH)
        h0 = _shift_coordinate(particles, H0, offset, h0_increment)
        store(rows, H * particle_count + offset, h0)
        store(rows, Z * particle_count + offset, full_like(rows, 0))


@no_alloc_kernel
def _perturb_parameters(particles: ParticleSet, perturbation_sd: float) -> None:
    """Add uniform noise of `perturbation_sd` to each coordinate of `particles` but g0 and h0."""
    width = math.sqrt(12) * perturbation_sd
    streams = particles.streams
    for group in range(len(streams)):
        # Consecutive draws keep the generator's state in registers.
        draws = (
            draw_uniform(streams, group),
            draw_uniform(streams, group),
            draw_uniform(streams, group),
            draw_uniform(streams, group),
        )
        offset = group * SIMD_WIDTH
        _shift_coordinate(particles, SIGMA_NU, offset, width * draws[0] - width / 2)
        _shift_coordinate(particles, MU_H, offset, width * draws[1] - width / 2)
        _shift_coordinate(particles, PHI, offset, width * draws[2] - width / 2)
        _shift_coordinate(particles, SIGMA_ETA, offset, width * draws[3] - width / 2)


@no_alloc_kernel
def _compute_coefficients(particles: ParticleSet, coefficients: RealArray) -> None:
    """Write sigma_nu, phi and s of each of `particles` to `coefficients`, (3, particle_count)."""
    rows = particles.rows
    stride = len(particles.weights)
    coordinates_offset = STATE_ROW_COUNT * stride
    for offset in range(0, stride, SIMD_WIDTH):
        sigma_nu = exp2(LOG2_E * load(rows, coordinates_offset + SIGMA_NU * stride + offset))
        store(coefficients, _SIGMA_NU_ROW * stride + offset, sigma_nu)
    for offset in range(0, stride, SIMD_WIDTH):
        inverse_odds = exp2(-LOG2_E * load(rows, coordinates_offset + PHI * stride + offset))
        phi = 1 / (1 + inverse_odds)
        sigma_eta = exp2(LOG2_E * load(rows, coordinates_offset + SIGMA_ETA * stride + offset))
        s = sigma_eta * phi * sqrt(inverse_odds * (2 + inverse_odds))
        store(coefficients, _PHI_ROW * stride + offset, phi)
        store(coefficients, _S_ROW * stride + offset, s)


@no_alloc_kernel
def _advance_particles(
    particles: ParticleSet, coefficients: RealArray, y: float, tilt: Tilt
) -> None:
    """Propagate `particles` by one bar, each under its own `coefficients`, and weight them by `y`.

    The work is split into short loops, whose iterations the processor can overlap.
    """
    rows = particles.rows
    stride = len(particles.weights)
    fill_normals(particles.streams, particles.normals)
    for offset in range(0, stride, SIMD_WIDTH):
        sigma_nu = load(coefficients, _SIGMA_NU_ROW * stride + offset)
        g = load(rows, G * stride + offset) + sigma_nu * load(particles.normals, 2 * offset)
        store(rows, G * stride + offset, g)
    for offset in range(0, stride, SIMD_WIDTH):
        g = load(rows, G * stride + offset)
        h = load(rows, H * stride + offset)
        z = load(rows, Z * stride + offset)
        phi = load(coefficients, _PHI_ROW * stride + offset)
        s = load(coefficients, _S_ROW * stride + offset)
        mu_h = load(rows, (STATE_ROW_COUNT + MU_H) * stride + offset)
        mean, sd = compute_log_variance_moments(g, h, z, mu_h * (1 - phi), phi, s)
        propose_log_variance(particles, offset, mean, sd, tilt)
    update_weights(particles, y)
