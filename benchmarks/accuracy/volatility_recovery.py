"""Recovery of the parameters of the GARCH variants, the score-driven model and the ensemble."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.report import print_header, print_row, report_missed_targets
from volvane.core.analysis.study import FAILED_COLUMN, PARAMETER_COLUMN_SUFFIXES, Study
from volvane.core.models import MODELS
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import compute_chunks
from volvane.core.simulation.simulator import TimeGrid

FIT_COUNT = 200
STEP_COUNT = 5000
MIN_MEAN_COVERAGE = 0.88
MAX_BIAS = 1.0  # in standard errors, of maximum likelihood. A prior biases its estimate by design

ASYMMETRIC_TERMS = {"mu": 0.0003, "alpha_1": 0.07, "gamma_1": 0.5, "beta_1": 0.92}
EGARCH_TERMS = {"mu": 0.0003, "log_omega": -0.18, "alpha_1": 0.15, "gamma_1": -0.08, "beta_1": 0.98}
SKEWED_T = {"nu": 7, "lambda": -0.1}
# Each is about one scale or more from the centre of its prior.
ATYPICAL_SCORE_TERMS = {
    "phi_slow": 0.988,
    "phi_fast": 0.8,
    "a_slow": 0.028,
    "a_fast": 0.05,
    "b_slow": 0.004,
    "b_fast": 0.01,
    "nu": 4.5,
    "lambda": 0.05,
}
CASES = {
    "EGARCH, skewed t": ("garch", EGARCH_TERMS | SKEWED_T),
    "APARCH, GED": ("garch", ASYMMETRIC_TERMS | {"omega": 2e-5, "delta": 1.5, "ged_shape": 1.4}),
    "TARCH, skewed t": ("garch", ASYMMETRIC_TERMS | {"omega": 2.5e-4, "delta": 1} | SKEWED_T),
    "`score_driven`": ("score_driven", MODELS["score_driven"].example_parameters),
    "`score_driven`, far from its priors": (
        "score_driven",
        MODELS["score_driven"].example_parameters | ATYPICAL_SCORE_TERMS,
    ),
    "`ensemble`": ("ensemble", MODELS["ensemble"].example_parameters),
}


class Recovery(NamedTuple):
    """By parameter: the coverage of its 95% interval, and its median error over its median sd."""

    coverages: dict
    biases: dict


def measure_recovery(model_name, true_parameters, context):
    model = MODELS[model_name]
    method = model.methods[model.default_method]
    options = method.options_schema(**method.get_study_options(true_parameters))
    study = Study(
        model=model,
        true_values=true_parameters,
        time_grid=TimeGrid(step_count=STEP_COUNT, dt=1 / 252, scheme="exact"),
        method_options={model.default_method: options},
        fit_count=FIT_COUNT,
    )
    compute_fits = partial(study.compute_chunks, context.create_single_threaded())
    [rows] = compute_chunks(compute_fits, range(study.chunk_count), context).rows.values()
    assert not rows[:, FAILED_COLUMN].any()
    recovery = Recovery(coverages={}, biases={})
    for index, (name, true_value) in enumerate(true_parameters.items()):
        first_column = index * len(PARAMETER_COLUMN_SUFFIXES)
        estimates, lower, upper = rows[:, first_column : first_column + 3].T
        recovery.coverages[name] = np.mean((lower <= true_value) & (true_value <= upper))
        standard_error = np.nanmedian(upper - lower) / 3.92
        recovery.biases[name] = (np.median(estimates) - true_value) / standard_error
    return recovery


def main():
    missed_targets = []
    print_header("Model", "Mean coverage", "Lowest coverage", "Largest bias, in standard errors")
    with ExecutionContext() as context:
        for label, (model_name, true_parameters) in CASES.items():
            coverages, biases = measure_recovery(model_name, true_parameters, context)
            mean_coverage = np.mean(list(coverages.values()))
            least_covered = min(coverages, key=coverages.get)
            most_biased = max(biases, key=lambda name: abs(biases[name]))
            print_row(
                label,
                f"{mean_coverage:.0%}",
                f"{coverages[least_covered]:.0%} (`{least_covered}`)",
                f"{biases[most_biased]:.2f} (`{most_biased}`)",
            )
            is_biased = model_name == "garch" and abs(biases[most_biased]) > MAX_BIAS
            if mean_coverage < MIN_MEAN_COVERAGE or is_biased:
                missed_targets.append(label)
    report_missed_targets(missed_targets)


if __name__ == "__main__":
    main()
