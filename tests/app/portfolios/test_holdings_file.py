"""Files of holdings as brokers export them and as people type them."""

import io
from contextlib import suppress

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from volvane.app.portfolios.file_schemas import HoldingsFileOptions
from volvane.app.portfolios.holdings_file import parse_holdings_file
from volvane.core.errors import InputError

LAST_CLOSES = {
    "SPY": 500.0,
    "IEF": 100.0,
    "BRK.B": 400.0,
    "7203": 3000.0,
    "SAP": 200.0,
    "EURUSD=X": 1.1,
    "USDJPY": 150.0,
}
BALANCED_WEIGHTS = {"SPY": 0.6, "IEF": 0.3, "Cash": 0.1}
POSITIONS_EXPORT = """\
"Positions for account Individual ...123 as of 09:41 PM ET, 01/05/2024"

"Symbol","Description","Qty (Quantity)","Price","Price Change %","Mkt Val (Market Value)",\
"% of Acct (% of Account)","Security Type"
"SPY","S&P 500 FUND","1,200","$498.00","-0.5%","$597,600.00","59.9%","ETFs"
"BRK/B","HOLDING COMPANY, CLASS B","-250","$401.00","0.1%","($100,250.00)","-10.05%","Equity"
"Cash & Cash Investments","--","--","--","--","$500,000.00","50.15%","Cash and Money Market"
"Account Total","--","--","--","--","$997,350.00","--","--"
"""
ACCOUNTS_EXPORT = """\
Account Number,Symbol,Description,Quantity,Last Price,Current Value,Percent Of Account,Type
X1,CORE**,HELD IN MONEY MARKET,,,$5000.00,9.09%,Cash,
X1,SPY,S&P 500 FUND,100,$500.00,$50000.00,90.91%,Cash,
X2,SPY,S&P 500 FUND,20.5,$500.00,$10250.00,100.00%,Margin,

"The data in this spreadsheet is provided for your use, and is not for distribution."
"Date downloaded 01/05/2024 9:41 PM ET"
"""


def parse_text(text, **options):
    body = text if isinstance(text, bytes) else text.encode()
    return parse_holdings_file(body, HoldingsFileOptions(**options), LAST_CLOSES)


def get_sizes(reading, field="weight"):
    return {holding.symbol or "Cash": getattr(holding, field) for holding in reading.holdings}


def get_warning_codes(reading):
    return [warning.code for warning in reading.warnings]


@pytest.mark.parametrize(
    "text",
    [
        "ticker,weight\nSPY,0.6\nIEF,0.3\nCash,0.1\n",
        "SPY 60%\nIEF  30%\ncash 10%",
        "ticker weight\nSPY: 60 %\n\nIEF=30%\r\nCash 10,0%\n",
        "spy\t60 %\nief\t30 %\nCASH\t10 %\n",
        "Depot, Stand 05.01.2024\nIn Prozent, gerundet\n\nWertpapier;Anteil\nSPY;0,60\nIEF;0,30\n"
        "Liquidität;0,10\nSumme;1,00\n",
        "\ufeffName|Symbol|Weight (%)\r\nStocks|SPY|60\r\nBonds|IEF|30\r\nCash||10\r\n||100\r\n",
        "Ticker,Weight (%)\nTotal,1\nSPY,0.6\nIEF,0.3\nUSD,0.1\n",
        "Ticker,Weight\nEquities\nSPY,60%\nTotal Equities,60%\nIEF,30%\nTotal cash,10%\n",
        "Ticker,Weight\nSPY,60%\nIEF,30%\nCash A,4%\nCash B,6%\nTotal cash,10%\n",
        "Tunnus;Paino\nSPY;0,6\nIEF;0,3\nCash;0,1\n",
        ",ticker,weight\n0,SPY,0.6\n1,IEF,0.3\n2,Cash,0.1\n",
        "Symbol,Market Value\nSPY,$600.00\nIEF,$300.00\nCash,$100.00\n",
        "SPY,IEF,Cash\n0.6,0.3,0.1\n",
        "date,SPY,IEF,Cash\n2024-02-29,0.6,0.3,0.1\n2024-01-31,0.5,0.5,0\n",
        '{"SPY": 0.6, "IEF": 0.3, "Cash": 0.1}',
        '[{"symbol": "SPY", "weight": 0.6}, {"symbol": "IEF", "weight": 0.3}, '
        '{"symbol": "Cash", "weight": 0.1}]',
    ],
)
def test_each_layout_gives_the_same_weights(text):
    assert get_sizes(parse_text(text)) == BALANCED_WEIGHTS


