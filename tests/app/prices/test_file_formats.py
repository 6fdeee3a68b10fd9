"""Encodings, JSON tables, Parquet, returns, and the symbols of an import."""

import io
import json
import sys
from datetime import date, datetime
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.app.prices.helpers import get_closes, get_warning_codes, parse_body
from tests.app.prices.test_parsing import CLOSES, DATES, build_csv
from tests.support.reference_data import SHARED_DIRECTORY
from volvane.app.prices.parsing import binary_files, parse_import
from volvane.app.prices.schemas import UploadOptions
from volvane.core.errors import InputError

EXPECTED_PRICES = {"date": DATES, "close": CLOSES}
RECORDS = [{"date": str(day), "close": close} for day, close in zip(DATES, CLOSES, strict=True)]
FACTORS_CSV = """This file was created from the 202412 database.

,Mkt-RF,SMB,RF
202310,  -10.00,   -2.00,    0.50
202311,   20.00,    1.00,    0.50
202312,   -5.00,   -1.00,    0.00
202401,   10.00,    3.00,    0.50

 Annual Factors: January-December
,Mkt-RF,SMB,RF
  2023,   21.69,   -3.24,    4.95

Copyright 2024
"""


def get_prices(body, **options):
    return parse_body(body, **options).prices.to_dict(as_series=False)


def build_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("encoding", "header", "row_template"),
    [
        ("utf-8-sig", "Date;Close", "{d};{c} €"),
        ("utf-8", "Date;Kurs €", "{d};{c} €"),
        ("utf-16", "Date\tClôture", "{d}\t{c}"),
        ("utf-8", "", "{d:%d.%m.%Y}|£{c}|€"),
        ("cp1252", "Date;Ouverture;Clôture", "{d};1 €;{c}\xa0€"),
        ("cp1251", "Дата;Цена", "{d};{c}"),
        ("cp1254", "Tarih;Şimdi", "{d};{c}"),
        ("gbk", "日期,开盘价,收盘价", "{d},5,{c}"),
        ("cp932", "日付,基準価額", "{d},{c}"),
        ("cp949", "날짜,종가", "{d},{c}"),
    ],
)
def test_text_in_any_encoding_gives_the_same_prices(encoding, header, row_template):
    assert get_prices(build_csv(header, row_template).encode(encoding)) == EXPECTED_PRICES


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2).encode("utf-16"),
        "\n".join(map(json.dumps, RECORDS)),
        json.dumps({"symbol": "A", "history": RECORDS}),
        json.dumps({"Date": list(map(str, DATES)), "Close": CLOSES}),
        json.dumps([list(record.values()) for record in RECORDS]),
    ],
)
def test_json_tables_give_the_same_prices(body):
    history = parse_body(body)
    assert history.prices.to_dict(as_series=False) == EXPECTED_PRICES
    assert history.reading.format == "json"
    assert history.warnings == []


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("date_format", ["iso", "epoch"])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "values"])
def test_every_pandas_orient_gives_the_same_prices(orient, date_format):
    series = pd.Series(CLOSES, index=pd.DatetimeIndex(DATES, name="Date"), name="Close")
    pandas_objects = [series.reset_index()]
    if orient not in ("records", "values"):  # these omit the index
        pandas_objects.append(series.to_frame())
    if orient in ("index", "split"):
        pandas_objects.append(series)
    for pandas_object in pandas_objects:
        body = pandas_object.to_json(orient=orient, date_format=date_format)
        assert get_prices(body) == EXPECTED_PRICES
    assert get_prices(series.to_json(orient="table")) == EXPECTED_PRICES


def test_unix_milliseconds_around_1970_are_parsed():
    days = [date(1962, 1, 2), date(1970, 1, 1), date(1970, 1, 2), date(1970, 3, 2), DATES[0]]
    body = json.dumps({"Close": {(day - days[1]).days * 86_400_000: 5 for day in days}})
    assert get_prices(body, periods_per_year=1)["date"] == days


def test_json_number_with_three_decimals_is_not_ambiguous():
    history = parse_body(
        '[{"date":"2024-01-02","close":1.234},{"date":"2024-01-03","close":1.235}]'
    )
    assert get_closes(history) == [1.234, 1.235]
    assert history.warnings == []


def test_parquet_keeps_local_dates_and_full_precision():
    closes = [66.0199966430664, 1.234e-9, 66.125]
    tokyo = ZoneInfo("Asia/Tokyo")
    frame = pl.DataFrame(
        {
            "XYZ": closes,
            "tags": [[1], [2], [3]],
            "time": [datetime(day.year, day.month, day.day, tzinfo=tokyo) for day in DATES],
            "__index_level_0__": [5, 6, 9],
        }
    )
    history = parse_body(build_parquet(frame))
    assert history.prices.to_dict(as_series=False) == {"date": DATES, "close": closes}
    assert history.reading.format == "parquet"


