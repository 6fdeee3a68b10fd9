"""A ticker's fits, grouped so that each group is comparable over time."""

from volvane.app.db import fits
from volvane.app.db.database import Database
from volvane.app.db.fits import FitRow
from volvane.app.jobs.specifications import format_specification

_MAX_FITS = 5000


def load_fit_histories(
    database: Database, symbol: str, model: str | None = None
) -> dict[str, list[FitRow]]:
    """Return the fits of `symbol` by specification, the longest history first.

    Each history is in order of date. Of two that are equally long, the later one is first.
    """
    histories: dict[str, list[FitRow]] = {}
    names_by_specification: dict[str, set[str]] = {}
    for fit in reversed(fits.list_fit_history(database, symbol, model, None, _MAX_FITS)):
        name = format_specification(fit["model"], fit["method"], fit["options"])
        # The options of a fit that outlived its job before they were stored are unknown.
        parameter_names = set(fit["parameters"])
        if names_by_specification.setdefault(name, parameter_names) != parameter_names:
            name = f"{name} with {', '.join(fit['parameters'])}"
        histories.setdefault(name, []).append(fit)
    longest_first = sorted(histories.items(), key=lambda item: -len(item[1]))
    return {name: history[::-1] for name, history in longest_first}
