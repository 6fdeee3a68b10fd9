"""Calibrations that were stored before jobs cleaned their prices, as the inputs of new jobs."""

import numpy as np
import pytest

from tests.app.db.helpers import create_queued_job
from tests.app.prices.helpers import get_warning_codes
from tests.support.price_errors import simulate_random_walk
from volvane.app.db import schema
from volvane.app.jobs.calibration.schemas import CalibrationRequest
from volvane.app.jobs.forecast.schemas import ForecastRequest
from volvane.app.jobs.outputs import run_to_completion
from volvane.app.jobs.registry import JOB_TYPES
from volvane.core.numerics.execution_context import ExecutionContext

CLOSES = simulate_random_walk(600)


@pytest.fixture
def load_forecast(database):
    """A function that stores a GARCH fit with no `clean` in its request, and loads its forecast."""

    def load_inputs(series, **fit_fields):
        job_type = JOB_TYPES["calibration"]
        request = CalibrationRequest(series=series | fit_fields, model="garch")
        with ExecutionContext(1) as context:
            inputs = job_type.load_inputs(database, request)
            result = run_to_completion(
                job_type.run(inputs, context), context
            ).add_table_row_counts()
        job_id = create_queued_job(database)
        statement = schema.jobs.update().values(
            status="succeeded",
            request={"series": series, "model": "garch"},
            result=result.model_dump(mode="json"),
        )
        with database.begin_write() as transaction:
            transaction.execute(statement)
        return JOB_TYPES["forecast"].load_inputs(database, ForecastRequest(calibration=job_id))

    return load_inputs


def test_forecast_uses_the_uncleaned_closes_of_the_fit_and_warns(load_forecast):
    closes = CLOSES.copy()
    closes[300] *= 1.7
    inputs = load_forecast({"closes": closes.tolist()}, clean=False)
    assert inputs.history.estimation.data.closes.tolist() == closes.tolist()
    submission = JOB_TYPES["forecast"].estimate_cost(inputs)
    assert get_warning_codes(submission) == ["prices_not_cleaned"]


def test_unanswered_split_does_not_block_a_forecast(load_forecast):
    closes = CLOSES * np.where(np.arange(600) < 300, 2, 1)
    inputs = load_forecast({"closes": closes.tolist()}, clean=False)
    assert get_warning_codes(inputs.submission) == ["suspected_split"]


def test_returns_in_an_ambiguous_unit_keep_that_of_the_fit_with_a_warning(load_forecast):
    log_returns = 10 * np.diff(np.log(CLOSES))
    inputs = load_forecast({"log_returns": log_returns.tolist()}, percent=False)
    assert inputs.history.estimation.data.series.return_unit == 1
    assert get_warning_codes(inputs.submission) == ["doubtful_calibration"]
