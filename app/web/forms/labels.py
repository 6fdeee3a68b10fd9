"""The page's words for request fields."""

import re

# The fields whose name does not make a clear label when its underscores become spaces.
_LABELS = {
    "borrow_spread_bps": "Borrowing spread, in bp",
    "calibration": "Earlier fit",
    "clean": "Correct errors in the prices",
    "cost_bps": "Trading cost, in bp",
    "cron": "When, as a cron expression",
    "fill_lag": "Fill lag, in bars",
    "gjr": "GJR asymmetry",
    "holdout": "Held-out fraction",
    "horizon": "Horizon, in bars",
    "keep_curves": "Curves to keep",
    "keep_paths": "Paths to keep",
    "kind": "Job type",
    "levels": "Confidence levels",
    "marks": "Fits to mark",
    "periods_per_year": "Bars a year",
    "previous": "Previous job",
    "refit_bars": "Bars between refits",
    "request": "Job settings",
    "short_fee_bps": "Short fee, in bp",
    "steps": "Bars to simulate",
    "timezone": "Time zone",
    "window_years": "Window, in years",
    "x": "X axis",
    "y": "Y axis",
}
_ROUTE_REFERENCE = re.compile(r"[:,;]? see GET /v1/[\w/-]+")
_SENTENCE_END = re.compile(r"(?<=\.)\s+")


def format_label(name: str) -> str:
    """Return the label of the field `name`. A single letter is a symbol, and keeps its case."""
    return _LABELS.get(name) or (name if len(name) == 1 else name.replace("_", " ").capitalize())


def format_item_label(list_label: str) -> str:
    """Return the singular of `list_label`, such as "Strategy" for "Strategies"."""
    return re.sub(r"ies$", "y", list_label).removesuffix("s")


def remove_api_advice(text: str) -> str:
    """Return `text` without the sentences that refer to the API's routes."""
    sentences = _SENTENCE_END.split(_ROUTE_REFERENCE.sub("", text))
    return " ".join(sentence for sentence in sentences if "/v1/" not in sentence)


def format_hint(description: str) -> str:
    """Convert the `description` of a field in the API to the hint below its control."""
    hint = remove_api_advice(description).replace("`", "")
    return re.sub(r"\bNull\b", "“none”", hint.replace(" Null is the default.", ""))
