"""The verdict through `core`, without the service or a calibration, and markets to try it on."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tests.support.calibration_helpers import simulate_model
from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.core.analysis.alpha_reason import format_reason
from volvane.core.analysis.alpha_test import AlphaEvidence, run_alpha_test
from volvane.core.analysis.alpha_verdict import Outcome, compute_verdict
from volvane.core.analysis.default_candidates import build_default_candidates
from volvane.core.models import MODELS
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.portfolio import Portfolio

_INDEX_PARAMETERS = MODELS["bates"].example_parameters | {"theta": 0.03}
_RISK_PREMIUM = 2.25  # the expected return over the variance


class VerdictSummary(NamedTuple):
    """A verdict with its reason. `evidence` and `outcomes` are keyed by the strategies' names."""

    verdict: str
    reason: str
    best_name: str | None
    evidence: dict[str, AlphaEvidence]
    outcomes: dict[str, Outcome]
    years: float


def build_backtest(closes, strategies=None, *, periods_per_year=252, cash_ratios=None, **portfolio):
    """Return a backtest of `closes`, (bars,) or (assets, bars), with the default candidates."""
    closes = np.atleast_2d(closes)
    strategies = strategies or build_default_candidates(closes.shape[1] - 1, periods_per_year)
    if cash_ratios is not None:
        portfolio["cash_rate"] = {"ticker": "CASH"}
    return Backtest(closes, periods_per_year, strategies, Portfolio(**portfolio), cash_ratios)


def summarize_verdict(backtest, *, is_extended=False):
    """Decide as a recommendation does. Its calibration and its maps do not enter the verdict."""
    with ExecutionContext(thread_count=1) as context:
        metrics = backtest.compute_metrics(context)
        alpha_test = run_alpha_test(backtest, context, is_extended=is_extended)
        decision = compute_verdict(backtest, metrics, alpha_test, context)
    names = [strategy.name for strategy in backtest.strategies]
    asset_names = [f"asset_{index + 1}" for index in range(len(backtest.closes))]
    return VerdictSummary(
        verdict=decision.verdict,
        reason=format_reason(decision, metrics, alpha_test, labels=names, asset_names=asset_names),
        best_name=None if decision.best_index is None else names[decision.best_index],
        evidence=dict(zip(names, alpha_test.strategies, strict=True)),
        outcomes=dict(zip(names, decision.outcomes, strict=True)),
        years=alpha_test.evidence_years,
    )


def compound_returns(returns):
    """Return the closes of the (..., bars) simple `returns`, starting from 100."""
    return 100 * np.cumprod(1 + np.insert(returns, 0, 0, axis=-1), axis=-1)


def _simulate_driftless_bates(bar_count, market_count, seed, parameters):
    """Return daily simple returns with an expected value of zero, and their annual variances."""
    intensity = parameters["jump_intensity"]
    mean = parameters["jump_mean"]
    sd = parameters["jump_sd"]
    mu = -intensity * np.expm1(mean + sd**2 / 2)
    log_returns, volatilities = simulate_model(
        "bates", bar_count, market_count, seed=seed, **parameters | {"mu": mu}
    )
    return np.expm1(log_returns), volatilities[:, :-1] ** 2 + intensity * (mean**2 + sd**2)


def simulate_efficient_markets(bar_count, market_count, *, seed=0, **overrides):
    """Return (markets, bars + 1) Bates closes whose expected return is proportional to variance."""
    returns, variances = _simulate_driftless_bates(
        bar_count, market_count, seed, _INDEX_PARAMETERS | overrides
    )
    return compound_returns(returns + _RISK_PREMIUM * variances / 252)


def simulate_drifting_markets(bar_count, market_count, *, seed=0):
    """Return (markets, bars + 1) closes with a volatility of 10% and a moving drift."""
    log_returns, _ = simulate_model("latent_drift", bar_count, market_count, seed=seed)
    return compound_returns(np.expm1(log_returns))


def simulate_drifting_bates_markets(bar_count, market_count, *, seed=0):
    """Return (markets, bars + 1) Bates closes with the drift of `simulate_drifting_markets`."""
    returns, _ = _simulate_driftless_bates(bar_count, market_count, seed, _INDEX_PARAMETERS)
    _, drifts = simulate_model("latent_drift", bar_count, market_count, seed=seed + 1)
    return compound_returns(returns + drifts[:, 1:] / 252)


def load_wide_prices(name):
    """Return the reference file `name`.csv, which has `date` and a column for each asset."""
    return pl.read_csv(
        REFERENCE_DIRECTORY / f"{name}.csv", try_parse_dates=True, infer_schema_length=None
    )


def load_bill_ratios(dates):
    """Return the growth of Treasury bills between consecutive `dates`. The first is one."""
    bills = load_wide_prices("us_market_1926")
    levels = np.interp(dates.to_physical(), bills["date"].to_physical(), bills["bills"])
    return np.append(1, levels[1:] / levels[:-1])
