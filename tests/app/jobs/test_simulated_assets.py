"""Simulations and maps from calibrations, and of several assets."""

import numpy as np
import pytest
from pydantic import ValidationError

from tests.support.in_process_jobs import JobRunner
from volvane.app.errors import build_input_problem
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.stored_results import build_job_report
from volvane.core.errors import InputError
from volvane.core.models import MODELS
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import merge_partial_results

HESTON = MODELS["heston"].example_parameters
GARCH = MODELS["garch"].example_parameters
RANDOM_WALK = {"sigma": 0.2, "mu_bar": 0.05, "sigma_mu": 0}
MU_AXIS = {"parameter": "mu", "values": [-0.5, 0.5]}
COST_AXIS = {"parameter": "cost_bps", "values": [0, 10]}


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    runner = JobRunner(tmp_path_factory.mktemp("jobs"))
    yield runner
    runner.database.engine.dispose()


@pytest.fixture(scope="module")
def returns():
    """Calm rises and volatile falls, so that the fitted mean is far above the realised one."""
    is_calm = np.arange(2500) % 250 < 200
    shocks = np.random.default_rng(0).normal(size=2500)
    return np.where(is_calm, 0.001 + 0.005 * shocks, -0.003 + 0.02 * shocks)


@pytest.fixture(scope="module")
def garch_fit(runner, returns):
    series = {"log_returns": (100 * returns).tolist(), "percent": True}
    return runner.run("calibration", series=series, model="garch")


def test_simulation_has_the_realised_drift_unless_the_fitted_one_is_requested(
    runner, garch_fit, returns
):
    realised, fitted = (
        runner.run("simulation", calibration=garch_fit["id"], **fields)
        for fields in ({}, {"drift": "fitted"})
    )

    def get_mean_log_return(job):
        return np.log(runner.load_table(job, "terminal")["price"].to_numpy() / 100).mean() / 252

    fitted_mu = garch_fit["result"]["parameters"]["mu"]["estimate"] / 100
    assert fitted_mu > returns.mean() + 4e-4
    assert get_mean_log_return(fitted) == pytest.approx(fitted_mu, abs=4e-5)
    assert get_mean_log_return(realised) == pytest.approx(returns.mean(), abs=4e-5)
    assert realised["request"]["drift"] == "realised"
    assert realised["result"]["drift"]["sd"] == pytest.approx(252 * returns.std() / 50, rel=0.01)
    assert fitted["result"]["drift"] is None


def test_fixed_calibration_keeps_the_drift_that_it_was_given(runner, returns):
    fit = runner.run(
        "calibration",
        series={"log_returns": returns.tolist()},
        method="fixed",
        parameters=GARCH,
        model="garch",
    )
    assert runner.submit("simulation", calibration=fit["id"]).request.drift == "fitted"


def test_map_has_the_realised_drift_unless_an_axis_sets_it(runner, garch_fit, returns):
    request = {"calibration": garch_fit["id"], "steps": 252, "paths": 4000}
    by_cost = runner.run("aspi-map", x=COST_AXIS, **request)["result"]
    by_mu = runner.run("aspi-map", x={"parameter": "mu", "values": [0, 0.1]}, **request)["result"]

    assert by_cost["growth"]["fully_invested"][0][0] == pytest.approx(
        252 * returns.mean(), abs=0.02
    )
    assert by_mu["growth"]["fully_invested"][0] == pytest.approx([0, 0.252], abs=0.02)
    [own_mark] = by_mu["marks"]
    assert own_mark["x"]["estimate"] == pytest.approx(100 * returns.mean(), abs=1e-3)


def test_mark_is_in_the_unit_of_the_axis(runner, garch_fit, returns):
    job = runner.run("aspi-map", parameters=HESTON, x=MU_AXIS, marks=[garch_fit["id"]], paths=16)

    [mark] = job["result"]["marks"]
    assert mark["x"]["estimate"] == pytest.approx(252 * np.expm1(returns).mean(), abs=1e-4)
    assert mark["inside"]
    assert job["warnings"] == []


def test_mark_off_the_axes_gets_a_warning_and_a_short_table_says_so(runner, garch_fit):
    axis = {"parameter": "mu", "values": np.linspace(0.5, 0.7, 21).tolist()}
    job = runner.run("aspi-map", parameters=HESTON, x=axis, marks=[garch_fit["id"]], paths=16)

    assert [warning["code"] for warning in job["warnings"]] == ["mark_outside_axes"]
    assert "11 of the 21 values of mu" in build_job_report(job).tables[0].note


@pytest.mark.parametrize("start", [{}, {"v0": 1e-4}])
def test_map_with_an_exploding_variance_is_an_input_error(runner, start):
    axis = {"parameter": "alpha_1", "values": [0.05, 10]}
    try:
        job = runner.run("aspi-map", model="garch", parameters=GARCH | start, x=axis)
    except InputError as error:
        status = build_input_problem(error).status
    else:
        status = job["error"]["status"]
    assert status == 422


