"""The widgets that select prices: tickers, series and lists of them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from volvane.app.schemas.series import SeriesRequest
from volvane.app.web.forms.elements import UNSET, FormPart, Hidden
from volvane.app.web.forms.fields import FormField, build_select, build_text_input, merge_parts
from volvane.app.web.forms.json_schema import find_variant, get_inlined_schema, get_item_schema
from volvane.app.web.forms.model_widgets import get_selected_method
from volvane.app.web.forms.text_values import split_list

_ALL_SYMBOLS = "*"
_EARLIER_SERIES = "(earlier)"  # not a valid symbol
_SETTING_NAMES = ("periods_per_year", "clean", "splits", "name")


def build_ticker_select(field: FormField) -> FormPart:
    """Show a menu of the stored tickers."""
    symbols = field.context.choices.symbols
    unset_label = None if field.is_required and symbols else "None"
    field = replace(field, schema={})  # the API's description is about its shorthand
    return build_select(field, symbols, unset_label=unset_label, unknown_label="not stored")


def build_symbol_list(field: FormField) -> FormPart:
    """Show a list of symbols as text, with a menu that appends stored ones."""
    stored_symbols = field.context.choices.symbols
    text = field.read_entry()
    if text is None:
        text = ", ".join(field.initial) if isinstance(field.initial, list) else ""
    symbols = [*map(field.context.choices.match_symbol, split_list(text))]
    if added_symbol := field.read_entry(":add"):
        symbols += stored_symbols if added_symbol == _ALL_SYMBOLS else [added_symbol]
    symbols = [*dict.fromkeys(symbols)]
    choices = {symbol: symbol for symbol in stored_symbols if symbol not in symbols}
    control = field.create_control(
        "symbols",
        values=[", ".join(symbols)],
        choices={_ALL_SYMBOLS: "All tickers"} | choices if choices else {},
    )
    return FormPart([control], symbols or UNSET)


def build_shared_series(field: FormField, names: Sequence[str]) -> FormPart:
    """Show the settings `names`, which a batch or a schedule applies to each of its tickers."""
    series = replace(field, schema=get_inlined_schema(SeriesRequest))
    part = merge_parts({name: series.build_property(name) for name in names})
    return FormPart(series.collapse_elements("Price settings", part.elements), part.value)


def build_series(field: FormField) -> FormPart:
    """Show one series, or several tickers that share their dates and settings."""
    items = field.initial if isinstance(field.initial, list) else [field.initial]
    items = [item for item in items if isinstance(item, dict)]
    earlier_json = field.read_entry(":earlier")
    if items and not _can_show_as_tickers(items):
        earlier_json = json.dumps(field.initial)
        items = [{"ticker": _EARLIER_SERIES}]
    series = replace(
        field, schema=get_inlined_schema(SeriesRequest), initial=items[0] if items else UNSET
    )
    ticker = _build_first_ticker(field, series, has_earlier_series=earlier_json is not None)
    elements = [*ticker.elements]
    if earlier_json is not None:
        elements.append(Hidden(f"{field.path}:earlier", earlier_json))
    if ticker.value == _EARLIER_SERIES:
        return FormPart(elements, build_text_input(_select_earlier_json(field, earlier_json)).value)
    if ticker.value is UNSET:
        return FormPart(elements)
    other_tickers = FormPart()
    if get_item_schema(field.schema) is not None:
        other_tickers = _build_other_tickers(series, [item["ticker"] for item in items[1:]])
    settings = _build_series_settings(field, series)
    shared_values = {} if settings.value is UNSET else settings.value
    symbols = [ticker.value, *([] if other_tickers.value is UNSET else other_tickers.value)]
    values = [{"ticker": symbol} | shared_values for symbol in symbols]
    is_list = len(values) > 1 or not find_variant(field.schema, type="object")
    part = FormPart(
        [*elements, *other_tickers.elements, *settings.elements], values if is_list else values[0]
    )
    title = "Prices" if field.name == "series" else field.label
    return replace(field, label=title).wrap_in_fieldset(part)


def _can_show_as_tickers(items: list[dict[str, Any]]) -> bool:
    """Return whether `items` are stored tickers whose other fields are the same."""
    settings = [item | {"ticker": None} for item in items]
    return all(item.get("ticker") for item in items) and settings.count(settings[0]) == len(items)


def _select_earlier_json(field: FormField, earlier_json: str | None) -> FormField:
    context = replace(field.context, entries={field.path: [earlier_json or ""]})
    return replace(field, context=context)


def _build_first_ticker(
    field: FormField, series: FormField, *, has_earlier_series: bool
) -> FormPart:
    choices = {symbol: symbol for symbol in field.context.choices.symbols}
    if has_earlier_series:
        choices = {_EARLIER_SERIES: "The prices of the earlier job"} | choices
    # A job that takes either prices or a fit needs prices while no fit is selected.
    is_required = field.is_required or (
        field.has_sibling("calibration") and not field.has_sibling("parameters")
    )
    label = "Ticker" if field.name == "series" else field.label
    if field.name == "series" and field.has_sibling("ticker"):
        label = "Or a ticker with its own settings"
    ticker = series.get_property("ticker", label=label, schema={})
    unset_label = None if is_required and choices else "None"
    part = build_select(ticker, choices, unset_label=unset_label, unknown_label="not stored")
    if is_required and part.value is UNSET:
        part.control.error = "Add a ticker first."
    return part


def _build_other_tickers(series: FormField, initial_symbols: list[str]) -> FormPart:
    hint = {"description": "For several assets. They share the dates and the settings."}
    part = build_symbol_list(
        series.get_property(
            "other_tickers", label="Other tickers", schema=hint, initial=initial_symbols
        )
    )
    if part.value is not UNSET:
        part.control.aliases = [
            f"{series.path}.{index + 1}{suffix}"
            for index in range(len(part.value))
            for suffix in ("", ".ticker")
        ]
    return part


def _build_series_settings(field: FormField, series: FormField) -> FormPart:
    """Show the dates and any observed variance, and collapse the other fields of `series`."""
    visible_parts = {name: series.build_property(name) for name in ("start", "end")}
    method = get_selected_method(field)
    if method and method.requires_variance:
        visible_parts["variance"] = _build_variance(series.get_property("variance"))
    other_parts = {name: series.build_property(name) for name in _SETTING_NAMES}
    collapsed = series.collapse_elements("More price settings", merge_parts(other_parts).elements)
    return FormPart(
        [*merge_parts(visible_parts).elements, *collapsed],
        merge_parts(visible_parts | other_parts).value,
    )


def _build_variance(field: FormField) -> FormPart:
    if isinstance(field.initial, list) or field.read_entry() is not None:
        return build_text_input(field)
    variance = replace(field, schema=find_variant(field.schema, title="VarianceTicker") or {})
    if variance.initial is UNSET:
        variance = replace(variance, initial={"unit": "percent"})
    parts = {name: variance.build_property(name) for name in ("ticker", "unit")}
    return field.wrap_in_fieldset(merge_parts(parts))