@pytest.mark.parametrize(
    ("build_body", "expected_message"),
    [
        (lambda: "[]", "not a table"),
        (lambda: '[{"date": ', "Not valid JSON"),
        (lambda: "[" * 10**5, "Not valid JSON"),
        (lambda: '{"date": ["2024-01-02"], "close": [1, 2]}', "differ in length: 1 and 2"),
        (lambda: json.dumps([*RECORDS, {"date": "2024-01-17", "close": "x"}]), "Line 4: 'x'"),
        (lambda: json.dumps([{f"a{index}": 1} for index in range(4000)]), "8,388,608 cells"),
        (lambda: b"PAR1 and no more", "Parquet file cannot be read"),
        (lambda: build_parquet(pl.select(close=pl.repeat(1, 10**6 + 1))), "1,000,000 rows"),
        (
            lambda: build_parquet(pl.select(a=pl.repeat("x" * 10**4, 10**5, dtype=pl.Categorical))),
            "max_unpacked_bytes",
        ),
    ],
)
def test_invalid_or_oversized_file_is_rejected_with_its_cause(build_body, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_body(build_body())


def test_binary_files_are_read_without_the_resource_module_as_on_windows(monkeypatch):
    code = (
        "import runpy, sys, fastexcel, polars; polars.DataFrame(); sys.argv.pop(0);"
        "sys.platform = 'win32'; sys.modules['resource'] = None;"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    script_path = binary_files._COMMAND[-1]
    monkeypatch.setattr(binary_files, "_COMMAND", [sys.executable, "-c", code, script_path])
    assert get_prices(build_parquet(pl.DataFrame(EXPECTED_PRICES))) == EXPECTED_PRICES


def test_compact_months_are_their_first_days():
    history = parse_body("month,close\n202311,5\n202312,6\n202401,7")
    assert history.prices["date"].to_list() == [
        date(2023, 11, 1),
        date(2023, 12, 1),
        date(2024, 1, 1),
    ]
    assert history.periods_per_year == 12
    assert history.reading.date_format == "%Y%m"


@pytest.mark.parametrize(
    ("header", "cells", "values"),
    [
        ("date,FUND", ["0.1", "-0.5", "0.2"], "returns"),
        ("date,FUND", ["10", "-50", "20"], "percent_returns"),
        ("date,FUND", ["10%", "-50%", "20%"], "returns"),
        ("date,FUND", ["10%", "-50 %", "20%"], "percent_returns"),
        ("date,close,return", ["7,0.1", "8,-0.5", "9,0.2"], "returns"),
    ],
)
def test_returns_are_compounded_once_in_date_order(header, cells, values):
    rows = [f"{day},{cell}" for day, cell in zip(DATES, cells, strict=True)]
    history = parse_body("\n".join([header, *rows[::-1], rows[1]]), values=values)
    assert get_closes(history) == pytest.approx([110, 55, 66], rel=1e-14)
    assert history.reading.values == values


def test_row_before_the_first_return_starts_the_index():
    text = "date,return\n2024-01-12,\n2024-01-15,0.1\n2024-01-16,-0.1"
    assert get_closes(parse_body(text, values="returns")) == pytest.approx([100, 110, 99])


def test_monthly_factors_are_compounded_without_their_annual_table():
    histories, _ = parse_import(FACTORS_CSV.encode(), UploadOptions(values="percent_returns"))
    assert list(histories) == ["Mkt-RF", "SMB", "RF"]
    assert get_closes(histories["Mkt-RF"]) == pytest.approx([90, 108, 102.6, 112.86])
    assert get_warning_codes(histories["Mkt-RF"]) == ["undated_rows"]


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        (FACTORS_CSV, {}, "`values`"),
        (build_csv("date,return", "{d},0.01"), {}, "`values`"),
        (build_csv("date,FUND", "{d},1%"), {}, "`values`"),
        (FACTORS_CSV, {"values": "returns", "column": "SMB"}, "Line 4.*-200%.*`percent_returns`"),
        (build_csv("date,close", "{d},{c}"), {"values": "percent_returns"}, "look like prices"),
        ("date,A\n202401,-99.99\n202402,1", {"values": "percent_returns"}, "Line 2.*missing"),
    ],
)
def test_undeclared_or_misdeclared_returns_are_rejected(text, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_body(text, **options)


def test_import_derives_symbols_from_names_with_spaces():
    text = build_csv("Dates,AAPL US Equity,S&P 500", "{d},{c},7")
    histories, warnings = parse_import(text.encode(), UploadOptions())
    names = {symbol: history.reading.ticker for symbol, history in histories.items()}
    assert names == {"AAPL_US_Equity": "AAPL US Equity", "S&P_500": "S&P 500"}
    assert warnings[1].message == "Stored 'S&P 500' under the symbol S&P_500."
    assert get_closes(parse_body(text, "S&P_500")) == [7] * 3


def test_only_closes_missing_within_a_tickers_life_give_a_warning():
    text = "date,LATE,ENDED,GAP\n2024-01-17,3,,7\n2024-01-16,2,5,\n2024-01-15,,4,6"
    histories, _ = parse_import(text.encode(), UploadOptions())
    codes = {symbol: get_warning_codes(history) for symbol, history in histories.items()}
    assert codes == {"LATE": [], "ENDED": [], "GAP": ["missing_closes"]}


def test_funds_with_different_launch_dates_have_no_missing_closes(shared):
    body = (SHARED_DIRECTORY / "data" / "reference" / "etfs.csv").read_bytes()
    histories, warnings = parse_import(body, UploadOptions())
    assert len(histories) == 36
    assert warnings == []
    assert not any("missing_closes" in get_warning_codes(history) for history in histories.values())


JSON_TEXTS = st.sampled_from(
    ["", "date", "close", "columns", "data", "index", "2024-01-02", "2024-01-03", "-86400000000"]
)


@given(
    st.recursive(
        JSON_TEXTS | st.none() | st.floats() | st.integers(),
        lambda values: (
            st.lists(values, max_size=3) | st.dictionaries(JSON_TEXTS, values, max_size=3)
        ),
        max_leaves=10,
    )
)
@settings(max_examples=200)
def test_any_json_is_parsed_or_rejected_with_a_message(document):
    try:
        message = parse_body(json.dumps(document)).reading.summary
    except InputError as error:
        message = str(error)
    assert message.endswith(".")
