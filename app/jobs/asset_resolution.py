"""Resolving a request's assets: one shared model, a model for each, or those of a risk report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from volvane.app.db.database import Database
from volvane.app.jobs.base import validate_limit
from volvane.app.jobs.model_resolution import ResolvedModel, resolve_model
from volvane.app.jobs.outputs import make_unique_labels
from volvane.app.jobs.report_assets import load_report_assets
from volvane.app.schemas.assets import AssetModel, MultiAssetRequest
from volvane.app.schemas.model_selection import ModelSource, ProjectionRequest
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import FloatArray
from volvane.core.simulation.correlated_paths import CorrelatedGenerator, ProductGenerator
from volvane.core.simulation.correlation import build_correlation_matrix
from volvane.core.simulation.simulator import PathGenerator, TimeGrid

DEFAULT_INITIAL_PRICE = 100.0
_MAX_CORRELATION_ERROR = 0.05
_MAX_BARS_PER_PATH = 500_000
_MAX_SHOCKS_PER_PATH = 2_000_000  # 128 MB for one group of paths


@dataclass(frozen=True, kw_only=True)
class ResolvedAssets:
    """Assets that are ready to simulate together.

    Attributes:
        models: One for each asset, a single one that all share, or those that `terms` index.
        labels: The unique name of each asset.
        initial_prices: The price of each asset at step 0.
        correlation: (price_count, price_count) of the returns. None if the request gave none.
        terms: Those of a `ProductGenerator`, if the assets are not simply the prices of `models`.
        weights: (asset_count,) the weights of a risk report's portfolio, if there is one.
        warnings: Those of the calibrations or of the risk report.
        has_shared_model: Whether the request gave one model for all assets.
    """

    models: Sequence[ResolvedModel]
    labels: Sequence[str]
    initial_prices: Sequence[float]
    correlation: FloatArray | None = None
    terms: Sequence[Sequence[tuple[int, int]]] | None = None
    weights: FloatArray | None = None
    warnings: list[Notice] = field(default_factory=list)
    has_shared_model: bool = False

    @classmethod
    def from_model(cls, model: ResolvedModel, asset_count: int = 1) -> Self:
        """Return `asset_count` independent assets that share `model`."""
        return cls(
            models=[model],
            labels=[f"asset_{index}" for index in range(asset_count)],
            initial_prices=[_get_last_close(model)] * asset_count,
            warnings=model.warnings,
            has_shared_model=True,
        )

    @property
    def count(self) -> int:
        """The number of assets."""
        return len(self.labels)

    @property
    def price_count(self) -> int:
        """The number of prices that are simulated, exchange rates included."""
        return self.count if self.has_shared_model else len(self.models)

    @property
    def time_grid(self) -> TimeGrid:
        """The steps, which all models share, with the scheme of the first."""
        return self.models[0].time_grid

    @property
    def model_name(self) -> str | None:
        """The name of the assets' model, or None if they have different ones."""
        names = {model.name for model in self.models}
        return names.pop() if len(names) == 1 else None

    @property
    def ticker(self) -> str | None:
        """The ticker of a calibration that all assets share."""
        return self.models[0].ticker if self.has_shared_model else None

    @property
    def price_tables(self) -> dict[str, pl.DataFrame]:
        """The table of cleaned prices of a calibration that all assets share."""
        return self.models[0].price_tables if self.has_shared_model else {}

    def get_model(self, asset: int) -> ResolvedModel:
        """Return the model of the price of `asset`, as opposed to that of its exchange rate."""
        return self.models[self.terms[asset][0][0] if self.terms else asset % len(self.models)]

    def combine_generators(
        self, generators: Sequence[PathGenerator], correlation: float | None = None
    ) -> PathGenerator:
        """Correlate `generators`, one for each of `models`. Any `correlation` replaces the assets'.

        Raises:
            InputError: The shocks of one group of paths would need too much memory.
        """
        matrix = self.correlation
        if correlation is not None or matrix is None:
            matrix = build_correlation_matrix(correlation or 0, self.price_count)
        generators = [*generators] * (self.price_count // len(generators))
        generator = CorrelatedGenerator(generators, matrix, self.time_grid.step_count)
        validate_limit(
            generator.shock_count * self.time_grid.step_count * self.price_count,
            limit=_MAX_SHOCKS_PER_PATH,
            quantity=f"steps * assets * {generator.shock_count} shocks for each step",
            field="steps",
        )
        return ProductGenerator(generator, self.terms) if self.terms else generator

    def check_correlations(
        self, reached: FloatArray, target: FloatArray, noise: float = 0
    ) -> list[Notice]:
        """Warn if the correlations `reached` miss `target`, beyond their Monte Carlo `noise`."""
        errors = np.abs(reached - target)
        np.fill_diagonal(errors, 0)
        if errors.max() < _MAX_CORRELATION_ERROR + noise:
            return []
        row, column = divmod(int(errors.argmax()), self.count)
        message = (
            f"The correlation of {self.labels[row]} and {self.labels[column]} is "
            f"{reached[row, column]:.2f}, not {target[row, column]:.2f}. Their models' "
            "volatilities and jumps cannot move together so closely."
        )
        return [Notice(code="correlation_not_reached", message=message)]

    def resolve_defaults[Request: MultiAssetRequest](
        self, request: Request, **overrides: object
    ) -> Request:
        """Return `request` with the defaults that all assets share, and with `overrides`."""
        model = self.models[0]
        if self.has_shared_model:
            request = model.resolve_defaults(request)
        defaults = {"assets": self.count, "periods_per_year": model.periods_per_year}
        return request.model_copy(update=defaults | overrides)


def resolve_assets(
    database: Database, request: MultiAssetRequest, preferred_scheme: str | None = None
) -> ResolvedAssets:
    """Return the assets of `request`. `preferred_scheme` is the default of models that have it."""
    if request.risk_report:
        assets = _resolve_report_assets(database, request, request.risk_report)
    elif request.asset_models:
        assets = _resolve_asset_models(database, request, request.asset_models, preferred_scheme)
    else:
        model = resolve_model(database, request, request.steps, preferred_scheme)
        matrix_size = len(request.correlation) if isinstance(request.correlation, list) else 1
        assets = ResolvedAssets.from_model(model, request.assets or matrix_size)
    _validate_scheme(assets.models, request.scheme)
    validate_limit(
        request.steps * max(assets.count, assets.price_count),
        limit=_MAX_BARS_PER_PATH,
        quantity="steps * assets",
        field="steps",
    )
    if request.assets not in (None, assets.count):
        raise InputError(f"The request describes {assets.count} assets.", field="assets")
    if request.correlation is None:
        return assets
    if assets.count == 1 and not isinstance(request.correlation, list):
        raise InputError("A correlation needs two assets or more.", field="assets")
    matrix = build_correlation_matrix(request.correlation, assets.price_count)
    return replace(assets, correlation=matrix)


def _resolve_report_assets(
    database: Database, request: MultiAssetRequest, job_id: str
) -> ResolvedAssets:
    """Return the holdings of the risk report `job_id`, in the portfolio's currency."""
    report = load_report_assets(database, job_id, request)
    terms = [holding.assets for holding in report.holdings]
    plain_terms = [[(index, 1)] for index in range(len(report.models))]
    last_closes = dict(zip(map(tuple, plain_terms), report.last_closes, strict=True))
    return ResolvedAssets(
        models=report.models,
        labels=[holding.label for holding in report.holdings],
        initial_prices=[last_closes.get(tuple(row)) or DEFAULT_INITIAL_PRICE for row in terms],
        correlation=report.correlation,
        terms=None if terms == plain_terms else terms,
        weights=np.array([holding.weight for holding in report.holdings]),
        warnings=report.warnings,
    )


def _resolve_asset_models(
    database: Database,
    request: MultiAssetRequest,
    entries: Sequence[AssetModel],
    preferred_scheme: str | None,
) -> ResolvedAssets:
    """Resolve each of `entries`, at the frequency of `request` or of the first calibration."""

    def resolve_entry(index: int, periods_per_year: float | None) -> ResolvedModel:
        entry = entries[index]
        entry_request = ProjectionRequest(
            **{name: getattr(entry, name) for name in ModelSource.model_fields},
            periods_per_year=periods_per_year,
            drift=request.drift if entry.calibration else None,
            initial_volatility=request.initial_volatility,
        )
        try:
            scheme = request.scheme or preferred_scheme
            model = resolve_model(database, entry_request, request.steps, scheme)
            model.build_path_generator()  # so that an error names the asset
        except InputError as error:
            raise InputError(str(error), field=f"asset_models.{index}") from error
        return model

    first_index = next((index for index, entry in enumerate(entries) if entry.calibration), 0)
    periods_per_year = resolve_entry(first_index, request.periods_per_year).periods_per_year
    models = [resolve_entry(index, periods_per_year) for index in range(len(entries))]
    labels = make_unique_labels(
        [
            entry.label or model.ticker or f"asset_{index}"
            for index, (entry, model) in enumerate(zip(entries, models, strict=True))
        ]
    )
    return ResolvedAssets(
        models=models,
        labels=labels,
        initial_prices=[
            entry.initial_price or _get_last_close(model)
            for entry, model in zip(entries, models, strict=True)
        ],
        warnings=[
            Notice(code=warning.code, message=f"{label}: {warning.message}")
            for label, model in zip(labels, models, strict=True)
            for warning in model.warnings
        ],
    )


def _validate_scheme(models: Sequence[ResolvedModel], scheme: str | None) -> None:
    """Raise `InputError` if there is a `scheme`, and none of `models` has it."""
    if scheme and all(scheme not in model.simulator.schemes for model in models):
        raise InputError(f"No asset's model has the scheme {scheme[:40]}.", field="scheme")


def _get_last_close(model: ResolvedModel) -> float:
    last_close = model.calibration.result.last_close if model.calibration else None
    return last_close or DEFAULT_INITIAL_PRICE