def test_a_workbook_with_a_cover_sheet_and_percent_cells_is_read():
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        workbook.add_worksheet("Cover").write_row(0, 0, ["Account", 12345])
        sheet = workbook.add_worksheet("Holdings")
        rows = [("Model portfolio",), ("Symbol", "% of portfolio"), *BALANCED_WEIGHTS.items()]
        for index, row in enumerate(rows):
            sheet.write_row(index, 1, row, workbook.add_format({"num_format": "0%"}))
    assert get_sizes(parse_text(buffer.getvalue())) == BALANCED_WEIGHTS


def test_a_parquet_file_with_numeric_symbols_is_read():
    buffer = io.BytesIO()
    pl.DataFrame({"code": ["7203"], "shares": [100]}).write_parquet(buffer)
    assert get_sizes(parse_text(buffer.getvalue()), "units") == {"7203": 100}


def test_an_export_whose_values_confirm_its_units_gives_units():
    reading = parse_text(POSITIONS_EXPORT)
    assert get_sizes(reading, "units") == {"SPY": 1200, "BRK.B": -250, "Cash": 500_000}
    assert get_warning_codes(reading) == ["read_as_cash", "symbol_matched"]


def test_the_rows_of_several_accounts_are_added_up():
    reading = parse_text(ACCOUNTS_EXPORT)
    assert get_sizes(reading, "units") == {"Cash": 5000, "SPY": 120.5}
    assert "rows_merged" in get_warning_codes(reading)


def test_units_that_the_stored_closes_misvalue_give_way_to_market_values():
    reading = parse_text("Symbol,Quantity,Value\nSPY,10,75.00\nIEF,1,25.00\n")
    assert get_sizes(reading) == {"SPY": 0.75, "IEF": 0.25}
    assert reading.value == 100
    assert get_warning_codes(reading) == ["units_not_used"]


def test_a_table_of_transactions_below_the_holdings_is_not_added():
    text = "Symbol,Shares\nSPY,10\n\nTrade Date,Symbol,Shares\n2024-01-02,SPY,4\n"
    reading = parse_text(text)
    assert get_sizes(reading, "units") == {"SPY": 10}
    assert get_warning_codes(reading) == ["table_skipped"]


@pytest.mark.parametrize(
    "text",
    [
        "Ticker,Weight\nSPY,130%\nIEF,(30%)\n",
        "Ticker,Weight\nSPY,1.3\nIEF,\u22120.3\n",
        "Ticker;Weight\nSPY;1,3\nIEF;0,3-\n",
        "Ticker,Book,Weight\nSPY,Long,1.3\nIEF,Short,0.3\n",
        "Ticker,Side,Weight\nSPY,Buy,1.3\nIEF,Sell,0.3\n",
    ],
)
def test_short_positions_are_negative(text):
    assert get_sizes(parse_text(text)) == {"SPY": 1.3, "IEF": -0.3}


def test_currencies_select_their_exchange_rates():
    text = "Ticker,Currency,Units\nSPY,USD,1\nSAP,EUR,2\n7203,JPY,3\nEUR cash,,400\n"
    rates = [
        (holding.exchange_rate and holding.exchange_rate.ticker, holding.invert_exchange_rate)
        for holding in parse_text(text, currency="usd").holdings
    ]
    assert rates == [(None, False), ("EURUSD=X", False), ("USDJPY", True), ("EURUSD=X", False)]


