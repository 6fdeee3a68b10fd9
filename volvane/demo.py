"""The simulated tickers and portfolio of `volvane serve --demo`, which the manual also uses."""

from datetime import date
from typing import Any

import numpy as np

from volvane.core.models import MODELS
from volvane.core.numerics.random import derive_key
from volvane.core.simulation.simulator import SimulationWorkspace, TimeGrid

_BARS_PER_YEAR = 252
_BAR_COUNT = 10 * _BARS_PER_YEAR
_INITIAL_PRICE = 100.0
_DEFAULT_LAST_DATE = date(2025, 9, 1)
# Each symbol's model name, and its parameter values in the order of the model's schema.
_MODELS_BY_SYMBOL = {
    "SIMULATED-INDEX": ("bates", (0.2, 5.0, 0.03, 0.45, -0.7, 3.0, -0.04, 0.02)),
    "SIMULATED-BOND": ("bates", (0.04, 3.0, 0.0025, 0.08, -0.2, 2.0, -0.005, 0.008)),
    "SIMULATED-STOCK": ("bates", (0.15, 4.0, 0.12, 0.7, -0.4, 4.0, 0.0, 0.08)),
    "SIMULATED-TREND": ("latent_drift", (0.1, 1.386, 0.05, 0.5)),  # timing can be profitable
}
# Each symbol's log returns are these multiples of the others', plus those of `_RESIDUAL_MODEL`.
_LOADINGS_BY_SYMBOL = {
    "SIMULATED-TECH": {"SIMULATED-INDEX": 1.2, "SIMULATED-STOCK": 0.1, "residual": 1.0},
    "SIMULATED-GOLD": {"SIMULATED-INDEX": -0.1, "SIMULATED-BOND": 0.5, "residual": 1.0},
}
_RESIDUAL_MODEL = ("bates", (0.03, 4.0, 0.018, 0.25, 0.0, 2.0, 0.0, 0.03))
_SHOCK_LOG_RETURN = -0.085

SHOCKED_SYMBOL = "SIMULATED-TECH"  # it falls on the last day, so that the demo has a change to show
EXAMPLE_PORTFOLIO_NAME = "Simulated balanced"
EXAMPLE_PORTFOLIO: dict[str, Any] = {
    "holdings": [
        {"ticker": "SIMULATED-INDEX", "weight": 0.35},
        {"ticker": "SIMULATED-TECH", "weight": 0.15},
        {"ticker": "SIMULATED-STOCK", "weight": 0.05},
        {"ticker": "SIMULATED-BOND", "weight": 0.35},
        {"ticker": "SIMULATED-GOLD", "weight": 0.1},
    ],
    "value": 10_000_000,
    "limits": [{"maximum": 0.03}],
}
# The default scenarios are historical episodes, which simulated prices have not been through.
EXAMPLE_RISK_REPORT = {
    "portfolio": EXAMPLE_PORTFOLIO_NAME,
    "scenarios": [{"shocks": {"SIMULATED-INDEX": -0.2}}, {"shocks": {"SIMULATED-BOND": -0.05}}],
}


def simulate_example_prices(last_date: date = _DEFAULT_LAST_DATE) -> dict[str, dict[str, Any]]:
    """Return ten years of daily `dates` and `closes` for each example ticker, by symbol.

    The dates are the weekdays up to `last_date`, on which the closes do not depend.
    """
    offsets = np.arange(-_BAR_COUNT, 1)
    dates = np.busday_offset([last_date], offsets, roll="backward").astype(str).tolist()
    closes = {
        symbol: _simulate_closes(*model, seed)
        for seed, (symbol, model) in enumerate(_MODELS_BY_SYMBOL.items())
    }
    for seed, (symbol, loadings) in enumerate(_LOADINGS_BY_SYMBOL.items(), start=len(closes)):
        factors = closes | {"residual": _simulate_closes(*_RESIDUAL_MODEL, seed)}
        log_growths = np.log([factors[name] for name in loadings]) - np.log(_INITIAL_PRICE)
        log_growth = np.dot(list(loadings.values()), log_growths)
        if symbol == SHOCKED_SYMBOL:
            log_growth[-1] = log_growth[-2] + _SHOCK_LOG_RETURN
        closes[symbol] = (_INITIAL_PRICE * np.exp(log_growth)).round(2).tolist()
    return {symbol: {"dates": dates, "closes": values} for symbol, values in closes.items()}


def _simulate_closes(
    model_name: str, parameter_values: tuple[float, ...], seed: int
) -> list[float]:
    """Simulate one path of `_BAR_COUNT + 1` closes from 100, rounded to four decimals."""
    model = MODELS[model_name]
    parameters = dict(zip(model.parameter_schema.model_fields, parameter_values, strict=True))
    time_grid = TimeGrid(
        step_count=_BAR_COUNT, dt=1 / _BARS_PER_YEAR, scheme=model.simulator.schemes[0]
    )
    path_generator = model.simulator.build_path_generator(parameters, time_grid)
    workspace = SimulationWorkspace(
        derive_key(seed), group_count=1, step_count=_BAR_COUNT, initial_price=_INITIAL_PRICE
    )
    path_batch = workspace.generate_batch(path_generator, first_group=0)
    closes: list[float] = path_batch.prices[0, :, 0].round(4).tolist()
    return closes
