"""Converting between the text of a control and the JSON value of its field."""

import json
import math
import re
from contextlib import suppress
from datetime import date
from typing import Any

from volvane.app.schemas.models import JsonSchema
from volvane.app.web.forms.json_schema import (
    find_variant,
    get_item_schema,
    is_nullable,
    is_numeric,
    list_constants,
    list_variants,
)

_NULL_TEXT = "none"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,30}", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_COMMA_IN_NUMBER = re.compile(r"\d,\d")
# 8,12,16 and 0.95,0.99 can only be lists, unlike 0,5 and 1,000,000.
_UNSPACED_LIST = re.compile(r"(?!-?\d{1,3}(,\d{3})+(\.\d+)?$)(?!-?\d+,\d+$)[^\s;]+")
_COMMA_MESSAGE = (
    "A comma between digits is ambiguous. Write decimals with a point (0.5), thousands with no "
    "separator (1000), and a space after each comma of a list."
)


def split_list(text: str) -> list[str]:
    """Split `text` at commas, semicolons and white space."""
    return re.findall(r"[^\s,;]+", text)


def parse_text(text: str, schema: JsonSchema) -> Any:
    """Return the value of `schema` that the non-empty `text` stands for.

    Bounds are not checked here: validating the request does that.

    Raises:
        ValueError: `text` is malformed or ambiguous. The message is for the user.
    """
    variants = list_variants(schema)
    if all(_is_free_text(variant) for variant in variants):
        return text
    if text.startswith(("[", "{")):
        return _parse_json(text)
    if text.lower() == _NULL_TEXT and is_nullable(schema):
        return None
    for constant in list_constants(schema):
        if text.lower() == format_display_text(constant).lower():
            return constant
    if (item_schema := get_item_schema(schema)) is not None:
        items = _split_values(text)
        if len(items) > 1 or not is_numeric(schema):
            return [parse_text(item, item_schema) for item in items]
    return _parse_scalar(text, schema)


def format_text(value: Any, schema: JsonSchema) -> str:
    """Return text that `parse_text` converts to `value`: plain if possible, or else JSON."""
    if value is None and schema.get("default") is None:
        return ""
    text = format_display_text(value)
    with suppress(ValueError):
        if not text or parse_text(text, schema) == value:
            return text
    return json.dumps(value) if isinstance(value, list | dict) else text


def format_display_text(value: Any) -> str:
    """Format the JSON `value` as a user would type it."""
    match value:
        case None:
            return _NULL_TEXT
        case bool():
            return "yes" if value else "no"
        case float():
            return repr(value).removesuffix(".0")
        case list():
            return ", ".join(map(format_display_text, value))
        case {"name": str(name)} | {"ticker": str(name)} | {"model": str(name)}:
            return name
        case dict():
            return ", ".join(f"{key}: {format_display_text(item)}" for key, item in value.items())
    return str(value)


def _is_free_text(schema: JsonSchema) -> bool:
    return schema.get("type") == "string" and not schema.keys() & {"enum", "const", "format"}


def _split_values(text: str) -> list[str]:
    if _COMMA_IN_NUMBER.search(text) and not _UNSPACED_LIST.fullmatch(text):
        raise ValueError(_COMMA_MESSAGE)
    return split_list(text)


def _parse_scalar(text: str, schema: JsonSchema) -> Any:
    if is_numeric(schema) and _NUMBER.fullmatch(text):
        return _parse_number(text, schema)
    if find_variant(schema, format="date"):
        return _parse_date(text)
    if is_numeric(schema):
        _reject_number_notation(text)
    if find_variant(schema, title="CashTicker"):
        return {"ticker": text}
    if any(map(_is_free_text, list_variants(schema))):
        return text
    if mapping := find_variant(schema, type="object"):
        value_schema = mapping.get("additionalProperties")
        has_numbers = isinstance(value_schema, dict) and is_numeric(value_schema)
        return _parse_pairs(text, value_schema or {}) if has_numbers else _parse_json(text)
    expected = [*map(format_display_text, list_constants(schema))]
    if is_numeric(schema):
        expected.append("a number")
    if not expected:
        return _parse_json(text)
    raise ValueError(f"Enter {' or '.join(expected)}, not “{text[:40]}”.")


def _reject_number_notation(text: str) -> None:
    if _COMMA_IN_NUMBER.search(text):
        raise ValueError(_COMMA_MESSAGE)
    if text.endswith("%"):
        raise ValueError("Leave out the % sign. A rate is a fraction: 5% is 0.05.")


def _parse_number(text: str, schema: JsonSchema) -> float:
    if _INTEGER.fullmatch(text):
        return int(text)
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("The number is too large.")
    if find_variant(schema, type="number"):
        return number
    if not number.is_integer():
        raise ValueError("Enter a whole number.")
    return int(number)


def _parse_date(text: str) -> str:
    if not _ISO_DATE.fullmatch(text):
        raise ValueError("Write the date as year-month-day, such as 2018-02-28.")
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f"{text} is not a date of the calendar.") from None


def _parse_pairs(text: str, value_schema: JsonSchema) -> dict[str, Any]:
    """Parse "key: value, key: value". A key may contain colons."""
    if _COMMA_IN_NUMBER.search(text):
        raise ValueError(_COMMA_MESSAGE)
    pairs = {}
    for pair in filter(str.strip, re.split(r"[,;\n]", text)):
        key, _, value_text = (part.strip() for part in pair.rpartition(":"))
        if not key or not value_text or key in pairs:
            raise ValueError(
                "Write each name once, as name: number, with commas between the pairs."
            )
        pairs[key] = parse_text(value_text, value_schema)
    return pairs


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        raise ValueError('Enter valid JSON, such as {"name": [1, 2]}.') from None