def test_options_settle_what_a_file_leaves_open():
    assert get_sizes(parse_text("SPY,60\nIEF,40", percent=True)) == {"SPY": 0.6, "IEF": 0.4}
    assert get_sizes(parse_text("SPY,60\nIEF,40", size="units"), "units") == {"SPY": 60, "IEF": 40}
    assert parse_text("SPY,6\nIEF,-5", percent=False).percent is False
    assert get_sizes(parse_text("ticker,old,new\nSPY,0.5,1\n", column="new")) == {"SPY": 1}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("ticker,weight\nSPY,60\nIEF,40\n", "may be in percent: their sizes add up to 100"),
        ("ticker,weight %\nSPY,1.5\nIEF,2\n", "may be in percent"),
        ("ticker,weight\nSPY,60%\nIEF,0.4\n", "Line 3: '0.4' has no percent sign"),
        ("ticker,weight\nSPY,0.5\nQQQ,0.3\nGLD,0.2\n", r"no ticker 'QQQ' \(line 3\), 'GLD'"),
        ("name,weight\nSPY,0.6\nTotal Bond Market,0.4\n", "no ticker 'Total Bond Market'"),
        ("ticker,weight\n**SPY**,1\n", "no ticker"),
        ("ticker,weight\nSPY,0.6\nIEF,\n", "Line 3 has a ticker but no size"),
        ("ticker,weight\nSPY,0.6\nIEF,4O%\n", "Line 3: '4O%' is not a number"),
        ("ticker,weight\nSPY,0,6\nIEF,0,4\n", "Line 2 has '6' beyond the 2 columns"),
        ("ticker;units\nSPY;1.200\n", "could be 1.200 or 1200"),
        ("ticker,weight,units\nSPY,0.6,\nIEF,,10\n", "Line 3 has no weight"),
        ("ticker,price\nSPY,0.5\n", "choose the `column`"),
        ("ticker,weight,beta\nSPY,,0.5\n", "Line 2 has a ticker but no size"),
        ("ticker,weight\nSPY,60%\nIEF 40%\n", "Line 3: separate the name and the size"),
        ("ticker,units\nSPY,6\nCash 400\n", "Line 3: separate the name and the size"),
        ("ticker,old,new\nSPY,0.5,1\n", "choose the `column`"),
        ("ticker,value\nSPY,100\nIEF,-100\n", "Give `value`"),
        ("ticker,ccy,units\nSPY,USD,1\nSAP,EUR,1\n", "in EUR, USD. Give the portfolio's own"),
        ("ticker,ccy,units\nSAP,GBp,100\n", "quoted in pence"),
        ("date,ticker,weight\n2024-01-31,SPY,1\n2024-02-29,SPY,1\n", "several dates"),
        ("ticker,weight,label\nSPY,1,=1+1\n", "Line 2, label"),
        ("ticker\nSPY\nIEF\n", "no holdings"),
    ],
)
def test_an_ambiguous_or_invalid_file_gets_a_message_with_the_cause(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_text(text)


@given(
    basis_points=st.lists(st.integers(-9000, 9000), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t|"),
    decimal_mark=st.sampled_from(".,"),
    is_percent=st.booleans(),
    title=st.sampled_from(["", "Holdings, 5 January 2024\n\n"]),
    convert_case=st.sampled_from([str, str.lower]),
)
def test_formatting_never_changes_the_weights(
    basis_points, separator, decimal_mark, is_percent, title, convert_case
):
    points_by_symbol = dict(zip(LAST_CLOSES, basis_points, strict=False))
    lines = [f"{title}Symbol{separator}Weight"]
    for symbol, points in [*points_by_symbol.items(), ("Total", sum(basis_points))]:
        cell = f"{points / 100:.2f}%" if is_percent else f"{points / 10_000:.4f}"
        lines.append(f'{convert_case(symbol)}{separator}"{cell.replace(".", decimal_mark)}"')
    expected = {symbol: points / 10_000 for symbol, points in points_by_symbol.items()}
    assert get_sizes(parse_text("\n".join(lines))) == expected


@given(st.text('SPYcash,;%0.6- \n"()', max_size=40))
def test_arbitrary_text_is_read_or_rejected_as_input(text):
    with suppress(InputError):
        assert parse_text(f"ticker,weight\n{text}").holdings
