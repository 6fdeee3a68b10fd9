"""The definitions of the terms that reports use, and the titles of warning codes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class TermDefinition:
    """A technical term and its meaning, in one or two sentences."""

    term: str
    definition: str


# Each row is a term, a case-insensitive pattern of its spellings, and its definition.
_TERMS = (
    (
        "Alpha",
        r"alphas?(?![_\]])",
        "The yearly return beyond what exposure to the benchmark explains.",
    ),
    (
        "Beta",
        r"betas?(?![_\]])",
        "Exposure to the benchmark: 1 moves with it, and 0.5 moves half as much.",
    ),
    (
        "p-value",
        r"p-values?",
        "How often chance alone gives a result this strong. 0.05 or less counts as evidence.",
    ),
    (
        "q-value",
        r"q-values?|false discovery rate",
        "The p-value adjusted for the number of tickers judged: the expected fraction of false "
        "findings among those at least this strong.",
    ),
    (
        "Timing t",
        r"timing t",
        "The gain from varying the exposure, in standard errors. It ignores risk.",
    ),
    ("t", r"^t$", "An estimate in units of its standard error."),
    ("SD", r"SD", "The standard deviation of an estimate: its uncertainty."),
    (
        "ASPI",
        r"ASPI",
        "The active strategy performance indicator: the fraction of simulated price paths on "
        "which the strategy ends with more money than the benchmark.",
    ),
    (
        "Idle cash",
        r"idle.cash",
        "The benchmark that keeps the starting mix of asset and cash, and never trades.",
    ),
    (
        "Fully invested",
        r"fully.invested",
        "The benchmark that puts everything in the asset at the start, and holds it.",
    ),
    (
        "Same exposure",
        r"same.exposure",
        "The benchmark that holds a constant mix of asset and cash, at the strategy's mean weight.",
    ),
    (
        "Same risk",
        r"same.risk",
        "The benchmark that holds a constant mix of asset and cash, at the strategy's volatility.",
    ),
    ("Exposure", r"^exposure$", "The mean fraction of wealth that is invested."),
    ("Volatility", r"volatility(?!_)", "The standard deviation of returns, scaled to a year."),
    ("Sharpe ratio", r"sharpe", "The yearly return over cash, divided by volatility."),
    ("Sortino ratio", r"sortino", "As the Sharpe ratio, but only losses count as risk."),
    ("Calmar ratio", r"calmar", "The yearly growth divided by the deepest drawdown."),
    ("Drawdown", r"drawdowns?", "The deepest fall from a previous peak."),
    (
        "Value at risk",
        r"value.at.risk|VaR",
        "A loss that is rarely exceeded: at the 99% level, in one period out of 100.",
    ),
    (
        "Expected shortfall",
        r"expected shortfall|ES",
        "The mean loss in the periods that exceed the value at risk.",
    ),
    ("Breach", r"breach(es)?", "A period whose loss exceeded the value at risk."),
    (
        "Kupiec's test",
        r"kupiec",
        "A small p-value means that there were too many or too few breaches.",
    ),
    (
        "Christoffersen's test",
        r"christoffersen",
        "A small p-value means that the breaches came in clusters.",
    ),
    (
        "ES test",
        r"ES test",
        "Acerbi and Székely's. A small p-value means that the expected shortfall was too low.",
    ),
    (
        "Basel zone",
        r"basel",
        "The regulators' grade of the breaches in the last 250 periods: green, yellow or red.",
    ),
    (
        "Quantile loss",
        r"quantile loss",
        "A penalty for both breaches and needless caution. Lower is better.",
    ),
    (
        "Diebold-Mariano test",
        r"diebold-mariano",
        "A small p-value means that chance does not explain this model's gap to the best.",
    ),
    (
        "Model confidence set",
        r"confidence set",
        "The models that may be the best, allowing for the number that were compared.",
    ),
    ("Bar", r"bars?", "One period of the prices: a trading day, for daily closes."),
    ("bp", r"bp", "A basis point, 0.01%."),
    ("Moving drift", r"moving drift", "An expected return that changes over time."),
    (
        "Log-likelihood",
        r"log-likelihood",
        "How probable the model makes the observed returns. Higher is better.",
    ),
    (
        "AIC and BIC",
        r"AIC|BIC",
        "The log-likelihood with a penalty for each parameter. Lower is better.",
    ),
    ("Held out", r"held.out", "Returns that the fit did not see, which test its predictions."),
    (
        "Tracking error",
        r"tracking error",
        "The volatility of the difference between the fund and its benchmark.",
    ),
    (
        "Information ratio",
        r"information ratio",
        "The yearly return over the benchmark, divided by the tracking error.",
    ),
    ("Appraisal ratio", r"appraisal ratio", "Alpha divided by the residual volatility."),
    (
        "Years to know",
        r"years to know",
        "The length of history that an alpha of this size needs to be told from luck.",
    ),
    (
        "Walk-forward",
        r"walk-forward",
        "A test that chooses a strategy from past returns only, and scores it on the later ones.",
    ),
    (
        "Quantile",
        r"quantiles?(?! loss)",
        "The value that this fraction of the outcomes falls below.",
    ),
    ("RMSE", r"RMSE", "The root mean square error of the estimates."),
    ("Coverage", r"coverage", "How often the 95% interval contained the true value."),
)
_PATTERNS = {
    TermDefinition(term, definition): re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE)
    for term, pattern, definition in _TERMS
}

# The codes that do not make a clear title when their underscores become spaces.
_WARNING_TITLES = {
    "bound_hit": "An estimate is at its limit",
    "cash_extended": "The cash index is shorter than the prices",
    "column_inferred": "The price column was inferred",
    "date_gaps": "Gaps in the dates",
    "date_order_inferred": "The order of day and month was inferred",
    "decimal_inferred": "The decimal mark was inferred",
    "doubtful_calibration": "The fit may be unreliable",
    "free_financing": "Borrowing costs nothing here",
    "integrated_variance": "Volatility has no long-run level",
    "invalid_range_removed": "Inconsistent highs and lows removed",
    "jumps_barely_identified": "Little evidence of jumps",
    "late_assets": "Some assets start late",
    "lattice_error": "The likelihood is approximate",
    "low_ess": "The intervals are imprecise",
    "mark_deleted": "A marked fit was deleted",
    "mark_outside_axes": "A marked fit is off the map",
    "mark_unit_differs": "A marked fit has other units",
    "mostly_priors": "The estimates mostly repeat the priors",
    "not_converged": "The fit did not converge",
    "overlap_differs": "The new rows differ from the stored ones",
    "padding_removed": "Repeated closes removed",
    "ranges_dropped": "Opens, highs and lows dropped",
    "return_unit": "Check the unit of the returns",
    "short_series": "The history is short",
    "stopped_assets": "Some assets stop early",
    "symbol_derived": "The symbol was derived from a header",
    "unconfirmed_move": "An unusually large move",
    "utc_dates": "Dates are in UTC",
    "value_at_risk_rejected": "Value at risk failed its backtest",
    "variance_level": "The variance disagrees with the returns",
}


def find_terms(texts: Iterable[str]) -> list[TermDefinition]:
    """Return the glossary's terms that occur in `texts`, each once, in order of `texts`."""
    matches = (
        term for text in texts for term, pattern in _PATTERNS.items() if pattern.search(text)
    )
    return list(dict.fromkeys(matches))


def format_warning_title(code: str) -> str:
    """Return the heading of a warning with `code`."""
    return _WARNING_TITLES.get(code) or code.replace("_", " ").capitalize()
