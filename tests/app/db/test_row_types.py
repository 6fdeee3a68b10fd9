"""Most rows are sent without validation, so they must have the fields of the API's schemas."""

import pytest
from sqlalchemy import literal, select

from volvane.app.db.database import Database, build_sqlite_url
from volvane.app.db.events import EventRow
from volvane.app.db.fits import FitRow, WatchlistRow
from volvane.app.db.schedule_runs import RunItemRow, RunRow
from volvane.app.db.schema import jobs
from volvane.app.db.ticker_rows import TickerRow
from volvane.app.prices.fit_schemas import StoredFit, Watched
from volvane.app.prices.schemas import Ticker
from volvane.app.schedules.event_schemas import ListedEvent
from volvane.app.schedules.schemas import RunItem, RunSummary

UNSTORED_FIELDS = {"links", "reading"}  # the routes add these


@pytest.mark.parametrize(
    ("row_type", "response_schema"),
    [
        (EventRow, ListedEvent),
        (FitRow, StoredFit),
        (RunItemRow, RunItem),
        (RunRow, RunSummary),
        (TickerRow, Ticker),
        (WatchlistRow, Watched),
    ],
)
def test_row_type_has_the_fields_of_its_response_schema(row_type, response_schema):
    assert set(row_type.__annotations__) == set(response_schema.model_fields) - UNSTORED_FIELDS


def test_row_keys_are_plain_strings(tmp_path):
    database = Database(build_sqlite_url(tmp_path / "test.db"))
    [row] = database.fetch_rows(select(literal(1).label(jobs.c.number.name)))
    database.engine.dispose()
    assert [type(key) for key in row] == [str]
