"""Parsing of a column of dates, all of which must have the same format."""

import re
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime

import numpy as np
import polars as pl

from volvane.app.prices.parsing.cell_grid import format_cell
from volvane.core.errors import InputError, Notice
from volvane.core.numerics.arrays import IntArray

# Month name prefixes in English, German, French, Spanish, Portuguese, Italian, Dutch and Polish.
_MONTH_PREFIXES = (
    *("jan|ene|gen|sty", "feb|f[eé]v|lut", "m[aä]r|mrz|mrt|maa", "apr|avr|abr|kwi"),
    *("ma[yigj]|mei", "jun|juin|giu|cze", "jul|juil|lug|lip", "aug|ao[uû]|ago|sie"),
    *("sep|set|wrz", "o[ck]t|out|ott|pa[zź]", "nov|lis", "d[eé]c|dez|dic|gru"),
)
_MONTH_SUFFIX = r"[a-zà-ž]{0,9}"
_MONTH = rf"(?:{'|'.join(_MONTH_PREFIXES)}){_MONTH_SUFFIX}"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}[.,]* +"
_ZONE_NAME = r"(?: ?[(\[]?(?:z|utc|[a-z]{1,3}t|[a-z]+/[a-z_]+)[)\]]?)?"
_ZONE = rf"{_ZONE_NAME}(?: ?[+-][0-9]{{1,2}}(?::?[0-9]{{2}})?)?{_ZONE_NAME}"
_TIME = rf"(?:t|,? +|_)[0-9]{{1,2}}[:.]?[0-9]{{2}}(?:[:.,]?[0-9]+){{0,2}}(?: ?[ap]\.?m\.?)?{_ZONE}"
_TIME_SUFFIX = r"(?:t|,? +|_)[0-9]{1,2}:[0-9]{2}.*$|t[0-9]{4}.*$"
_NUMBER = "[0-9]{1,2}"
_YEAR = "[0-9]{4}"
_SEP = "(?:[-/. ]|\\. )"
_WORD_SEP = "(?:[-/., ]{0,2}| de )"
_DAY = rf"{_NUMBER}(?:st|nd|rd|th)?"
_COMPACT_MONTH = "(?:18|19|20)[0-9]{2}(?:0[1-9]|1[0-2])"
# Each date pattern, with the possible orders of its fields as strptime directives.
_FIELD_ORDERS_BY_PATTERN = {
    rf"{_YEAR}(?:{_SEP}|[年년] ?){_NUMBER}(?:{_SEP}|[月월] ?){_NUMBER}[.日일]?": ["Ymd"],
    rf"{_NUMBER}{_SEP}{_NUMBER}{_SEP}{_YEAR}\.?": ["dmY", "mdY"],
    rf"{_NUMBER}[-/.]{_NUMBER}[-/.][0-9]{{2}}": ["dmy", "mdy", "ymd"],
    rf"{_DAY}{_WORD_SEP}{_MONTH}{_WORD_SEP}{_YEAR}": ["dmY"],
    rf"{_DAY}{_WORD_SEP}{_MONTH}{_WORD_SEP}[0-9]{{2}}": ["dmy"],
    rf"{_MONTH}{_WORD_SEP}{_DAY}[-/., ]+{_YEAR}": ["mdY"],
    rf"{_MONTH}{_WORD_SEP}{_DAY}[-/., ]+[0-9]{{2}}": ["mdy"],
    rf"{_YEAR}{_WORD_SEP}{_MONTH}{_WORD_SEP}{_NUMBER}": ["Ymd"],
    rf"{_COMPACT_MONTH}[0-3][0-9]": ["Ymd"],
    _COMPACT_MONTH: ["Ym"],
    rf"{_YEAR}[-/m]{_NUMBER}|{_YEAR}[- ]{_MONTH}": ["Ym"],
    rf"(?:{_MONTH}{_WORD_SEP}|{_NUMBER}[-/]){_YEAR}": ["mY"],
}
# A whole cell: the date pattern (%s), with an optional weekday, time and time zone.
_CELL_TEMPLATE = rf"(?i)^(?:{_WEEKDAY})?(?:%s)(?:{_TIME}|z|[+-][0-9]{{2}}:[0-9]{{2}})?$"
_ANY_DATE_PATTERN = re.compile(_CELL_TEMPLATE % "|".join(_FIELD_ORDERS_BY_PATTERN))
_ISO_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
_UNIX_TIME = r"[0-9]{9,10}(?:[0-9]{3}){0,3}"
_EXCEL_SERIAL = r"[1-7][0-9]{4}"
_NUMERIC_DATE_PATTERN = re.compile(rf"^(?:{_UNIX_TIME}|{_EXCEL_SERIAL})(?:\.[0-9]+)?$")
# Midnight in UTC+11 to UTC+1, or in India. Markets that trade on Sundays close at other times.
_EASTERN_MIDNIGHT = r"(?i)[t ](?:(?:1[3-9]|2[0-3]):00|18:30)"
_EXCEL_SERIAL_OF_UNIX_EPOCH = 25_569
_SECONDS_PER_DAY = 86_400
_FIELD_BY_DIRECTIVE = {"Y": "y", "y": "y", "m": "m", "b": "m", "B": "m", "d": "d", "a": "", "A": ""}
# The days between daily, weekly, monthly and quarterly bars.
_BAR_SPACING_RANGES = ((1, 5), (6, 8), (26, 35), (87, 95))
_MIN_DATES_TO_INFER_ORDER = 8
_MIN_DATE = date(1600, 1, 1)
_MAX_DATE = date(2500, 1, 1)

