"""The reference series of the value-at-risk check, and arch's rolling forecasts of them.

arch takes about 20 processor minutes, so its forecasts are cached by a hash of the returns.
"""

import hashlib
import os
import warnings
from pathlib import Path

import arch
import numpy as np
import polars as pl

from benchmarks.accuracy.real_series import load_price_series
from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.app.db.database import Database
from volvane.app.prices.series_loader import resolve_series
from volvane.app.schemas.series import SeriesRequest
from volvane.core.errors import InputError

MIN_RETURN_COUNT = 2500
MAX_RETURN_COUNT = 4000
HOLDOUT_COUNT = 1000
REFIT_BARS = 21
TAIL_PROBABILITY = 0.01
ARCH_MODELS = {
    "GJR": {"vol": "GARCH"},
    "EGARCH": {"vol": "EGARCH"},
    "TARCH": {"vol": "GARCH", "power": 1.0},
}
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "volvane-peers"


def load_requests(max_return_count=MAX_RETURN_COUNT):
    """Yield the label, the `series` request and the traded returns of each long series."""
    for series in load_price_series():
        if len(series.closes) <= MIN_RETURN_COUNT:
            continue
        fields = {"closes": series.closes, "dates": series.dates}
        if series.file_name == "ohlc":
            bars = pl.read_csv(REFERENCE_DIRECTORY / "ohlc" / f"{series.column}.csv")
            fields |= {f"{name.lower()}s": bars[name].to_list() for name in ("Open", "High", "Low")}
        fields = {name: values[-max_return_count - 1 :] for name, values in fields.items()}
        try:
            data = resolve_series(Database("sqlite://"), SeriesRequest.model_validate(fields))
        except InputError as error:
            print(f"Skipped {series.label}: {error}")
            continue
        yield series.label, fields, data.series.select_traded_bars().log_returns


def forecast_with_arch(log_returns, model_name):
    """Return arch's lower and upper quantiles of each held-out log return, shape (2, bar_count)."""
    first_bar = len(log_returns) - HOLDOUT_COUNT
    scale = 1 / log_returns[:first_bar].std()  # arch's optimiser needs returns near unit variance
    model = arch.arch_model(scale * log_returns, o=1, dist="skewt", **ARCH_MODELS[model_name])
    probabilities = np.array([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    parameters = None
    quantiles = []
    for start in range(first_bar, len(log_returns), REFIT_BARS):
        options = {"last_obs": start, "disp": "off", "show_warning": False}
        fits = [model.fit(starting_values=parameters, **options)]
        if fits[0].convergence_flag:
            fits.append(model.fit(**options))
        parameters = max(fits, key=lambda fit: np.nan_to_num(fit.loglikelihood, nan=-np.inf)).params
        volatilities = model.fix(parameters).conditional_volatility[start : start + REFIT_BARS]
        errors = model.distribution.ppf(probabilities, parameters.to_numpy()[-2:])
        quantiles.append(parameters["mu"] + np.outer(errors, volatilities))
    return np.hstack(quantiles) / scale


def load_arch_quantiles(log_returns, model_name):
    """Return `forecast_with_arch`, from the cache if it is there."""
    settings = (arch.__version__, model_name, HOLDOUT_COUNT, REFIT_BARS, TAIL_PROBABILITY)
    digest = hashlib.sha256(repr(settings).encode() + log_returns.tobytes()).hexdigest()
    path = CACHE_DIRECTORY / f"{digest}.npy"
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            quantiles = forecast_with_arch(log_returns, model_name)
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.save(path, quantiles)
    return np.load(path)
