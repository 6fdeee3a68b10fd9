"""The lattice likelihood of one series, evaluated in parallel at a verified resolution."""

import copy
import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from volvane.core.errors import InputError
from volvane.core.models.heston.dynamics import Dynamics
from volvane.core.models.heston.filtering import compute_log_likelihoods
from volvane.core.models.heston.lattice import Resolution
from volvane.core.models.heston.pruning import prepare_filter_data
from volvane.core.models.heston.return_scales import estimate_return_tick
from volvane.core.models.heston.smoothing import compute_hidden_states
from volvane.core.numerics.arrays import BoolArray, FloatArray, RealArray
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.series import ReturnSeries

# Empty arrays whose dtype selects the precision of the kernels.
_FLOAT32 = np.empty(0, np.float32)
_FLOAT64 = np.empty(0, np.float64)

# From coarse to fine. A fit optimises at the first level that agrees with `REFERENCE_LEVEL`.
LEVELS: tuple[tuple[Resolution, RealArray], ...] = (
    (
        Resolution(
            spacing=1.5,
            base_depth=18.0,
            depth_per_surprisal=0.75,
            max_depth=90.0,
            max_block_count=5e4,
        ),
        _FLOAT32,
    ),
    (
        Resolution(
            spacing=1.5,
            base_depth=20.5,
            depth_per_surprisal=1.0,
            max_depth=90.0,
            max_block_count=5e4,
        ),
        _FLOAT32,
    ),
    (
        Resolution(
            spacing=1.35,
            base_depth=23.0,
            depth_per_surprisal=1.25,
            max_depth=90.0,
            max_block_count=5e4,
        ),
        _FLOAT32,
    ),
    (
        Resolution(
            spacing=1.1,
            base_depth=30.0,
            depth_per_surprisal=1.5,
            max_depth=300.0,
            max_block_count=1e5,
        ),
        _FLOAT64,
    ),
    (
        Resolution(
            spacing=0.8,
            base_depth=60.0,
            depth_per_surprisal=2.5,
            max_depth=900.0,
            max_block_count=4e5,
        ),
        _FLOAT64,
    ),
    (
        Resolution(
            spacing=1.1,
            base_depth=900.0,
            depth_per_surprisal=0.0,
            max_depth=900.0,
            max_block_count=4e5,
        ),
        _FLOAT64,
    ),
)
REFERENCE_LEVEL = 3  # the finest working level, and the coarsest that gives a reported likelihood
LEVEL_TOLERANCE = 0.3  # two levels agree if their log-likelihoods differ by at most this
_NEGLIGIBLE_LOG_RATIO = 25.0


def build_underflow_error() -> InputError:
    """Build the error for a return that is too improbable for every level."""
    return InputError(
        "At these parameters a return has a likelihood below 1e-260, so the log-likelihood "
        "cannot be computed. Check that theta is an annual variance."
    )


class VerifiedLikelihood(NamedTuple):
    """A log-likelihood with an estimate of its discretisation error.

    Attributes:
        value: The log-likelihood at `level`.
        error: Its absolute difference from the value at the level evaluated before it.
        level: An index into `LEVELS`.
    """

    value: float
    error: float
    level: int


