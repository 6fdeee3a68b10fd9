"""Real-world file formats. Each must give the correct prices, or an error that names the cause."""

import csv
import io
import zipfile
from datetime import date, datetime, timedelta

import numpy as np
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.app.prices.helpers import get_closes, get_warning_codes, parse_body
from volvane.app.prices.parsing import parse_import
from volvane.app.prices.schemas import UploadOptions
from volvane.core.errors import InputError

DATES = [date(2024, 1, 12), date(2024, 1, 15), date(2024, 1, 16)]
CLOSES = [1010.5, 1011.0, 1010.25]


def import_closes(text):
    """Parse `text` as an import. Return the closes by symbol, and the warnings."""
    histories, warnings = parse_import(text.encode(), UploadOptions())
    return {symbol: get_closes(history) for symbol, history in histories.items()}, warnings


def build_csv(header, row_template):
    """Format `DATES` and `CLOSES` with `row_template`, in which `d` is a date and `c` a close."""
    rows = [row_template.format(d=day, c=close) for day, close in zip(DATES, CLOSES, strict=True)]
    return "\n".join([header, *rows]) + "\n"


def build_workbook(**sheets):
    """Return an .xlsx file. Each of `sheets` is a list of rows, or a dict of rows by index."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("Date,Close,Adj. Close", "{d},1,{c}"),
        ("date,Unadjusted Close,close", "{d},1,{c}"),
        ("Date,Prev Close,Last,Close Price", "{d},1,2,{c}"),
        ("<TICKER>,<PER>,<DATE>,<TIME>,<CLOSE>", "X,D,{d:%Y%m%d},000000,{c}"),
        ("Index,LOW.Open,LOW.Close,LOW.Adjusted", "{d},1,2,{c}"),
        ("sep=;\nDatum;Erster;Schlusskurs", "{d:%d.%m.%Y};1;{c} €"),
        ("日付,始値,終値", "{d.year}年{d.month}月{d.day}日,1,{c}"),
        ("Exported,2024-03-01\nDate,Close", "{d},{c}"),
        ('"Report" of 2024-03-01\n\nDate,Close\n,USD', "{d},{c}"),
        ('Date,"Adj\nClose",Note', '{d},{c},"two\nlines"'),
        (",date,XYZ", "{d.day},{d},{c}"),
        ("", "{d} {c}"),
        ("Date|Close", "{d:%A, %B %d, %Y}|USD {c:,}"),
        ("Date\tClose", "{d.day}th\xa0janv. {d.year}\t{c}"),
        ("Date,Close", "{d:%d%b%Y},{c:e}"),
        ("Date,Close", "{d:%m/%d/%y} 4:00 PM,{c}"),
        ("Date,Close", "{d}T23:30:00.000-05:00,{c}"),
        ("Date,Close", "{d} 00:00:00+09:00,{c}"),
        ("Date,Close", "{d} 00:00:00 EST,{c}"),
        ("Date,Close", "{d:%Y/%m/%d} 00:00 +0100 CET,{c}"),
        ("Date,Close", "{d}-05:00,{c}"),
        ("Date,Expiry,Settle", "{d},2024-06-21,{c}"),
        ("Date,Volume,Close", "{d},19231120,{c}"),
    ],
)
def test_header_and_cell_variants_give_the_same_prices(header, row_template):
    history = parse_body(build_csv(header, row_template))
    assert history.prices.to_dict(as_series=False) == {"date": DATES, "close": CLOSES}
    assert history.warnings == []


@pytest.mark.parametrize(
    ("first_value", "units_per_day"),
    [(45303, 1), (1705017600, 86_400), (1705017600000, 86_400_000)],
    ids=["excel", "unix seconds", "unix milliseconds"],
)
def test_numeric_dates_are_parsed(first_value, units_per_day):
    rows = [
        f"{first_value + units_per_day * offset},1{offset},19231120{offset or ''}"
        for offset in (0, 3, 4)
    ]
    history = parse_body("\n".join(["Date,Close,Volume", *rows]))
    assert history.prices["date"].to_list() == DATES


@given(
    st.lists(st.integers(1, 10**9), min_size=25, max_size=40),
    st.dates(date(1990, 1, 1), date(2020, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%y", "%B %d, %Y"]),
    st.sampled_from([".", ".,", ".'", ",", ",.", ", ", ",\u202f"]),
    st.sampled_from(["{}", "${}", "{} €", "CHF {}"]),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([str, str.upper]),
    st.sampled_from([1, -1]),
)
@settings(max_examples=150)
def test_any_combination_of_formats_gives_the_same_prices(
    closes_in_cents,
    start_date,
    date_format,
    number_marks,
    currency_template,
    separator,
    line_terminator,
    convert_case,
    row_step,
):
    dates = np.busday_offset(start_date, np.arange(len(closes_in_cents)), roll="forward").tolist()
    closes = [cents / 100 for cents in closes_in_cents]
    mark_translation = str.maketrans({".": number_marks[0], ",": number_marks[1:]})
    rows = [
        [
            day.strftime(date_format),
            currency_template.format(f"{close:,.2f}".translate(mark_translation)),
        ]
        for day, close in zip(dates, closes, strict=True)
    ]
    buffer = io.StringIO(newline="")
    writer = csv.writer(buffer, delimiter=separator, lineterminator=line_terminator)
    writer.writerows([["Prices, daily"], [], ["Date", "Close"], *rows[::row_step], ["", ""]])
    history = parse_body(convert_case(buffer.getvalue()))
    assert history.prices.to_dict(as_series=False) == {"date": dates, "close": closes}
    # The reported formats are valid as options.
    options = history.reading.model_dump(include={"date_format", "decimal"})
    assert parse_body(buffer.getvalue(), **options).prices.equals(history.prices)


@pytest.mark.parametrize(
    ("text", "expected_message", "options", "expected_first_row"),
    [
        (
            "date,close\n01/02/2024,10\n01/03/2024,11",
            "Line 2.*'01/02/2024'.*`date_format`",
            {"date_format": "%m/%d/%Y"},
            (date(2024, 1, 2), 10),
        ),
        (
            "date,close\nJan-24,10\nFeb-24,11",
            "Line 2.*'Jan-24'.*`date_format`",
            {"date_format": "%b-%y"},
            (date(2024, 1, 1), 10),
        ),
        (
            build_csv("date;close", "{d};1.234"),
            "1.234 or 1234.*`decimal`",
            {"decimal": ","},
            (DATES[0], 1234),
        ),
        (
            build_csv("date,close", '{d},"1,234"'),
            "1.234 or 1234.*`decimal`",
            {"decimal": ","},
            (DATES[0], 1.234),
        ),
        (
            build_csv("date,bid,ask", "{d},5,6"),
            "'bid', 'ask'.*`column`",
            {"column": "ASK"},
            (DATES[0], 6),
        ),
        (
            build_csv("date,close,close", "{d},5,6"),
            "Several.*`column`",
            {"column": "3"},
            (DATES[0], 6),
        ),
        (
            build_csv("date,open,volume", "{d},5,6"),
            "No column.*`column`",
            {"column": "open"},
            (DATES[0], 5),
        ),
        (
            build_csv("Date,A,Date,B", "2020-01-{d.day},5,{d},6"),
            "`date_column`",
            {"date_column": "3", "column": "B"},
            (DATES[0], 6),
        ),
    ],
)
def test_ambiguity_error_names_the_option_that_resolves_it(
    text, expected_message, options, expected_first_row
):
    with pytest.raises(InputError, match=expected_message):
        parse_body(text)
    assert parse_body(text, **options).prices.row(0) == expected_first_row


def test_inferred_date_order_gives_a_warning():
    rows = "".join(f"{index % 12 + 1}/1/{2022 + index // 12},{index + 20}\n" for index in range(24))
    history = parse_body(f"date,close\n{rows}")
    assert history.periods_per_year == 12
    assert get_warning_codes(history) == ["date_order_inferred"]


def test_inferred_decimal_mark_gives_a_warning():
    history = parse_body(build_csv("date,close", "{d},1.2{d.day}"))
    assert get_closes(history)[0] == 1.212
    assert get_warning_codes(history) == ["decimal_inferred"]


def test_inferred_close_column_gives_a_warning():
    history = parse_body("2024-01-02,10,12,9,11,500\n2024-01-03,11,13,10,12,600")
    assert get_closes(history) == [11, 12]
    assert get_warning_codes(history) == ["column_inferred"]


@pytest.mark.parametrize("is_unix", [False, True])
@pytest.mark.parametrize(
    ("time", "expected_first_day"), [("23:00", 8), ("15:00", 8), ("18:30", 8), ("12:00", 7)]
)
def test_utc_times_from_sunday_to_thursday_move_a_day_if_they_are_eastern_midnights(
    time, expected_first_day, is_unix
):
    cells = [f"2024-01-{day:02}T{time}:00Z" for day in (7, 8, 9, 10, 11, 14)]
    if is_unix:
        cells = [int(datetime.fromisoformat(cell).timestamp()) for cell in cells]
    rows = "".join(f"{cell},{index + 20}\n" for index, cell in enumerate(cells))
    history = parse_body(f"date,close\n{rows}", periods_per_year=252)
    assert history.prices["date"][0].day == expected_first_day
    assert get_warning_codes(history) == ["utc_dates"]


@pytest.mark.parametrize(
    "text",
    [
        "date,close\n2024-03-28T00:00:00Z,5\n2024-04-01T23:00:00Z,6",
        '{"Close": {"1711584000000": 5, "1712012400000": 6}}',
    ],
)
def test_midnight_in_daylight_saving_time_keeps_its_local_date(text):
    history = parse_body(text, periods_per_year=1)
    assert history.prices["date"].to_list() == [date(2024, 3, 28), date(2024, 4, 2)]
    assert get_warning_codes(history) == ["summer_time"]


def test_decimal_mark_is_inferred_from_other_columns():
    history = parse_body(build_csv("Data;Último;Var%", "{d};119.3{d.day};-0,11%"))
    assert get_closes(history)[0] == 119312
    assert history.warnings == []


def test_parse_report_lists_every_dropped_row():
    history = parse_body(
        "Title\n\nDate;Close\n16.01.2024;3,5\n15.01.2024;#N/A\n12.01.2024;3\n12.01.2024;3\nMean;3,2"
    )
    assert [group.model_dump() for group in history.reading.dropped] == [
        {"reason": "title", "rows": 1, "first_line": 1},
        {"reason": "no_date", "rows": 1, "first_line": 8},
        {"reason": "no_close", "rows": 1, "first_line": 5},
        {"reason": "repeated", "rows": 1, "first_line": 7},
    ]
    assert history.reading.summary.startswith(
        "Read 2 closes from 'Close' (decimal comma) and their dates from 'Date' (%d.%m.%Y, newest "
        "first) in semicolon-separated text, and dropped 1 row above the table"
    )
    assert get_warning_codes(history) == ["undated_rows", "missing_closes", "repeated_rows"]


VALID_CSV = build_csv("date,close", "{d},{c}")


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (bytes(range(255)), "no date column"),
        (VALID_CSV.replace("\n", ""), "--data-binary"),
        ("<html><body>Too many requests", "HTML"),
        (VALID_CSV.replace("2024-01-12", "2024-01-1x"), "Line 2: '2024-01-1x'"),
        (VALID_CSV.replace("2024-01-12", "1 ma\u0131 2024"), "Line 2: .* is not a date"),
        (VALID_CSV.replace("2024-01-15", ""), "Line 3: '' is not a date"),
        (VALID_CSV.replace("2024-01-16", "2024-01-"), "Line 4: '2024-01-'"),
        (VALID_CSV.replace("2024-01-15", "15/01/2024"), "Line 3: '15/01/2024'"),
        ("date,close\n13/01/2024,1\n01/14/2024,2\n15/01/2024,1", "Line 3: '01/14/2024'"),
        (VALID_CSV.replace("1011.0", "1.0K"), "Line 3: '1.0K'"),
        (VALID_CSV.replace("1011.0", '"1011,5"'), "Line 3: '1011,5'"),
        (VALID_CSV.replace("1011.0", "(3.5)"), "2024-01-15 is -3.5"),
        (build_csv("date,close,note", '{d},{c},"a'), "Line 2 opens a quotation"),
        (f"{VALID_CSV}date,dividend\n2024-01-17,0.5", "Line 5 starts a second table"),
        (build_csv("time,close", "2024-01-02 {d.day}:00,{c}"), "intraday"),
        (b"PK\x03\x04 and no more", "damaged"),
        (b"\xd0\xcf\x11\xe0 and no more", "damaged"),
    ],
)
def test_error_identifies_the_cause(body, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_body(body)


@pytest.mark.parametrize(
    "text",
    [
        build_csv("Date,LOW,B", "{d},{c},7"),
        build_csv("Date,LOW.Open,LOW.Close,B.Open,B.Close", "{d},1,{c},1,7"),
        build_csv("Price,Close,Close,Open,Open\nTicker,LOW,B,LOW,B\nDate,,,,", "{d},{c},7,1,1"),
        build_csv("Ticker,LOW,LOW,B,B\nPrice,Open,Close,Open,Close\nDate,,,,", "{d},1,{c},1,7"),
        build_csv(",LOW,,B,\nDate,Open,Close,Open,Close", "{d},1,{c},1,7"),
        build_csv("ticker,date,close,adj close", "LOW,{d},1,{c}\nB,{d},1,7"),
        build_csv("Papier;Datum;Kurs", "LOW;{d};{c}\nB;{d};7"),
        build_csv("symbol,date,price", "LOW,{d},{c}\nB,{d},7").replace("LOW", "low", 1),
    ],
)
def test_tickers_of_wide_and_long_files_are_imported_or_selected(text):
    closes_by_symbol, warnings = import_closes(text)
    assert closes_by_symbol == {"LOW": CLOSES, "B": [7] * 3}
    assert warnings == []
    assert get_closes(parse_body(text, "low")) == CLOSES
    assert get_closes(parse_body(text, "LOW", ticker="B")) == [7] * 3
    with pytest.raises(InputError, match=r"'LOW', 'B'.*'C'.*`ticker`"):
        parse_body(text, "C")


def test_import_skips_invalid_tickers_with_warnings():
    header = "Date,7203,=cmd|x,<b>X</b>,NEG,TEXT,TWICE,TWICE,EMPTY,NAV"
    closes_by_symbol, warnings = import_closes(build_csv(header, "{d},{c},2,2,-2,{d.day}x,2,3,,5"))
    assert closes_by_symbol == {"7203": CLOSES, "NAV": [5] * 3}
    expected_messages = ["not a symbol"] * 2 + ["is -2", "'12x'", "Several", "Several", "no close"]
    for warning, expected_message in zip(warnings, expected_messages, strict=True):
        assert warning.code == "ticker_skipped"
        assert expected_message in warning.message


@pytest.mark.parametrize("text", [VALID_CSV, '{"dates": [], "closes": []}'])
def test_import_rejects_a_single_series_without_a_symbol(text):
    with pytest.raises(InputError, match="PUT /v1/tickers"):
        import_closes(text)


def test_workbook_preserves_full_precision_and_row_numbers():
    closes = [66.0199966430664, 1.234e-9, 66.125]
    rows = {2: ["Date", "Close"]} | dict(enumerate(zip(DATES, closes, strict=True), 3))
    history = parse_body(build_workbook(Cover=[["Made", date(2024, 5, 1)]], Empty=[], Data=rows))
    assert history.prices.to_dict(as_series=False) == {"date": DATES, "close": closes}
    assert history.reading.sheet == "Data"
    assert history.reading.header_line == 3


def test_workbook_requires_a_sheet_and_distinguishes_numbers_from_text():
    body = build_workbook(
        Numbers=[["Date", "Close"], *([day, 1.234] for day in DATES)],
        Text=[["Date", "Close", "Change"], *([day, "1.234", "0,5%"] for day in DATES)],
    )
    with pytest.raises(InputError, match=r"'Numbers', 'Text'.*`sheet`"):
        parse_body(body)
    assert get_closes(parse_body(body, sheet="Numbers"))[0] == 1.234
    assert get_closes(parse_body(body, sheet="Text"))[0] == 1234


def build_zip_bomb(*, declares_true_size):
    """Return a workbook with one 300 MiB string, which its ZIP directory may understate."""
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(build_workbook(Data=[["x"]]))) as source,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name in source.namelist():
            with archive.open(name, "w") as member:
                prefix, text_tag, suffix = source.read(name).partition(b"<t>")
                member.write(prefix + text_tag)
                for _ in range(300 if text_tag else 0):
                    member.write(b"x" * 2**20)
                member.write(suffix)
            if not declares_true_size:
                archive.getinfo(name).file_size = len(source.read(name))
    return buffer.getvalue()


def build_long_csv(row_count):
    rows = (f"{date(1700, 1, 1) + timedelta(days=index)},1\n" for index in range(row_count))
    return "date,close\n" + "".join(rows)


@pytest.mark.parametrize(
    ("build_body", "expected_limit"),
    [
        (lambda: build_zip_bomb(declares_true_size=True), "max_unpacked_bytes"),
        (lambda: build_zip_bomb(declares_true_size=False), "max_unpacked_bytes|damaged"),
        (
            lambda: build_workbook(Data={0: ["x"], 2**20 - 1: [None] * 16383 + [1]}),
            "max_unpacked_bytes",
        ),
        (
            lambda: build_workbook(Data={0: ["x"], 2**20 - 1: [None] * 9 + [1]}),
            "max_unpacked_bytes",
        ),
        (lambda: "a," * 10**6, "262,144 characters"),
        (lambda: "a," * 10**4, "5,000 columns"),
        (lambda: ('"\n",' + "ab," * 1000) * 5000, "5,000 columns"),
        (lambda: "x" * 2**24, "262,144 characters"),
        (lambda: "\n" * 2**24, "1,000,000 rows"),
        (lambda: "," * 4000 + "\na" * 10**4, "8,388,608 cells"),
        (lambda: build_long_csv(100_001), r"100,000 \(max_rows"),
    ],
)
def test_error_for_an_oversized_file_names_the_limit(build_body, expected_limit):
    with pytest.raises(InputError, match=expected_limit):
        parse_body(build_body())


TOKENS = [
    *("date", "close", "symbol", "Adj Close", "A", "2024-01-02", "2024-01-03", "1/2/24", "45303"),
    *("3 Mär 2024", "20240104", "1705017600", "2024-13", "1.234", "1,5", "-1", "1e999", "$", "٣"),
    *("null", '"', " ", "%d", "%b", "%Y", "%", "é", "\ufeff", "İ", "9" * 30, *",,,;\t\n\n\n\r"),
]
FRAGMENTS = st.lists(st.sampled_from(TOKENS), max_size=6).map("".join)


@given(
    st.sampled_from(
        [VALID_CSV, build_csv("symbol,date,close", "A,{d:%d %b %y},{c}\nB,{d:%d %b %y},2"), ""]
    ),
    st.lists(st.tuples(st.integers(0, 120), st.integers(0, 12), FRAGMENTS), max_size=4),
    st.dictionaries(
        st.sampled_from(["column", "date_column", "ticker"]),
        FRAGMENTS.filter(lambda text: len(text) <= 40),
        max_size=1,
    ),
    st.none() | st.text("%dmYybH-/ é", max_size=10),
)
@settings(max_examples=400)
def test_corrupted_file_is_parsed_or_rejected_with_a_message(text, edits, options, date_format):
    for offset, length, fragment in edits:
        text = text[:offset] + fragment + text[offset + length :]
    try:
        history = parse_body(text, "A", date_format=date_format, **options)
    except InputError as error:
        message = str(error)
    else:
        message = history.reading.summary
        assert min(get_closes(history)) > 0
        assert history.prices["date"].is_sorted()
    assert message.endswith(".")