NUMERIC_DATE_FORMATS = ("unix", "excel")


@dataclass(frozen=True)
class ParsedDates:
    """A parsed column of dates.

    Attributes:
        values: One date per cell.
        date_format: A strptime format, `unix` or `excel`.
        warnings: The warnings about what was inferred.
    """

    values: pl.Series
    date_format: str
    warnings: list[Notice] = field(default_factory=list)


def is_text_date(cell: str) -> bool:
    """Return whether `cell` matches a date pattern, even if the date is invalid."""
    return len(cell) < 64 and _ANY_DATE_PATTERN.match(cell) is not None


def is_numeric_date(cell: str) -> bool:
    """Return whether `cell` could be a Unix time or an Excel serial date."""
    return _NUMERIC_DATE_PATTERN.match(cell) is not None


def match_date_cells(cells: pl.Series, date_format: str | None, *, is_numeric: bool) -> pl.Series:
    """Return a mask of the `cells` that look like dates.

    Args:
        cells: The text of each cell.
        date_format: A strptime format to accept in addition to the known patterns.
        is_numeric: Whether to match Unix times and Excel serial dates instead of text dates.
    """
    if is_numeric:
        return cells.str.contains(_NUMERIC_DATE_PATTERN.pattern)
    is_date = cells.str.contains(_ISO_DATE)
    # The general pattern is slow to compile and to run, so only the non-ISO cells use it.
    non_iso_cells = cells.filter(~is_date).unique()
    if len(non_iso_cells) < 100:
        matches = pl.Series([cell for cell in non_iso_cells if is_text_date(cell)], dtype=pl.String)
    else:
        matches = non_iso_cells.filter(non_iso_cells.str.contains(_ANY_DATE_PATTERN.pattern))
    is_date |= cells.is_in(matches.implode())
    if date_format:
        is_date |= _parse_with_user_format(cells, date_format).is_not_null()
    return is_date


def strip_time(cells: pl.Series) -> pl.Series:
    """Remove the time from `cells`. Converting time zones instead would shift trading days."""
    return cells.str.replace(f"(?i){_TIME_SUFFIX}", "")


def parse_dates(cells: pl.Series, line_numbers: IntArray, date_format: str | None) -> ParsedDates:
    """Parse `cells` with `date_format`, or with an inferred format if it is None.

    Raises:
        InputError: If a cell is invalid or the format is ambiguous. The message gives the first
            such cell's entry in `line_numbers`.
    """
    if date_format in NUMERIC_DATE_FORMATS or (not date_format and is_numeric_date(cells[0])):
        dates = _parse_numeric_dates(cells, date_format)
    elif date_format:
        dates = ParsedDates(_parse_with_user_format(cells, date_format), date_format)
    elif cells.str.contains(_ISO_DATE).all():
        dates = ParsedDates(_parse_with_strptime(cells, "%Y-%m-%d"), "%Y-%m-%d")
    else:
        dates = _parse_with_inferred_format(cells, line_numbers)
    if dates.values.has_nulls():
        row = dates.values.is_null().arg_true()[0]
        raise build_invalid_date_error(line_numbers[row], cells[row], dates.date_format)
    return _correct_utc_shift(cells, _correct_daylight_saving(cells, dates))


