"""Seeded random requests of every job type. Their scalar fields derive from the schemas."""

import math

import numpy as np

from volvane.app.jobs.registry import JOB_TYPES
from volvane.core.models import MODELS
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies import STRATEGIES

_OPTIONAL_FIELD_PROBABILITY = 0.35
# A count is drawn from its whole range. Any other number stays near its default, since almost all
# of its range would be rejected or meaningless.
_NUMBER_SPREAD = 4.0
_MAX_UNBOUNDED_COUNT = 20_000
_SKIPPED_FIELDS = frozenset({"name", "model", "method", "kind", "seed", "shown_path"})


class RequestGenerator:
    """Draws requests on the tickers `symbols`, and on the calibration jobs `calibration_ids`."""

    def __init__(self, seed, symbols, calibration_ids):
        self._rng = np.random.default_rng(seed)
        self._symbols = symbols
        self._calibration_ids = calibration_ids

    def draw_request(self, kind):
        """Return a request for the job type `kind`. The service may reject it."""
        draw_structure = getattr(self, f"_draw_{kind.replace('-', '_')}")
        return self._draw_scalars(JOB_TYPES[kind].request_schema) | draw_structure()

    def _draw_recommendation(self):
        request = {"series": self._draw_series(), "portfolio": self._draw_scalars(Portfolio)}
        if self._draw_flag():
            request["strategies"] = [self._draw_strategy() for _ in range(self._draw_count(1, 20))]
        return request

    def _draw_calibration(self):
        return {"series": self._draw_series(), **self._draw_estimator()}

    def _draw_simulation(self):
        sizes = {"paths": self._draw_count(1000, 5_000_000), "steps": self._draw_count(1, 20_000)}
        return self._draw_model() | sizes | {"keep_paths": self._draw_count(1, 20_000)}

    def _draw_backtest(self):
        strategy = self._draw_strategy()
        sweep = [self._draw_strategy(strategy["name"]) for _ in range(self._draw_count(1, 2000))]
        request = {
            "series": self._draw_series_list(max_count=40 if self._draw_flag() else 1),
            "strategies": [entry for entry in sweep if _is_valid_strategy(entry)],
            "portfolio": self._draw_scalars(Portfolio),
        }
        return request | ({"walk_forward": {}} if self._draw_flag(0.2) else {})

    def _draw_attribution(self):
        return {"series": self._draw_series(), "benchmarks": self._draw_series_list(max_count=20)}

    def _draw_aspi_map(self):
        x_values = np.linspace(-0.3, 0.5, self._draw_count(1, 60)).tolist()
        y_values = list(range(self._draw_count(1, 60)))
        return self._draw_model() | {
            "x": {"parameter": self._choose(["cost_bps", "short_fee_bps"]), "values": y_values},
            "y": {"parameter": "cash_rate", "values": x_values},
            "strategy": self._draw_strategy(),
        }

    def _draw_comparison(self):
        models = self._rng.choice(list(MODELS), self._draw_count(1, len(MODELS)), replace=False)
        return {"series": self._draw_series(), "models": models.tolist()}

    def _draw_forecast(self):
        source = {"series": self._draw_series()} if self._draw_flag() else self._draw_model()
        horizons = [self._draw_count(1, 2000) for _ in range(self._draw_count(1, 20))]
        return source | {"horizon": horizons, "paths": self._draw_count(2000, 2_000_000)}

    def _draw_risk_report(self):
        series_list = self._draw_series_list(max_count=len(self._symbols))
        weights = self._rng.normal(1, 1, len(series_list)) / len(series_list)
        holdings = [
            {"series": series, "weight": float(weight)}
            for series, weight in zip(series_list, weights, strict=True)
        ]
        return {"holdings": holdings, "horizon": self._draw_count(1, 252)}

    def _draw_study(self):
        name = self._choose(list(MODELS))
        methods = [method for method in MODELS[name].methods if method != "fixed"]
        return self._draw_model(name) | {
            "methods": [self._choose(methods)],
            "paths": self._draw_count(1, 5000),
            "steps": self._draw_count(100, 10_000),
        }

    def _draw_backfill(self):
        return {"series": self._draw_series(), **self._draw_estimator()}

    def _draw_batch(self):
        tickers = [series["ticker"] for series in self._draw_series_list(max_count=20)]
        return {"kind": self._choose(["forecast", "backtest"]), "tickers": tickers, "request": {}}

    def _draw_estimator(self):
        name = self._choose(list(MODELS))
        methods = MODELS[name].methods
        method = self._choose([key for key in methods if not methods[key].takes_parameters])
        options = self._draw_scalars(methods[method].options_schema)
        return {"model": name, "method": method, "options": options}

    def _draw_model(self, name=None):
        if name is None and self._draw_flag():
            return {"calibration": self._choose(self._calibration_ids)}
        name = name or self._choose(list(MODELS))
        return {"model": name, "parameters": dict(MODELS[name].example_parameters)}

    def _draw_strategy(self, name=None):
        name = name or self._choose(list(STRATEGIES))
        return {"name": name, **self._draw_scalars(STRATEGIES[name], max_count=500)}

    def _draw_series(self):
        start_year = self._choose([1900, 1900, 2005, 2015, 2022])
        return {"ticker": self._choose(self._symbols), "start": f"{start_year}-01-01"}

    def _draw_series_list(self, max_count):
        symbols = self._rng.choice(self._symbols, self._draw_count(1, max_count), replace=False)
        return [{"ticker": str(symbol)} for symbol in symbols]

    def _draw_scalars(self, schema, max_count=math.inf):
        """Draw some of the scalar fields of the pydantic class `schema`."""
        values = {}
        for name, field in schema.model_json_schema().get("properties", {}).items():
            if name not in _SKIPPED_FIELDS and self._draw_flag(_OPTIONAL_FIELD_PROBABILITY):
                variant = field | field.get("anyOf", [{}])[0]
                if (value := self._draw_scalar(variant, max_count)) is not None:
                    values[name] = value
        return values

    def _draw_scalar(self, field, max_count):
        match field:
            case {"enum": choices}:
                return self._choose(choices)
            case {"type": "boolean"}:
                return self._draw_flag()
            case {"type": "integer"}:
                maximum = min(field.get("maximum", _MAX_UNBOUNDED_COUNT), max_count)
                return self._draw_count(field.get("minimum", 0), maximum)
            case {"type": "number", "default": int() | float() as default}:
                value = default * _NUMBER_SPREAD ** self._rng.uniform(-1, 1)
                bounds = field.get("minimum", -math.inf), field.get("maximum", math.inf)
                return float(np.clip(0 if self._draw_flag(0.2) else value, *bounds))
        return None

    def _draw_count(self, minimum, maximum):
        """Draw an integer from `minimum` to `maximum`, uniformly in its logarithm."""
        return int(math.exp(self._rng.uniform(math.log(minimum + 1), math.log(maximum + 2)))) - 1

    def _draw_flag(self, probability=0.5):
        return bool(self._rng.random() < probability)

    def _choose(self, choices):
        return choices[self._rng.integers(len(choices))]


def _is_valid_strategy(settings):
    try:
        STRATEGIES[settings["name"]].model_validate(settings)
    except ValueError:
        return False
    return True