class Likelihood:
    """The log-likelihood of one series. A parameter row holds the fields of `Dynamics`, in order.

    Attributes:
        working_level: The index into `LEVELS` at which calls evaluate.
        evaluation_count: The number of rows that calls have evaluated.
        return_tick: The step of the returns that price rounding causes, or 0 if none is evident.
    """

    def __init__(self, series: ReturnSeries, context: ExecutionContext) -> None:
        self.working_level = 0
        self.evaluation_count = 0
        self.return_tick = estimate_return_tick(series.log_returns)
        self._data = prepare_filter_data(series.log_returns, self.return_tick)
        self._dt = series.dt
        self._context = context

    @property
    def log_returns(self) -> FloatArray:
        """The returns whose likelihood this is."""
        return self._data.log_returns

    def replace_returns(self, log_returns: FloatArray, conditioning_count: int = 0) -> Self:
        """Return the likelihood of `log_returns` given their first `conditioning_count`.

        It has the same working level, bar length, scale and price rounding.
        """
        likelihood = copy.copy(self)
        likelihood._data = self._data._replace(
            log_returns=np.array(log_returns, dtype=np.float64),
            min_return=float(log_returns.min()),
            max_return=float(log_returns.max()),
            conditioning_count=conditioning_count,
        )
        return likelihood

    def build_parameter_rows(
        self, parameters: Mapping[str, FloatArray] | Mapping[str, float]
    ) -> FloatArray:
        """Arrange `parameters` as rows (n, 9). Missing jump parameters are zero."""
        columns = [np.atleast_1d(parameters.get(name, 0.0)) for name in Dynamics._fields[:-1]]
        return np.column_stack(np.broadcast_arrays(*columns, self._dt)).astype(np.float64)

    def __call__(self, rows: FloatArray) -> FloatArray:
        """Return the log-likelihoods of `rows`, retrying at finer levels those that underflow.

        A finer level can cost a hundred times more. So a row whose upper bound is more than
        `_NEGLIGIBLE_LOG_RATIO` below the best of `rows` is not retried, and gets -inf.
        """
        self.evaluation_count += len(rows)
        values, has_underflowed = self._evaluate_rows(rows, self.working_level)
        for level in range(self.working_level + 1, len(LEVELS) - 1):
            best_value = values[~has_underflowed].max(initial=-np.inf)
            needs_retry = has_underflowed & (values >= best_value - _NEGLIGIBLE_LOG_RATIO)
            if needs_retry.any():
                values[needs_retry], has_underflowed[needs_retry] = self._evaluate_rows(
                    rows[needs_retry], level
                )
        return np.where(has_underflowed, -np.inf, values)

    def refine_working_level(self, row: FloatArray) -> bool:
        """Increase `working_level` until it agrees with `REFERENCE_LEVEL` at `row`.

        Returns:
            Whether `working_level` changed.
        """
        reference = self._evaluate_row(row, REFERENCE_LEVEL)
        previous_level = self.working_level
        # Pruning loses a little likelihood on every bar whatever the parameters. That shifts no
        # estimate, so the tolerance grows with the number of bars.
        tolerance = LEVEL_TOLERANCE + len(self._data.log_returns) / 5000
        while self.working_level < REFERENCE_LEVEL:
            log_likelihood = self._evaluate_row(row, self.working_level)
            if math.isclose(log_likelihood, reference, abs_tol=tolerance):
                break
            self.working_level += 1
        return self.working_level > previous_level

    def evaluate_with_error(self, row: FloatArray) -> VerifiedLikelihood:
        """Evaluate `row` at successive levels until two agree within `LEVEL_TOLERANCE`.

        Raises:
            InputError: A return is too improbable for every level.
        """
        value = self._evaluate_row(row, self.working_level)
        for level in range(max(self.working_level + 1, REFERENCE_LEVEL), len(LEVELS)):
            coarser_value = value
            value = self._evaluate_row(row, level)
            error = abs(value - coarser_value)
            # The last level prunes less but is no finer: it helps only where the others give -inf.
            if error <= LEVEL_TOLERANCE or (level == len(LEVELS) - 2 and math.isfinite(error)):
                break
        if not math.isfinite(value):
            raise build_underflow_error()
        return VerifiedLikelihood(value=value, error=error, level=level)

    def compute_states(self, rows: FloatArray, min_level: int) -> list[FloatArray]:
        """Return the hidden states of each of `rows`, as `compute_hidden_states` gives them.

        Each row uses the first level from `min_level` on at which its states are not NaN.
        """
        stop_flag = self._context.stop_flag

        def compute_row_states(row: FloatArray) -> FloatArray:
            model = Dynamics(*row.tolist())
            for resolution, dtype_template in LEVELS[min_level:]:
                states = compute_hidden_states(
                    model, self._data, resolution, dtype_template, stop_flag
                )
                if not np.isnan(states[0, 0]) or stop_flag[0]:
                    break
            return states

        return self._context.map(compute_row_states, list(rows))

    def _evaluate_row(self, row: FloatArray, level: int) -> float:
        """Return the log-likelihood of `row` (9,) at `level`, or -inf if it underflows."""
        values, has_underflowed = self._evaluate_rows(row[None], level)
        return -math.inf if has_underflowed[0] else float(values[0])

    def _evaluate_rows(self, rows: FloatArray, level: int) -> tuple[FloatArray, BoolArray]:
        """Run `compute_log_likelihoods` on `rows` (n, 9) at `level`, in parallel."""
        resolution, dtype_template = LEVELS[level]

        def evaluate_chunk(chunk: FloatArray) -> tuple[FloatArray, BoolArray]:
            return compute_log_likelihoods(
                chunk, self._data, resolution, dtype_template, self._context.stop_flag
            )

        results = self._context.map(evaluate_chunk, self._context.split_rows(rows))
        values, has_underflowed = zip(*results, strict=True)
        return np.concatenate(values), np.concatenate(has_underflowed)
