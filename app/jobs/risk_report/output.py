"""Converting the joint model to the records and tables of a risk report."""

import math

import numpy as np
import polars as pl

from volvane.app.jobs.risk_report.inputs import RiskReportInputs
from volvane.app.jobs.risk_report.results import AssetModel, Diversification, HoldingSummary
from volvane.core.analysis.moving_mean import MOVING_MEAN_NAME
from volvane.core.analysis.portfolio_risk.history import PortfolioHistory
from volvane.core.analysis.portfolio_risk.joint_model import JointModel
from volvane.core.analysis.portfolio_risk.margins import Margin
from volvane.core.analysis.portfolio_risk.measures import PortfolioHorizon
from volvane.core.estimates import Estimate


def summarize_holdings(inputs: RiskReportInputs, model: JointModel) -> list[HoldingSummary]:
    """Return each holding's weight, and its own volatility under `model`."""
    positions = inputs.panel.positions
    variances = positions.combine_covariance(model.next_covariance).diagonal()
    volatilities = np.sqrt(variances.clip(0) * inputs.panel.returns.periods_per_year)
    return [
        HoldingSummary(
            label=holding.label,
            weight=holding.weight,
            volatility=volatility,
            assets=[
                (int(asset), int(sign)) for asset, sign in zip(assets, signs, strict=True) if sign
            ],
        )
        for holding, volatility, assets, signs in zip(
            inputs.holdings, volatilities, positions.assets, positions.signs, strict=True
        )
    ]


def summarize_assets(inputs: RiskReportInputs, margins: list[Margin]) -> list[AssetModel]:
    """Return each of `margins` in the form that a simulation takes."""
    panel = inputs.panel
    assets = []
    for column, (margin, source) in enumerate(zip(margins, panel.series, strict=True)):
        _, series = panel.returns.select_asset(column)
        unit = {"return_unit": margin.scale} if margin.values and not margin.moving_mean else {}
        assets.append(
            AssetModel(
                label=panel.labels[column],
                model=MOVING_MEAN_NAME if margin.moving_mean else inputs.request.model,
                parameters={**margin.values, **unit},
                volatility=margin.volatilities[-1] * math.sqrt(series.periods_per_year),
                realised_drift=series.estimate_realized_drift(),
                observations=len(series.log_returns),
                last_close=None if source.observed_closes is None else source.observed_closes[-1],
            )
        )
    return assets


def measure_diversification(
    holdings: list[HoldingSummary],
    horizon: PortfolioHorizon,
    history: PortfolioHistory,
    periods_per_year: float,
) -> Diversification:
    """Compare the next bar's volatility with the holdings', and count `horizon`'s sources."""
    undiversified_volatility = sum(abs(row.weight) * row.volatility for row in holdings)
    sizes = np.abs([row.expected_shortfall for row in horizon.risk[-1].contributions])
    ratio = None
    if volatility := history.volatilities[-1] * math.sqrt(periods_per_year):
        point_ratio = undiversified_volatility / volatility
        # The error that the sampling error of one correlation gives two equal holdings.
        unit_error = max(point_ratio - 1 / point_ratio, 0)
        ratio = Estimate.from_normal(
            point_ratio, unit_error / math.sqrt(history.model.effective_sample_size)
        )
    return Diversification(
        undiversified_volatility=undiversified_volatility,
        ratio=ratio,
        effective_holdings=sizes.sum() ** 2 / (sizes @ sizes) if sizes.any() else None,
    )


def build_contribution_table(horizons: list[PortfolioHorizon]) -> pl.DataFrame:
    """Return a row for each horizon, level and holding."""
    return pl.DataFrame(
        {"horizon": horizon.horizon, "level": risk.level} | dict(contribution)
        for horizon in horizons
        for risk in horizon.risk
        for contribution in risk.contributions
    )


def build_correlation_table(labels: list[str], model: JointModel) -> pl.DataFrame:
    """Return the column `label`, then the next bar's correlations with each asset."""
    column_names = [f"{label} (asset)" if label == "label" else label for label in labels]
    matrix = pl.DataFrame(model.next_correlations.astype(np.float32), column_names, orient="row")
    return matrix.insert_column(0, pl.Series("label", labels))
