"""Which series can give a ticker its standing verdict or forecast. Any other is a what-if."""

from volvane.app.db import tickers
from volvane.app.db.database import Database
from volvane.app.errors import NotFoundError
from volvane.app.schemas.series import SeriesRequest


def is_whole_history(database: Database, series: SeriesRequest) -> bool:
    """Return whether `series` is all of a ticker, cleaned with its own settings."""
    if series.ticker is None or series.start or series.end or series.variance or not series.clean:
        return False
    try:
        ticker = tickers.get_ticker(database, series.ticker)
    except NotFoundError:  # a stored request can name a deleted ticker
        return False
    splits = {str(split_date): ratio for split_date, ratio in (series.splits or {}).items()}
    has_own_splits = splits.items() <= ticker["splits"].items()
    return has_own_splits and series.periods_per_year in (None, ticker["periods_per_year"])
