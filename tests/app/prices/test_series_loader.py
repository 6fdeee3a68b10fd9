"""Loading a job's series: windows, answers about splits, ranges, calendars and inline returns."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from pydantic import ValidationError

from tests.app.prices.helpers import get_warning_codes
from tests.support.price_errors import load_asset_prices, simulate_random_walk
from volvane.app.db import schema, tickers
from volvane.app.jobs.backfill.inputs import estimate_backfill_cost, load_backfill_inputs
from volvane.app.jobs.backfill.schemas import BackfillRequest
from volvane.app.prices.history import clean_history
from volvane.app.prices.series_loader import build_price_change_tables, resolve_series
from volvane.app.prices.variance import add_variance
from volvane.app.schemas.series import SeriesRequest
from volvane.core.errors import InputError
from volvane.core.series import compute_calendar_years

CLOSES = simulate_random_walk(600)
DATES = np.busday_offset("2020-01-02", np.arange(600)).tolist()
SIX_DAY_DATES = np.busday_offset("2015-01-04", np.arange(1565), weekmask="1111101").tolist()


def multiply_closes(rows, factor):
    closes = CLOSES.copy()
    closes[rows] *= factor
    return closes.tolist()


def save_ticker(database, closes, dates=DATES, periods_per_year=None):
    return tickers.save_history(database, "AAA", clean_history(closes, dates, periods_per_year))


def keep_splits(database, splits):
    kept_splits = {day.isoformat(): ratio for day, ratio in splits.items()}
    with database.begin_write() as transaction:
        transaction.execute(schema.tickers.update().values(splits=kept_splits))


def load_ticker(database, **fields):
    return resolve_series(database, SeriesRequest(ticker="AAA", **fields))


def load_inline(**fields):
    return resolve_series(None, SeriesRequest(**fields))


def reload_stored_request(database, data):
    return resolve_series(
        database, SeriesRequest.model_validate_json(data.request.model_dump_json())
    )


def test_ticker_and_inline_closes_are_cleaned_alike_and_the_snapshot_is_unchanged(database):
    closes = multiply_closes(300, 1.7)
    ticker = save_ticker(database, closes)
    stored = load_ticker(database)
    inline = load_inline(closes=closes, dates=DATES)
    assert stored.closes.tolist() == inline.closes.tolist() == np.delete(CLOSES, 300).tolist()
    assert stored.warnings == inline.warnings
    assert [warning.model_dump() for warning in stored.warnings] == ticker["warnings"]
    assert tickers.load_history(database, "AAA")[1].prices["close"].to_list() == closes


def test_clean_false_keeps_the_closes_and_warns():
    closes = multiply_closes(300, 1.7)
    data = load_inline(closes=closes, dates=DATES, clean=False)
    assert data.closes.tolist() == closes
    assert data.tables == {}
    assert get_warning_codes(data) == ["prices_not_cleaned"]
    assert str(DATES[300]) in data.warnings[0].message


@pytest.mark.parametrize(
    ("bound", "expected_rows"), [("start", slice(301, None)), ("end", slice(300))]
)
def test_spike_at_the_edge_of_a_window_is_dropped(database, bound, expected_rows):
    save_ticker(database, multiply_closes(300, 1.7))
    data = load_ticker(database, **{bound: DATES[300]})
    assert data.closes.tolist() == CLOSES[expected_rows].tolist()
    assert get_warning_codes(data) == ["price_spike_removed"]


@pytest.mark.parametrize("factor", [2, 100], ids=["split", "unit"])
def test_move_outside_a_window_neither_blocks_nor_rescales_it(database, factor):
    closes = multiply_closes(slice(300), factor)
    save_ticker(database, closes)
    before = load_ticker(database, end=DATES[299])
    after = load_ticker(database, start=DATES[300])
    assert [*before.closes, *after.closes] == closes
    assert before.warnings == after.warnings == []


def test_window_that_ends_in_a_stale_stretch_is_trimmed(database):
    closes = CLOSES.copy()
    closes[300:330] = closes[300]
    save_ticker(database, closes.tolist())
    assert load_ticker(database, end=DATES[305]).dates[-1] == DATES[300]


def test_fits_skip_a_stale_stretch_and_backtests_keep_its_dates():
    closes = CLOSES.copy()
    closes[300:320] = closes[300]
    data = load_inline(closes=closes.tolist(), dates=DATES)
    assert len(data.closes) == 600
    assert np.flatnonzero(~data.series.is_traded).tolist() == list(range(300, 319))
    assert f"from {DATES[300]} to {DATES[319]}" in data.warnings[0].message
    assert load_inline(closes=closes.tolist(), clean=False).series.is_traded.all()


def test_fits_skip_the_move_across_a_gap_and_backtests_keep_it():
    kept_rows = np.r_[:200, 450:600]
    fields = {"closes": CLOSES[kept_rows].tolist(), "dates": [DATES[row] for row in kept_rows]}
    data = load_inline(**fields)
    fitted_series = data.series.select_traded_bars()
    expected_returns = np.diff(np.log(CLOSES))[np.r_[:199, 450:599]]
    assert fitted_series.log_returns.tolist() == expected_returns.tolist()
    assert fitted_series.periods_per_year == data.series.periods_per_year
    assert data.closes.tolist() == fields["closes"]
    assert data.series.collect_warnings() == []
    assert np.flatnonzero(~data.series.take_last_bars(200).is_traded).tolist() == [50]
    assert load_inline(**fields, clean=False).series.is_traded.all()


def test_padding_does_not_lower_the_volatility():
    closes = 100 * np.exp(np.append(0, np.tile([0.01, -0.01], 150)[:299].cumsum()))
    data = load_inline(closes=[closes[0]] * 700 + closes.tolist())
    assert data.series.volatility == pytest.approx(0.159, abs=5e-4)
    assert "positions 1 to 700" in data.warnings[0].message


def test_unadjusted_split_is_an_error_that_gives_the_answer():
    with pytest.raises(InputError, match=f'splits to {{"{DATES[300]}": 2}}') as error:
        load_inline(closes=multiply_closes(slice(300), 2), dates=DATES)
    assert error.value.field == "series.splits"


def test_split_without_dates_is_answered_by_its_position_among_the_sent_closes():
    closes = [None, *multiply_closes(slice(300), 2)]
    with pytest.raises(InputError, match="at position 302"):
        load_inline(closes=closes)
    data = load_inline(closes=closes, splits={"302": 2})
    assert data.closes.tolist() == CLOSES.tolist()
    assert reload_stored_request(None, data).closes.tolist() == CLOSES.tolist()


@pytest.mark.parametrize(("row", "ratio"), [(300, 0.5), (299, 2)], ids=["inverse", "wrong date"])
def test_answer_that_would_create_a_move_is_rejected(row, ratio):
    with pytest.raises(InputError, match="would turn a move"):
        load_inline(closes=multiply_closes(slice(300), 2), dates=DATES, splits={DATES[row]: ratio})


def test_stored_request_pins_the_kept_answers(database):
    save_ticker(database, multiply_closes(slice(300), 2))
    keep_splits(database, {DATES[300]: 2})
    data = load_ticker(database)
    assert data.request.splits == {DATES[300]: 2}
    keep_splits(database, {DATES[300]: 1, DATES[100]: 1})
    reloaded = reload_stored_request(database, data)
    assert reloaded.request == data.request
    assert reloaded.closes.tolist() == CLOSES.tolist()
    assert load_ticker(database).closes[0] == 2 * CLOSES[0]


def test_request_adds_to_the_kept_answers(database):
    closes = np.array(multiply_closes(slice(300), 2))
    closes[:100] *= 3
    save_ticker(database, closes.tolist())
    keep_splits(database, {DATES[300]: 2})
    assert load_ticker(database, splits={DATES[100]: 3}).closes == pytest.approx(CLOSES)


def test_kept_answer_is_ignored_once_the_closes_are_adjusted(database):
    save_ticker(database, CLOSES.tolist())
    keep_splits(database, {DATES[300]: 2})
    data = load_ticker(database)
    assert data.closes.tolist() == CLOSES.tolist()
    assert data.request.splits == {}


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"closes": [1, 2], "splits": {"2024-01-02": 2}}, "positions"),
        ({"ticker": "AAA", "splits": {"20240102": 2}}, "less than or equal"),
        ({"ticker": "AAA", "splits": {"5": 2}}, "dates like"),
        ({"ticker": "AAA", "splits": {"2024-01-02": 0}}, "greater than"),
        ({"log_returns": [0.1], "splits": {"1": 2}}, "not with log_returns"),
        ({"ticker": "AAA", "highs": [1]}, "highs goes with closes"),
        ({"ticker": "AAA", "name": "=1+1"}, "should match pattern"),
        ({"closes": [1, 2], "lows": [1]}, "1 lows but 2 closes"),
    ],
)
def test_invalid_fields_are_rejected(fields, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        SeriesRequest(**fields)


def test_inline_ranges_are_sorted_and_adjusted_like_the_closes():
    closes = np.array(multiply_closes(slice(300), 100))[::-1]
    data = load_inline(
        closes=closes.tolist(),
        dates=DATES[::-1],
        highs=(1.01 * closes).tolist(),
        lows=(0.98 * closes).tolist(),
    )
    assert data.ranges["high"].to_numpy() == pytest.approx(1.01 * CLOSES)
    assert data.ranges["low"].to_numpy() == pytest.approx(0.98 * CLOSES)
    assert data.ranges["open"].null_count() == 600
    assert load_inline(closes=CLOSES.tolist()).ranges is None


def test_inline_variances_lose_the_same_rows_as_the_closes():
    data = load_inline(closes=multiply_closes(300, 1.7), variance=list(np.arange(600.0)))
    variances = add_variance(None, data, "series").series.variance
    assert variances.tolist() == np.delete(np.arange(600), 300).tolist()


def test_change_table_of_several_assets_names_each():
    assets = {
        "A": load_inline(closes=CLOSES.tolist(), dates=DATES),
        "B": load_inline(closes=multiply_closes(300, 1.7), dates=DATES),
    }
    table = build_price_change_tables(assets)["price_changes"]
    assert table.select("asset", "date").rows() == [("B", DATES[300])]


def test_six_day_weeks_are_annualised_at_their_observed_rate():
    closes = np.exp(np.append(0, np.tile([0.01, -0.01], 782).cumsum())).tolist()
    data = load_inline(closes=closes, dates=SIX_DAY_DATES)
    assert compute_calendar_years(data.dates.to_numpy()) == pytest.approx(4.99, abs=0.005)
    assert data.series.volatility == pytest.approx(0.01 * np.sqrt(365.25 * 6 / 7), rel=1e-3)
    overridden = load_inline(closes=closes, dates=SIX_DAY_DATES, periods_per_year=252)
    assert overridden.series.periods_per_year == 252


@pytest.mark.parametrize(
    ("stored_rate", "expected_rate"), [(252.0, 313), (300.0, 300)], ids=["inferred", "stated"]
)
def test_snapshot_without_the_frequency_flag_gets_the_right_rate(
    database, stored_rate, expected_rate
):
    history = clean_history(simulate_random_walk(1565), SIX_DAY_DATES, stored_rate)
    tickers.save_history(database, "AAA", replace(history, is_frequency_stated=None))
    assert load_ticker(database).series.periods_per_year == pytest.approx(expected_rate, abs=0.5)


@pytest.mark.usefixtures("shared")
def test_window_with_saturdays_has_its_own_rate_in_jobs_and_backfills(database):
    prices = load_asset_prices("us_market_1926")["market"]
    save_ticker(database, prices["close"], prices["date"])
    # The window of a default backtest, which starts after a warm-up of 33 bars.
    data = load_ticker(database, start=prices["date"][33], end=date(1951, 12, 31))
    years = compute_calendar_years(data.dates.to_numpy())
    assert years == pytest.approx(25.4, abs=0.05)
    assert data.series.log_returns.sum() / years == pytest.approx(0.0732, abs=5e-5)
    assert len(data.series.log_returns) / data.series.periods_per_year == pytest.approx(years, 2e-3)

    request = BackfillRequest(series={"ticker": "AAA"}, model="garch", every="year", window_years=5)
    stored_request = estimate_backfill_cost(load_backfill_inputs(database, request)).request
    inputs = load_backfill_inputs(database, stored_request)
    rates = [
        inputs.build_estimation(date(year, 12, 31)).data.series.periods_per_year
        for year in (1940, 2000)
    ]
    assert rates == pytest.approx([301, 252], abs=1)


@pytest.mark.usefixtures("shared")
def test_percent_returns_of_a_bond_fund_require_their_unit():
    closes = load_asset_prices("etfs")["SHY"]["close"]
    log_returns = (100 * closes.log().diff().drop_nulls()).to_list()
    with pytest.raises(InputError, match=r"1\.50% as percent") as error:
        load_inline(log_returns=log_returns)
    assert error.value.field == "series.percent"
    assert load_inline(log_returns=log_returns, percent=True).series.return_unit == 0.01
    assert load_inline(log_returns=log_returns, percent=False).series.return_unit == 1


def test_one_crash_does_not_make_the_unit_ambiguous():
    log_returns = np.diff(np.log(multiply_closes(slice(300), 10)))
    assert load_inline(log_returns=log_returns.tolist()).series.return_unit == 1


@pytest.mark.parametrize("scale", [1e-4, 1, 200])
def test_closes_sent_as_log_returns_are_rejected(scale):
    with pytest.raises(InputError, match="look like prices") as error:
        load_inline(log_returns=(scale * CLOSES).tolist())
    assert error.value.field == "series.log_returns"


def test_positive_returns_of_cash_are_accepted():
    assert load_inline(log_returns=(2e-6 * CLOSES).tolist()).warnings == []


def test_a_series_has_the_range_of_each_bar_that_has_one(database):
    request = SeriesRequest(
        closes=[100, 104, 102, 103],
        opens=[100, 101, None, 102],
        highs=[100, 105, 106, None],
        lows=[100, 99, 101, None],
    )
    series = resolve_series(database, request).series
    gaps, ranges, moves = np.log([[1.01, 1], [105 / 99, 106 / 101], [104 / 101, 102 / 104]])
    expected = np.sqrt(gaps**2 + ranges**2 / 2 - (2 * np.log(2) - 1) * moves**2)
    assert series.range_volatilities == pytest.approx([*expected, np.nan], nan_ok=True)
    assert series.take_first_bars(2).range_volatilities == pytest.approx(expected)