def build_invalid_date_error(
    line_number: int, cell: str, date_format: str | None = None
) -> InputError:
    """Return the error for a `cell` on `line_number` that is not a date in `date_format`."""
    expectation = f" in the format {date_format}" if date_format else ""
    return InputError(
        f"Line {line_number}: {format_cell(cell)} is not a date{expectation}. "
        "The option `date_format`, such as %d/%m/%Y, sets the format."
    )


def _parse_with_strptime(cells: pl.Series, date_format: str) -> pl.Series:
    """Parse `cells` with `date_format`. An invalid or out-of-range date becomes null."""
    if "%d" not in date_format:  # a month is parsed as its first day
        cells = cells + " 01"
        date_format = f"{date_format} %d"
    frame = cells.str.to_date(date_format, strict=False).to_frame("day")
    day = pl.col("day")
    if "%y" in date_format:  # use the latest century that is not in the future
        is_future = day.dt.year() > datetime.now(UTC).year + 1
        frame = frame.select(pl.when(is_future).then(day.dt.offset_by("-100y")).otherwise(day))
    return frame.select(pl.when(day.is_between(_MIN_DATE, _MAX_DATE)).then(day)).to_series()


def _parse_with_user_format(cells: pl.Series, date_format: str) -> pl.Series:
    """Validate the option `date_format`, and parse `cells` with it, ignoring the time of day."""
    day_format = re.sub(r"[T,_ ]*%[HIT].*", "", date_format.replace("%-", "%"), flags=re.DOTALL)
    day_format = day_format.replace("%F", "%Y-%m-%d")
    directives = re.findall("%(.?)", day_format, re.DOTALL)
    fields = [_FIELD_BY_DIRECTIVE.get(directive, "?") for directive in directives]
    if "".join(sorted(fields)) not in ("dmy", "my"):
        raise InputError(
            "Give a year (%Y or %y), a month (%m, %b or %B) and usually a day (%d), as in "
            "%d/%m/%Y; or `unix` or `excel`. In a URL, write % as %25.",
            field="date_format",
        )
    # "May" is both a full and an abbreviated month name, so %b and %B each accept both.
    short_month_format = day_format.replace("%B", "%b")
    full_month_format = day_format.replace("%b", "%B")
    date_cells = strip_time(cells)
    dates = _parse_with_strptime(date_cells, short_month_format)
    if short_month_format == full_month_format:
        return dates
    return dates.fill_null(_parse_with_strptime(date_cells, full_month_format))


