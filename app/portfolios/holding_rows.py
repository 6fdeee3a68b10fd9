"""Classification of the rows of a file of holdings as tickers, cash, totals or notes."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from volvane.app.portfolios.file_schemas import SizeType
from volvane.app.portfolios.holdings_table import HoldingsTable
from volvane.app.portfolios.symbol_matching import SymbolMatcher
from volvane.app.prices.parsing.cell_grid import format_cell, format_cell_list
from volvane.app.prices.parsing.numbers import ParsedNumbers
from volvane.core.errors import InputError, Notice

_CURRENCIES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|"
    "HKD|SGD|CNY|CNH|INR|KRW|TWD|BRL|MXN|ZAR"
)
_CURRENCY = re.compile(rf"(?i)(?<![a-z])({_CURRENCIES})(?![a-z])")
_CASH = re.compile(
    r"(?i)(?<![a-z])(cash|money market|sweep|pending activity|bargeld|liquidit\w+|barbestand"
    rf"|kasse|esp[eè]ces|efectivo|got[oó]wka)(?![a-z])|^({_CURRENCIES})$"
    r"|^[a-z]{4,6}\*\*$"  # brokers mark an account's sweep fund with two asterisks
)
_TOTAL_WORDS = (
    r"(sub-?)?totals?|totale|totaal|totaux|sum|summe|gesamt\w*|suma|razem|net asset value"
)
_TOTAL_WORD = re.compile(rf"(?i)\b({_TOTAL_WORDS})\b")
_TOTAL_SUBJECTS = "grand|net|account|portfolio|fund|assets|holdings|positions|market|value"
_PLAIN_TOTAL = re.compile(rf"(?i)(\W*({_TOTAL_WORDS}|{_TOTAL_SUBJECTS})\b){{1,4}}\W*")
_UNSPLIT_LINE = re.compile(r"(\S{1,40}?)[\s,;|:=]{1,9}[-+(]?[0-9.,]{1,30} ?%?\)?")
_SHORT_SIDES = frozenset({"short", "sell", "sold", "s"})
_MAX_NAMED_ROWS = 10


@dataclass(frozen=True, kw_only=True)
class HoldingRow:
    """A row that is a position.

    Attributes:
        line_number: Its line in the file.
        symbol: Its stored ticker, or None for cash.
        sizes: Its signed number in each column of sizes, where it has one.
        details: Its cell in each column of `HoldingsTable.detail_columns`. Cash that is named after
            a currency has that `currency`.
    """

    line_number: int
    symbol: str | None
    sizes: dict[SizeType, float]
    details: dict[str, str]


def extract_holding_rows(
    layout: HoldingsTable, numbers: dict[SizeType, ParsedNumbers], matcher: SymbolMatcher
) -> tuple[list[HoldingRow], list[Notice]]:
    """Return the positions in `layout`, whose sizes are `numbers`, and how rows were interpreted.

    Raises:
        InputError: If a row has a size but is neither a ticker, cash nor a total, or if it is a
            ticker without a size.
    """
    table = layout.table
    values = {size_type: column.values.to_list() for size_type, column in numbers.items()}
    rows = []
    totals = _TotalDetector()
    notes: dict[str, list[str]] = {"cash": [], "matched": [], "unsized": [], "unknown": []}
    for index, line_number in enumerate(table.line_numbers.tolist()):
        cells = table.grid.get_row(table.data_rows[index])
        name = cells[layout.symbol_column]
        sizes = {key: column[index] for key, column in values.items() if column[index] is not None}
        if name not in matcher.symbols and totals.accept_total(name, cells, sizes):
            continue
        row_type = _classify_position(name, cells, matcher)
        if row_type is not None:
            _validate_sizes(numbers, index, line_number, must_have_size=row_type == "ticker")
        if not sizes:
            _reject_unsplit_line(name, line_number, matcher)
            notes["unsized"] += [name] if re.fullmatch(r"\w\S{0,19}", name) else []
            continue
        if row_type is None:
            notes["unknown"].append(
                f"{format_cell(name or next(filter(None, cells)))} (line {line_number})"
            )
            continue
        symbol = matcher.find_symbol(name) if row_type == "ticker" else None
        if symbol is None:
            notes["cash"].append(name or next(filter(_CASH.search, cells)))
        elif symbol != name:
            notes["matched"].append(f"{name} as {symbol}")
        rows.append(_build_row(layout, cells, line_number=line_number, symbol=symbol, sizes=sizes))
        totals.add_position(rows[-1])
    if notes["unknown"]:
        raise InputError(
            f"There is no ticker {_join_names(notes['unknown'])}. Store the prices of each first, "
            "or correct its name. Call a row Cash if it is cash."
        )
    return rows, _build_warnings(notes)


def _build_row(
    layout: HoldingsTable,
    cells: list[str],
    *,
    line_number: int,
    symbol: str | None,
    sizes: dict[SizeType, float],
) -> HoldingRow:
    details = {role: cells[column] for role, column in layout.detail_columns.items()}
    if symbol is None and (currency := _CURRENCY.search(cells[layout.symbol_column])):
        details["currency"] = currency[0]
    if details.get("side", "").casefold() in _SHORT_SIDES:
        sizes = {size_type: -abs(size) for size_type, size in sizes.items()}
    return HoldingRow(line_number=line_number, symbol=symbol, sizes=sizes, details=details)


class _TotalDetector:
    """Tells rows of totals from holdings with names such as Vanguard Total Bond Market."""

    def __init__(self) -> None:
        self._grand_totals: dict[SizeType, float] = defaultdict(float)
        self._subtotals: dict[SizeType, float] = defaultdict(float)
        self._cash_totals: dict[SizeType, float] = defaultdict(float)

    def add_position(self, row: HoldingRow) -> None:
        """Count `row` towards the totals below it."""
        for size_type, size in row.sizes.items():
            self._cash_totals[size_type] += size if row.symbol is None else 0
            self._grand_totals[size_type] += size
            self._subtotals[size_type] += size

    def accept_total(self, name: str, cells: list[str], sizes: dict[SizeType, float]) -> bool:
        """Return whether the row `cells` is a total, and if it is, start a new subtotal."""
        texts = [text for text in _list_names(name, cells) if re.search(r"[^\W\d]", text)]
        total_texts = list(filter(_TOTAL_WORD.search, texts))
        is_sum = any(
            math.isclose(size, totals[size_type], rel_tol=0.005)  # the rows are rounded
            for size_type, size in sizes.items()
            for totals in (self._grand_totals, self._subtotals, self._cash_totals)
        )
        is_total = any(map(_PLAIN_TOTAL.fullmatch, total_texts)) or (
            is_sum and bool(total_texts or not (name or texts))
        )
        if is_total:
            self._subtotals.clear()
        return is_total


def _list_names(name: str, cells: list[str]) -> list[str]:
    """Return the cells that say what a row is: its `name`, or all if that is blank."""
    return [name] if re.search(r"\w", name) else cells


def _classify_position(
    name: str, cells: list[str], matcher: SymbolMatcher
) -> Literal["ticker", "cash"] | None:
    """Classify the row `cells`, which has `name` in the column of symbols."""
    if name in matcher.symbols:  # CASH and USD are also tickers
        return "ticker"
    if any(map(_CASH.search, _list_names(name, cells))):
        return "cash"
    if matcher.find_symbol(name):
        return "ticker"
    return "cash" if any("money market" in cell.casefold() for cell in cells) else None


def _validate_sizes(
    numbers: dict[SizeType, ParsedNumbers], index: int, line_number: int, *, must_have_size: bool
) -> None:
    for column in numbers.values():
        value = column.values[index]
        if column.is_invalid[index] or (value is not None and math.isinf(value)):
            raise InputError(
                f"Line {line_number}: {format_cell(column.cells[index])} is not a number like "
                f"1234{column.decimal_mark}5."
            )
    if must_have_size and all(column.values[index] is None for column in numbers.values()):
        raise InputError(f"Line {line_number} has a ticker but no size. Write 0 if none is held.")


def _reject_unsplit_line(name: str, line_number: int, matcher: SymbolMatcher) -> None:
    """Raise `InputError` if the cell `name` is a whole holding, typed with another separator."""
    match = _UNSPLIT_LINE.fullmatch(name)
    if match and (matcher.find_symbol(match[1]) or _CASH.search(match[1]) or name.endswith("%")):
        raise InputError(
            f"Line {line_number}: separate the name and the size in {format_cell(name)} as the "
            "other lines do."
        )


def _join_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_NAMED_ROWS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_NAMED_ROWS]) + suffix


def _build_warnings(notes: dict[str, list[str]]) -> list[Notice]:
    warnings = []
    if names := [name for name in notes["cash"] if name.casefold() != "cash"]:
        warnings.append(
            Notice(code="read_as_cash", message=f"Read {format_cell_list(names)} as cash.")
        )
    if notes["matched"]:
        warnings.append(
            Notice(code="symbol_matched", message=f"Read {_join_names(notes['matched'])}.")
        )
    if notes["unsized"]:
        message = f"Left out the rows without a size: {format_cell_list(notes['unsized'])}."
        warnings.append(Notice(code="rows_skipped", message=message))
    return warnings
