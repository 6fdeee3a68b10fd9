"""The correlation of simulated daily returns, less the requested one, under fitted models."""

from itertools import combinations_with_replacement

import numpy as np

from benchmarks.report import print_header, print_row, report_missed_targets
from tests.support.calibration_helpers import fit_model
from tests.support.reference_data import load_reference_returns
from volvane.core.estimates import get_point_estimates
from volvane.core.models import MODELS
from volvane.core.numerics.random import derive_key
from volvane.core.simulation.correlated_paths import CorrelatedGenerator
from volvane.core.simulation.simulator import SimulationWorkspace, TimeGrid

SERIES_NAMES = ("sp500", "brent_futures")
RETURN_COUNT = 2500
FITS = {
    "Heston": ("heston", "mle", {}),
    "Bates": ("bates", "mle", {}),
    "GARCH": ("garch", "mle", {}),
    "GJR-t": ("garch", "mle", {"gjr": True, "errors": "student_t"}),
    "Ensemble": ("ensemble", "posterior_mode", {}),
}
CORRELATIONS = (-0.4, 0.2, 0.4, 0.6, 0.8)
STEP_COUNT = 252
GROUP_COUNT = 250
MAX_ERROR = 0.1


def build_fitted_generator(series_name, model_name, method, options):
    """Return the generator of a fit to the last returns of `series_name`, at its last state."""
    returns = load_reference_returns(series_name)[-RETURN_COUNT:]
    fit = fit_model(model_name, method, returns, **options)
    simulator = MODELS[model_name].simulator
    state = simulator.sample_final_state(fit.derived, 1, np.random.default_rng(0))
    time_grid = TimeGrid(step_count=STEP_COUNT, dt=1 / 252, scheme=simulator.schemes[0])
    return simulator.build_path_generator(get_point_estimates(fit.parameters) | state, time_grid)


def measure_correlation(generators, correlation):
    """Return the correlation of the log returns of two `generators`, over all paths and steps."""
    matrix = np.array([[1, correlation], [correlation, 1]])
    workspace = SimulationWorkspace(derive_key(0), 2 * GROUP_COUNT, STEP_COUNT, initial_price=1.0)
    path_batch = workspace.generate_batch(CorrelatedGenerator(generators, matrix, STEP_COUNT), 0)
    log_returns = np.log(path_batch.ratios[:, 1:])
    return np.corrcoef(log_returns[0::2].ravel(), log_returns[1::2].ravel())[0, 1]


def main():
    missed_targets = []
    print_header("Model", "Assets", *map(str, CORRELATIONS))
    for label, fit in FITS.items():
        generators = {name: build_fitted_generator(name, *fit) for name in SERIES_NAMES}
        for pair in combinations_with_replacement(SERIES_NAMES, 2):
            errors = [
                measure_correlation([generators[name] for name in pair], correlation) - correlation
                for correlation in CORRELATIONS
            ]
            print_row(label, " and ".join(pair), *(f"{error:+.3f}" for error in errors))
            if np.abs(errors).max() > MAX_ERROR:
                missed_targets.append(f"{label} on {' and '.join(pair)}")
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main()