def _parse_unix_seconds(cells: pl.Series) -> pl.Series:
    """Parse Unix times in seconds, milliseconds, microseconds or nanoseconds, as seconds."""
    values = cells.cast(pl.Float64, strict=False)
    return values / 1000 ** ((values.log10() - 8) // 3).clip(0)


def _parse_numeric_dates(cells: pl.Series, date_format: str | None) -> ParsedDates:
    """Parse `cells` as `unix` or `excel` dates. If `date_format` is None, `cells[0]` decides."""
    if not date_format:
        date_format = "unix" if re.match(_UNIX_TIME, cells[0]) else "excel"
    value = pl.col("value")
    if date_format == "unix":
        epoch_days = value / _SECONDS_PER_DAY
        frame = _parse_unix_seconds(cells).to_frame("value")
    else:
        epoch_days = pl.when(value < 80_000).then(value - _EXCEL_SERIAL_OF_UNIX_EPOCH)
        frame = cells.cast(pl.Float64, strict=False).to_frame("value")
    valid_days = pl.when(epoch_days.is_between(-25_000, 100_000)).then(epoch_days.floor())
    dates = frame.select(valid_days.cast(pl.Int32).cast(pl.Date)).to_series()
    return ParsedDates(dates, date_format)


def _parse_with_inferred_format(cells: pl.Series, line_numbers: IntArray) -> ParsedDates:
    """Parse `cells` with the pattern of the first cell, in the field order that fits them best."""
    matching_patterns = (
        pattern
        for pattern in _FIELD_ORDERS_BY_PATTERN
        if re.match(_CELL_TEMPLATE % pattern, cells[0])
    )
    pattern = next(matching_patterns, None)
    # Polars must match too: only Python's case-insensitive matching treats a dotless i as an i.
    if pattern is None or not cells[:1].str.contains(_CELL_TEMPLATE % pattern)[0]:
        raise build_invalid_date_error(line_numbers[0], cells[0])
    unique_cells = cells.unique(maintain_order=True)
    date_texts = unique_cells.str.extract(_CELL_TEMPLATE % f"({pattern})").str.to_lowercase()
    numeric_fields = _to_numeric_fields(date_texts)
    dates_by_format = {
        _build_strptime_format(date_texts[0], field_order): _parse_with_strptime(
            numeric_fields, " ".join(f"%{directive}" for directive in field_order)
        )
        for field_order in _FIELD_ORDERS_BY_PATTERN[pattern]
    }
    valid_dates_by_format = {
        candidate: dates for candidate, dates in dates_by_format.items() if not dates.has_nulls()
    }
    if valid_dates_by_format:
        date_format, warnings = _disambiguate_format(valid_dates_by_format, cells, line_numbers)
    else:
        date_format = min(dates_by_format, key=lambda key: dates_by_format[key].null_count())
        warnings = []
    dates = cells.replace_strict(unique_cells, dates_by_format[date_format], return_dtype=pl.Date)
    return ParsedDates(dates, date_format, warnings)


def _to_numeric_fields(date_texts: pl.Series) -> pl.Series:
    """Convert `date_texts` to space-separated numbers, such as `3 mar 2024` to `3 3 2024`."""
    if date_texts[0].isdigit():
        return date_texts.str.replace("^(.{4})(.{2})", "$1 $2 ").str.strip_chars()
    if re.search(_MONTH, date_texts[0]):
        unique_names = date_texts.str.extract(f"({_MONTH})").drop_nulls().unique()
        month_names = sorted(unique_names, key=len, reverse=True)
        month_numbers = [f" {_get_month_number(name)} " for name in month_names]
        date_texts = date_texts.str.replace_many(month_names, month_numbers, leftmost=True)
    return date_texts.str.replace_all("[^0-9]+", " ").str.strip_chars()


def _get_month_number(month_name: str) -> int:
    return next(
        number for number, prefix in enumerate(_MONTH_PREFIXES, 1) if re.match(prefix, month_name)
    )


def _build_strptime_format(date_text: str, field_order: str) -> str:
    """Return the strptime format of `date_text`, given that its fields are in `field_order`."""
    if date_text.isdigit():
        return "".join(f"%{directive}" for directive in field_order)
    directives = iter(field_order)

    def to_directive(match: re.Match[str]) -> str:
        directive = next(directives, "")
        if match[0].isdigit():
            return f"%{directive}"
        return "%b" if len(match[0]) <= 4 else "%B"

    return re.sub(f"[0-9]+|{_MONTH}", to_directive, date_text)


def _disambiguate_format(
    dates_by_format: dict[str, pl.Series], cells: pl.Series, line_numbers: IntArray
) -> tuple[str, list[Notice]]:
    """Select the format that gives the most regularly spaced dates.

    Args:
        dates_by_format: The dates of the unique `cells` under each format that parses them all.
        cells: The text of each row's date.
        line_numbers: The line of each row.

    Returns:
        The format, and a warning if another format gives different dates.

    Raises:
        InputError: If another format gives different dates and the spacing is not decisive.
    """
    regularity = {
        date_format: _compute_regularity(dates) for date_format, dates in dates_by_format.items()
    }
    best_format, *other_formats = sorted(regularity, key=regularity.__getitem__, reverse=True)
    best_dates = dates_by_format[best_format]
    conflicting_formats = [
        date_format
        for date_format in other_formats
        if not dates_by_format[date_format].equals(best_dates)
        # Almost any date such as 31/01/24 also parses year-first. That order is rare, and when it
        # is the right one, the spacing shows it.
        and not (
            date_format.startswith("%y") and regularity[date_format] < regularity[best_format] / 2
        )
    ]
    if not conflicting_formats:
        return best_format, []
    second_format = conflicting_formats[0]
    second_dates = dates_by_format[second_format]
    index = (best_dates != second_dates).arg_true()[0]
    cell = cells.unique(maintain_order=True)[index]
    ambiguity = (
        f"{format_cell(cell)} is {best_dates[index]} as {best_format} "
        f"and {second_dates[index]} as {second_format}"
    )
    is_decisive = regularity[best_format] > 0.9 and regularity[second_format] < 0.7
    if not is_decisive or len(best_dates) < _MIN_DATES_TO_INFER_ORDER:
        line_number = line_numbers[(cells == cell).arg_true()[0]]
        raise InputError(
            f"Line {line_number}: {ambiguity}. The dates are ambiguous, since none shows whether "
            "the day or the month comes first. Set `date_format`."
        )
    message = (
        f"{ambiguity}. Took {best_format}, which alone spaces the dates evenly. "
        "If not, set `date_format`."
    )
    return best_format, [Notice(code="date_order_inferred", message=message)]


def _compute_regularity(dates: pl.Series) -> float:
    """Return the largest fraction of the time in `dates` that passes in steps of one bar length.

    Only the steps in the prevailing direction count, so `dates` may ascend or descend.
    """
    steps = np.diff(dates.to_physical().to_numpy())
    spacings = max(steps[steps > 0], -steps[steps < 0], key=len)
    total_days = max(spacings.sum(), 1)
    return max(
        float(spacings[(spacings >= min_days) & (spacings <= max_days)].sum() / total_days)
        for min_days, max_days in _BAR_SPACING_RANGES
    )


def _correct_daylight_saving(cells: pl.Series, dates: ParsedDates) -> ParsedDates:
    """Add a day to the `dates` at 23:00 if all others are at 00:00, as London's are in UTC."""
    hour_template = r"(?i)[t ](?:%s):00(?::00)?(?:\.0+)? ?[z+ug-]"  # an hour, then a time zone
    if dates.date_format == "unix":
        hours = _parse_unix_seconds(cells) % _SECONDS_PER_DAY / 3600
        is_hour_23 = hours == 23
        is_midnight = hours == 0
    elif re.search(hour_template % "23|00", cells[0]):
        is_hour_23 = cells.str.contains(hour_template % "23")
        is_midnight = cells.str.contains(hour_template % "00")
    else:
        return dates
    if not (is_hour_23.any() and is_midnight.any() and (is_hour_23 | is_midnight).all()):
        return dates
    message = (
        f"The times are midnight, but for {is_hour_23.sum()} at 23:00, the first "
        f"{format_cell(cells.filter(is_hour_23)[0])}. "
        "Took those as the next midnight, in summer time."
    )
    return replace(
        dates,
        values=(dates.values.to_physical() + is_hour_23.cast(pl.Int32)).cast(pl.Date),
        warnings=[*dates.warnings, Notice(code="summer_time", message=message)],
    )


def _correct_utc_shift(cells: pl.Series, dates: ParsedDates) -> ParsedDates:
    """Add a day to UTC `dates` that run Sunday to Thursday, if they are midnights east of UTC."""
    if dates.date_format != "unix" and not re.search(r"(?i)(z|utc|gmt|\+00:?00)$", cells[0]):
        return dates
    iso_weekdays = set(dates.values.dt.weekday().unique())
    if 7 not in iso_weekdays or iso_weekdays & {5, 6}:
        return dates
    times = cells
    if dates.date_format == "unix":
        times = pl.from_epoch(_parse_unix_seconds(cells).cast(pl.Int64)).dt.to_string("T%T")
    values = dates.values
    message = "The times are in UTC and fall from Sunday to Thursday. "
    if times.str.contains(_EASTERN_MIDNIGHT).all():
        values = (values.to_physical() + 1).cast(pl.Date)
        message += "Took them as midnights east of UTC, and so each date as the next day."
    else:
        message += "Took the market as open on Sundays. If it is not, write its local dates."
    warning = Notice(code="utc_dates", message=message)
    return replace(dates, values=values, warnings=[*dates.warnings, warning])
