"""GARCH, the leverage filter, IF2 and latent drift against arch, pypomp, statsmodels and dynamax.

Each row does the peer's work on the peer's data.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.report import print_header, print_row
from benchmarks.speed.measurement import measure_best_nanoseconds, measure_in_rounds
from benchmarks.speed.peers import load_peer_namespace, run_peer_script
from volvane.core.models.base import CalibrationProblem
from volvane.core.models.garch import mle
from volvane.core.models.latent_drift.em import run_em
from volvane.core.models.latent_drift.kalman import standardize_returns
from volvane.core.models.latent_drift.optimization import maximize_likelihood
from volvane.core.models.stochastic_leverage.filtering import estimate_log_likelihood
from volvane.core.models.stochastic_leverage.iterated_filtering import (
    CoolingSchedule,
    run_iterated_filtering,
)
from volvane.core.models.stochastic_leverage.parameters import to_coordinates
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.random import derive_key
from volvane.core.series import ReturnSeries

SINGLE_THREAD = ExecutionContext(thread_count=1)
REPEAT_COUNT = 100
PARTICLE_COUNT = 2000
REPLICATE_COUNT = 8
IF2_PASS_COUNT = 8
EM_ITERATION_COUNT = 200


class PeerComparison(NamedTuple):
    """One row of the table.

    Attributes:
        label: The work, and the unit of both times.
        volvane_time: Volvane's CPU time.
        peer_time: The peer's CPU time.
        min_speedup: The ratio of the two below which the benchmark fails.
        goal_speedup: The ratio aimed for.
        accuracy_note: Evidence that both computed the same result.
    """

    label: str
    volvane_time: float
    peer_time: float
    min_speedup: int
    goal_speedup: int
    accuracy_note: str


def measure_best_milliseconds(function, unit_count=1):
    """Return the CPU time of a short `function`, divided by `unit_count`, and its result."""
    return measure_best_nanoseconds(function, 1e6 * unit_count, REPEAT_COUNT)


def compare_garch():
    peer = run_peer_script("garch_arch.py")
    series = ReturnSeries(load_peer_namespace()["garch_returns"](), 252)
    problem = CalibrationProblem(series, mle.GarchOptions())
    milliseconds, fit = measure_best_milliseconds(
        lambda: mle.maximize_likelihood(problem, SINGLE_THREAD)
    )
    beta = fit.parameters["beta_1"].estimate
    yield PeerComparison(
        label="GARCH(1,1), four starts, both errors: ms",
        volvane_time=milliseconds,
        peer_time=peer["figure"],
        min_speedup=10,
        goal_speedup=60,
        accuracy_note=f"beta {beta:.3f} against {peer['params'][3]:.3f}",
    )


def compare_stochastic_leverage():
    peer = run_peer_script("leverage_pypomp.py")
    peer_namespace = load_peer_namespace()
    returns = peer_namespace["breto_returns"]()
    parameters = np.array([*peer_namespace["BRETO"].values()])
    particle_step_count = PARTICLE_COUNT * len(returns)

    nanoseconds, estimate = measure_best_nanoseconds(
        lambda: estimate_log_likelihood(
            returns, parameters, PARTICLE_COUNT, REPLICATE_COUNT, (0,), SINGLE_THREAD
        ),
        particle_step_count * REPLICATE_COUNT,
    )
    replicate_sd = estimate.standard_error * REPLICATE_COUNT**0.5
    yield PeerComparison(
        label="Leverage filter: ns a particle-step",
        volvane_time=nanoseconds,
        peer_time=min(time for name, time in peer["variants"].items() if "filter" in name),
        min_speedup=8,
        goal_speedup=30,
        accuracy_note=f"{estimate.value:.1f} (sd {replicate_sd:.2f}) against "
        f"{peer['loglik']:.1f} (sd {peer['loglik_sd']:.2f})",
    )

    schedule = CoolingSchedule(
        particles=PARTICLE_COUNT,
        iterations=IF2_PASS_COUNT,
        step=0.02,
        initial_step=0.1,
        halving_passes=50.0,
    )
    key = derive_key(0)
    nanoseconds, trace = measure_best_nanoseconds(
        lambda: run_iterated_filtering(
            returns, to_coordinates(parameters), schedule, key, SINGLE_THREAD.stop_flag
        ),
        particle_step_count * IF2_PASS_COUNT,
    )
    yield PeerComparison(
        label="IF2: ns a particle-step",
        volvane_time=nanoseconds,
        peer_time=peer["figure"]["if2"],
        min_speedup=25,
        goal_speedup=60,
        accuracy_note=f"perturbed log-likelihood {trace[-1, -1]:.1f}",
    )


def compare_latent_drift():
    returns = load_peer_namespace()["drift_returns"]()
    white_noise_log_likelihood = -0.5 * len(returns) * (1 + np.log(2 * np.pi * returns.var()))

    peer = run_peer_script("drift_statsmodels.py")
    milliseconds, fit = measure_best_milliseconds(
        lambda: maximize_likelihood(standardize_returns(returns, 1 / 252, is_stationary=True))
    )
    log_likelihood = white_noise_log_likelihood + fit.log_likelihood_gain
    yield PeerComparison(
        label="Latent-drift maximum likelihood: ms",
        volvane_time=milliseconds,
        peer_time=peer["figure"],
        min_speedup=30,
        goal_speedup=200,
        accuracy_note=f"log-likelihood {log_likelihood:.2f}, with a mean, "
        f"against {max(peer['loglik'].values()):.2f}",
    )

    peer = run_peer_script("drift_dynamax.py")
    sample = standardize_returns(returns, 1 / 252, is_stationary=True)
    milliseconds, (fit, _) = measure_best_milliseconds(
        lambda: run_em(sample, (1.0, 1.0), 0.0, EM_ITERATION_COUNT, SINGLE_THREAD.stop_flag),
        EM_ITERATION_COUNT,
    )
    log_likelihood = white_noise_log_likelihood + fit.log_likelihood_gain
    yield PeerComparison(
        label="Latent-drift EM: ms an iteration",
        volvane_time=milliseconds,
        peer_time=peer["figure"],
        min_speedup=100,
        goal_speedup=600,
        accuracy_note=f"log-likelihood {log_likelihood:.2f}, with sigma fixed, "
        f"against {peer['loglik']['200']:.2f}",
    )


def print_comparisons(rows):
    """Print a table of the `PeerComparison` `rows`, and return missed targets."""
    print_header("Work", "Volvane", "Peer", "Ratio", "Floor", "Goal", "Check")
    missed_targets = []
    for row in rows:
        speedup = row.peer_time / row.volvane_time
        print_row(
            row.label,
            f"{row.volvane_time:.3g}",
            f"{row.peer_time:.3g}",
            f"{speedup:.0f}x",
            row.min_speedup,
            row.goal_speedup,
            row.accuracy_note,
        )
        if speedup < row.min_speedup:
            missed_targets.append(row.label)
    return missed_targets


def run_benchmark():
    """Print the table, and return missed targets."""
    repeats_by_row = measure_in_rounds(
        lambda: [*compare_garch(), *compare_stochastic_leverage(), *compare_latent_drift()]
    )
    return print_comparisons(
        repeats[0]._replace(
            volvane_time=min(row.volvane_time for row in repeats),
            peer_time=min(row.peer_time for row in repeats),
        )
        for repeats in repeats_by_row
    )
