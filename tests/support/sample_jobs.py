"""Small jobs that together produce every page and every chart."""

from functools import cache

from tests.support.calibration_helpers import simulate_model
from tests.support.samples import BATES, format_csv, simulate_index_prices, simulate_index_returns
from volvane.core.models import MODELS

_SERIES = {"ticker": "GALLERY"}


@cache
def run_sample_jobs(service):
    """Upload the ticker GALLERY to `service`, run each sample job, and return the jobs by name."""
    service.upload_prices("GALLERY", format_csv(simulate_index_prices(600)))
    service.upload_prices("GALLERY-INDEX", format_csv(simulate_index_prices(600, seed=1)))
    recommendation = service.run_job("recommendation", {"series": _SERIES})
    jobs = {"recommendation": recommendation}
    for name, (kind, request) in _build_analysis_requests(recommendation["id"]).items():
        jobs[name] = service.run_job(kind, request)
    for name, overrides in _build_calibration_overrides().items():
        jobs[name] = service.run_job("calibration", {"series": _SERIES} | overrides)
    return jobs


def _build_analysis_requests(calibration_id):
    """Return the job type and request of each sample job that is not a calibration, by name."""
    mu_axis = {"parameter": "mu", "values": [-0.2, 0, 0.1, 0.3]}
    cost_axis = {"parameter": "cost_bps", "values": [0, 10, 50]}
    map_request = {"parameters": BATES, "x": mu_axis, "marks": [calibration_id]}
    drift_parameters = dict(MODELS["latent_drift"].example_parameters)
    return {
        "simulation": ("simulation", {"calibration": calibration_id}),
        "correlated simulation": (
            "simulation",
            {"calibration": calibration_id, "assets": 3, "correlation": 0.5, "paths": 1000},
        ),
        "backtest": ("backtest", {"series": _SERIES}),
        "bare backtest": ("backtest", {"series": _SERIES, "keep_curves": 0}),
        "attribution": (
            "attribution",
            {"series": _SERIES, "benchmarks": [{"ticker": "GALLERY-INDEX"}], "window_years": 1},
        ),
        "sweep": (
            "backtest",
            {"series": _SERIES, "strategies": [{"name": "macd", "fast": [8, 12]}]},
        ),
        "curves": ("aspi-map", map_request),
        "map": ("aspi-map", map_request | {"y": cost_axis}),
        "forecast": ("forecast", {"calibration": calibration_id, "paths": 5000, "holdout": 0}),
        "batch": (
            "batch",
            {
                "kind": "calibration",
                "tickers": ["GALLERY", "GALLERY-INDEX", "GALLERY-UNKNOWN"],
                "request": {"model": "garch"},
            },
        ),
        "risk report": (
            "risk-report",
            {
                "holdings": [
                    {"ticker": "GALLERY", "weight": 0.6},
                    {"ticker": "GALLERY-INDEX", "weight": 0.3},
                ],
                "scenarios": [{"shocks": {"GALLERY": -0.2}}],
                "trades": [{"method": "equal_risk"}],
                "paths": 5000,
            },
        ),
        "comparison": ("comparison", {"series": _SERIES, "models": ["garch", "latent_drift"]}),
        "backfill": ("backfill", {"series": _SERIES, "model": "heston", "every": "month"}),
        "study": ("study", {"parameters": drift_parameters, "methods": ["mle", "em"]}),
    }


def _build_calibration_overrides():
    """Return the request fields of each sample calibration, by name."""
    returns, volatility = simulate_model("heston", 300)
    series_with_variance = {
        "log_returns": returns[0].tolist(),
        "variance": (volatility[0] ** 2).tolist(),
    }
    percent_series = {"log_returns": (100 * simulate_index_returns()).tolist()}
    return {
        "if2": {"model": "stochastic_leverage", "options": {"iterations": 10, "particles": 200}},
        "em": {"model": "latent_drift", "method": "em"},
        "sweeps": {"method": "particle_regression", "options": {"iterations": 10}},
        "percent": {"model": "garch", "series": percent_series},
        "sliced": {"method": "sliced", "series": series_with_variance},
        "earlier": {"model": "bates", "method": "mle", "series": _SERIES | {"end": "2016-06-01"}},
    }
