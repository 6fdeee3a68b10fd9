"""Rolling refits of GJR-GARCH with skewed t errors against arch, each from the fit before."""

from benchmarks.speed.estimators import SINGLE_THREAD, PeerComparison, print_comparisons
from benchmarks.speed.measurement import measure_best_nanoseconds
from benchmarks.speed.peers import run_peer_script
from tests.support.calibration_helpers import predict_returns
from tests.support.reference_data import load_reference_returns
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationProblem
from volvane.core.series import ReturnSeries

WINDOW_STOPS = range(3000, 4000, 21)
MAX_LIKELIHOOD_SHORTFALL = 1e-4


def run_benchmark():
    """Print the table, and return missed targets."""
    peer = run_peer_script("rolling_arch.py")
    returns = 100 * load_reference_returns("sp500")[-4000:]
    method = MODELS["garch"].methods["mle"]
    problem = CalibrationProblem(
        ReturnSeries(returns, 252, return_unit=0.01),
        method.options_schema(gjr=True, errors="skew_t"),
    )
    milliseconds, estimates = measure_best_nanoseconds(
        lambda: method.fit_windows(problem, WINDOW_STOPS, SINGLE_THREAD), 1e6 * len(WINDOW_STOPS)
    )

    peer_estimate = dict(zip(estimates[-1], peer["params"], strict=True))
    log_likelihood, peer_log_likelihood = (
        predict_returns("garch", returns[: WINDOW_STOPS[-1]], parameters).log_densities.sum()
        for parameters in (estimates[-1], peer_estimate)
    )
    row = PeerComparison(
        label="Rolling GJR with skewed t errors, 3,500 returns: ms a refit",
        volvane_time=milliseconds,
        peer_time=peer["figure"],
        min_speedup=25,
        goal_speedup=100,
        accuracy_note=f"last log-likelihood {log_likelihood:.3f} against {peer_log_likelihood:.3f}",
    )
    missed_targets = print_comparisons([row])
    if log_likelihood < peer_log_likelihood - MAX_LIKELIHOOD_SHORTFALL:
        missed_targets.append("Rolling GJR: a lower likelihood than at arch's estimate")
    return missed_targets