def test_portfolio_is_the_weighted_sum_of_its_assets(runner, garch_fit):
    job = runner.run(
        "simulation",
        asset_models=[
            {"label": "step", "parameters": HESTON, "initial_price": 20},
            {"calibration": garch_fit["id"]},
        ],
        correlation=[[1, 0.6], [0.6, 1]],
        weights=[0.7, -0.2],
        initial_price=1000,
        steps=21,
        paths=5000,
        keep_paths=20,
    )

    prices = runner.load_table(job, "asset_terminal").to_numpy()
    values = runner.load_table(job, "terminal")["price"].to_numpy()
    assert values == pytest.approx(1000 * (1 + (prices / [20, 100] - 1) @ [0.7, -0.2]))
    last_rows = runner.load_table(job, "asset_paths").filter(step=21).drop("path", "step")
    assert last_rows.to_numpy() == pytest.approx(prices[:20])
    assert runner.load_table(job, "correlations")[0, 2] == pytest.approx(0.6, abs=0.06)
    assert [asset["model"] for asset in job["result"]["assets"]] == ["heston", "garch"]
    assert job["result"]["assets"][0]["terminal"]["mean"] == pytest.approx(prices[:, 0].mean())


def test_correlation_that_the_models_cannot_have_gets_a_warning(runner):
    """Each asset's volatility rises as its price falls, so the two cannot mirror each other."""
    job = runner.run("simulation", parameters=HESTON, assets=2, correlation=-1)
    assert [warning["code"] for warning in job["warnings"]] == ["correlation_not_reached"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"correlation": -0.95, "x": COST_AXIS}, ["correlation_not_reached"]),
        ({"x": {"parameter": "correlation", "values": [0, -1, 0.5]}}, ["correlation_not_reached"]),
        ({"x": {"parameter": "correlation", "values": [-0.3, 0, 1]}}, []),
    ],
)
def test_map_warns_of_a_correlation_that_the_models_cannot_have(runner, fields, expected):
    job = runner.run("aspi-map", parameters=HESTON, assets=2, steps=200, paths=32, **fields)
    assert [warning["code"] for warning in job["warnings"]] == expected


@pytest.mark.parametrize(
    "parameters",
    [
        {"omega": 1e-6, "beta_1": 0.9},
        {"omega": 1e-6, "beta_1": 0.5, "beta_2": 0.4, "nu": 5},
        {"omega": 1e-4, "beta_1": 0.9, "delta": 1},
        {"log_omega": -0.2, "beta_1": 0.98},
    ],
)
def test_map_whose_variance_diverges_is_rejected_at_submission(runner, parameters):
    request = {"model": "garch", "parameters": parameters | {"alpha_1": 0.05, "v0": 1e-4}}

    runner.submit("aspi-map", **request, x={"parameter": "alpha_1", "values": [0.05, 0.1]})
    with pytest.raises(InputError, match="variance diverges"):
        runner.submit("aspi-map", **request, x={"parameter": "alpha_1", "values": [0.05, 10]})


def test_persistence_above_one_is_accepted_if_paths_do_not_diverge(runner):
    """ARCH(1) with normal errors is strictly stationary for alpha_1 below 3.56."""
    parameters = {"omega": 1e-5, "v0": 1e-4}

    runner.submit("simulation", model="garch", parameters=parameters | {"alpha_1": 3})
    with pytest.raises(InputError, match="variance diverges"):
        runner.submit("simulation", model="garch", parameters=parameters | {"alpha_1": 4})


def test_perfect_hedge_has_no_risk_and_a_ruined_portfolio_stays_ruined(runner):
    request = {"parameters": HESTON, "assets": 2, "paths": 500, "keep_paths": True}
    hedged = runner.run("simulation", correlation=1, weights=[1, -1], **request)
    levered = runner.run("simulation", weights=[10, -10], **request)

    assert hedged["result"]["terminal"]["sd"] < 1e-9
    is_ruined = runner.load_table(levered, "paths").drop("step").to_numpy() < 1e-6
    assert is_ruined[-1].any()
    assert (is_ruined[1:] >= is_ruined[:-1]).all()


@pytest.mark.parametrize("kind", ["simulation", "aspi-map"])
def test_results_do_not_depend_on_how_the_chunks_are_grouped(runner, garch_fit, kind):
    job_type = JOB_TYPES[kind]
    request = job_type.request_schema(
        asset_models=[{"parameters": HESTON}, {"calibration": garch_fit["id"]}],
        correlation=0.5,
        steps=1000,
        paths=300,
        **({"keep_paths": 70} if kind == "simulation" else {"x": COST_AXIS}),
    )

    def compute_chunks(chunks):
        inputs = job_type.load_inputs(runner.database, request)
        computation = job_type.run(inputs, ExecutionContext(1))
        return computation.compute_chunks(range(computation.chunk_count)[chunks], lambda: None)

    whole = compute_chunks(slice(None))
    shards = merge_partial_results(map(compute_chunks, [slice(1), slice(1, None)]))
    np.testing.assert_equal(shards.rows, whole.rows)
    np.testing.assert_equal(shards.counts, whole.counts)


