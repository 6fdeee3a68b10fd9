"""On series simulated from each model: selection by BIC, and coverage of the value at risk."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.report import print_header, print_row, report_missed_targets
from tests.support.calibration_helpers import simulate_model
from volvane.core.analysis.comparison import score_candidates
from volvane.core.analysis.holdout import RollingBacktest, count_holdout_bars
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationProblem
from volvane.core.numerics.execution_context import ExecutionContext, count_available_cores
from volvane.core.series import ReturnSeries
from volvane.worker.kernels import prepare_kernels

SERIES_COUNT = 50
BAR_COUNT = 1500
MIN_SELECTION_RATE = 0.7
MAX_REJECTION_RATE = 0.14
HESTON = {"mu": 0.08, "kappa": 5, "theta": 0.04, "sigma": 0.5, "rho": -0.7}
LEVERAGE = {"sigma_nu": 0.05, "mu_h": -9.5, "phi": 0.9, "sigma_eta": 1.3, "g0": -0.5, "h0": -9.5}
TRUE_PARAMETERS = {
    "heston": HESTON,
    "bates": HESTON | {"jump_intensity": 8, "jump_mean": -0.05, "jump_sd": 0.02},
    "garch": {"mu": 0.0003, "omega": 5e-6, "alpha_1": 0.15, "beta_1": 0.8},
    "stochastic_leverage": LEVERAGE,
    "latent_drift": {"sigma": 0.1, "reversion": 4, "mu_bar": 0.05, "sigma_mu": 1.2},
}


def build_candidate(model, method, series, holdout_count=0):
    problem = CalibrationProblem(
        series, method.options_schema(), needs_intervals=False, needs_details=False
    )
    return RollingBacktest(model=model, method=method, problem=problem, holdout_count=holdout_count)


def get_maximum_likelihood_method(model):
    return next(method for method in model.methods.values() if method.maximizes_likelihood)


def evaluate_simulated_series(true_model_name, seed):
    """Simulate one series, compare the models in `TRUE_PARAMETERS`, and backtest the true one.

    Returns:
        selected_name: The model with the lowest BIC.
        coverage: The backtest of the true model's 99% value at risk on the last quarter of bars.
    """
    paths, _ = simulate_model(
        true_model_name, BAR_COUNT, seed=seed, **TRUE_PARAMETERS[true_model_name]
    )
    series = ReturnSeries(paths[0], 252)
    candidates = [
        build_candidate(model, get_maximum_likelihood_method(model), series)
        for model in (MODELS[name] for name in TRUE_PARAMETERS)
    ]
    true_model = MODELS[true_model_name]
    true_candidate = build_candidate(
        true_model,
        true_model.methods[true_model.default_method],
        series,
        count_holdout_bars(series, 0.25),
    )
    with ExecutionContext(thread_count=1) as context:
        scores = score_candidates(candidates, context)
        predictions = true_candidate.predict_holdout((0.99,), context)
    (coverage,) = predictions.risk.run_tests().levels
    bic_by_name = {name: score.fit.bic for name, score in zip(TRUE_PARAMETERS, scores, strict=True)}
    return min(bic_by_name, key=bic_by_name.get), coverage


def check_model(pool, true_model_name):
    """Print the row of `true_model_name`, computed on `pool`, and return missed targets."""
    results = pool.map(partial(evaluate_simulated_series, true_model_name), range(SERIES_COUNT))
    selected_names, coverages = zip(*results, strict=True)
    selection_counts = Counter(selected_names)
    selection_rate = selection_counts.pop(true_model_name, 0) / SERIES_COUNT
    rejection_rate = sum(coverage.kupiec.p_value < 0.05 for coverage in coverages) / SERIES_COUNT
    breach_count = sum(coverage.breaches for coverage in coverages)
    expected_breach_count = sum(coverage.expected for coverage in coverages)
    print_row(
        true_model_name,
        f"{selection_rate:.0%}",
        ", ".join(f"{name} {count}" for name, count in selection_counts.items()),
        f"{rejection_rate:.0%}",
        f"{0.01 * breach_count / expected_breach_count:.2%}",
    )
    missed_targets = []
    if selection_rate < MIN_SELECTION_RATE:
        missed_targets.append(f"BIC of {true_model_name}")
    if rejection_rate > MAX_REJECTION_RATE:
        missed_targets.append(f"Kupiec of {true_model_name}")
    return missed_targets


def main():
    missed_targets = []
    print_header("True model", "BIC picks it", "Other picks", "Kupiec rejects", "Breaches")
    with ProcessPoolExecutor(count_available_cores(), initializer=prepare_kernels) as pool:
        for true_model_name in TRUE_PARAMETERS:
            missed_targets += check_model(pool, true_model_name)
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main()