def test_correlation_in_a_map_removes_the_gain_from_diversifying(runner):
    """The variance of holding four assets for a short time is sigma² (1 + 3 correlation) / 4."""
    correlations = [-0.2, 0, 0.5, 1]
    result = runner.run(
        "aspi-map",
        parameters=RANDOM_WALK,
        assets=4,
        x={"parameter": "correlation", "values": correlations},
        strategy="rebalanced",
        steps=10,
        paths=10_000,
    )["result"]

    standard_errors = np.array(result["growth_standard_error"]["fully_invested"][0])
    volatilities = standard_errors * np.sqrt(10_000 * 10 / 252)
    assert volatilities == pytest.approx(0.1 * np.sqrt(1 + 3 * np.array(correlations)), rel=0.03)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"parameters": HESTON, "correlation": 0.5}, "two assets or more"),
        ({"parameters": HESTON, "assets": 3, "correlation": [[1, 0], [0, 1]]}, "2 rows, for 3"),
        ({"parameters": HESTON, "assets": 2, "correlation": [0.5]}, "one number, or a list"),
        ({"parameters": HESTON, "assets": 2, "weights": [1]}, "1 weights, for 2 assets"),
        ({"parameters": HESTON, "asset_models": [{"parameters": HESTON}]}, "leave out model"),
        ({"parameters": HESTON, "assets": 500, "steps": 1001}, r"steps \* assets is 500,500"),
        ({"parameters": HESTON, "drift": "realised"}, "Only a calibration"),
        ({"asset_models": [{"parameters": RANDOM_WALK}], "initial_volatility": 1}, "is constant"),
    ],
)
def test_invalid_assets_are_rejected_with_the_cause(runner, fields, message):
    with pytest.raises((InputError, ValidationError), match=message):
        runner.submit("simulation", **fields)


@pytest.fixture(scope="module")
def risk_report(runner):
    """A share held twice, once in a currency that is quoted inversely; a bond; and cash."""
    shocks = np.random.default_rng(1).normal(size=(3, 1500))
    log_returns = [
        0.012 * shocks[0],
        0.003 * (0.8 * shocks[1] - 0.6 * shocks[0]),
        0.005 * shocks[2],
    ]
    share, bond, rate = ({"closes": np.exp(row.cumsum()).tolist()} for row in log_returns)
    holdings = [
        {"label": "share", "series": share, "weight": 0.2},
        {"label": "bond", "series": bond, "weight": 0.4},
        {
            "label": "abroad",
            "series": share,
            "weight": 0.2,
            "exchange_rate": rate,
            "invert_exchange_rate": True,
        },
        {"label": "currency", "cash": True, "weight": 0.1, "exchange_rate": rate},
        {"label": "cash", "cash": True, "weight": 0.1},
    ]
    return runner.run("risk-report", holdings=holdings, horizon=1, holdout=0, paths=20_000)


def test_simulation_of_a_risk_report_has_its_holdings_and_its_risk(runner, risk_report):
    job = runner.run("simulation", risk_report=risk_report["id"], steps=1, paths=50_000)

    assets = job["result"]["assets"]
    prices = runner.load_table(job, "asset_terminal")
    share, bond, abroad, currency = np.log(
        prices.to_numpy() / [row["initial_price"] for row in assets]
    ).T
    assert prices.columns == ["share", "bond", "abroad", "currency"]
    assert abroad == pytest.approx(share - currency)
    expected_correlation = runner.load_table(risk_report, "correlations")[0, "bond"]
    assert np.corrcoef(share, bond)[0, 1] == pytest.approx(expected_correlation, abs=0.02)
    expected_volatility = risk_report["result"]["horizons"][0]["volatility"]["estimate"]
    assert job["result"]["terminal"]["sd"] / 100 * 252**0.5 == pytest.approx(
        expected_volatility, rel=0.03
    )


def test_map_of_a_risk_report_has_the_realised_drifts(runner, risk_report):
    job = runner.run(
        "aspi-map",
        risk_report=risk_report["id"],
        x=COST_AXIS,
        strategy="rebalanced",
        steps=63,
        paths=8000,
    )

    share, bond, rate = (
        asset["realised_drift"]["estimate"] for asset in risk_report["result"]["assets"]
    )
    expected_growth = np.mean([share, bond, share - rate, rate])
    assert job["result"]["assets"] == ["share", "bond", "abroad", "currency"]
    assert job["result"]["growth"]["fully_invested"][0][0] == pytest.approx(
        expected_growth, abs=0.012
    )
