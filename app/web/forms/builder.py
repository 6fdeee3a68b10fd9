"""The controls of objects and lists, and of any field that has no widget of its own."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from volvane.app.web.forms.elements import UNSET, Button, Element, FormPart, Hidden
from volvane.app.web.forms.fields import (
    Entries,
    FormField,
    Widget,
    build_select,
    build_text_input,
    merge_parts,
)
from volvane.app.web.forms.json_schema import (
    get_item_schema,
    is_nullable,
    list_constants,
    list_variants,
)
from volvane.app.web.forms.labels import format_item_label

# These fields come first, in this order, and then the other required ones. The rest are collapsed.
_PRIMARY_FIELDS = (
    *("name", "kind", "tickers", "portfolios", "cron", "timezone", "provider", "calibration"),
    *("ticker", "series", "benchmarks", "holdings", "weight", "units", "value", "model", "method"),
    *("window_years", "every", "horizon", "levels", "paths", "steps", "preset", "parameters"),
    *("models", "methods", "x", "y", "strategy", "strategies", "portfolio", "cost_bps"),
    *("fill_lag", "cash_rate", "scenarios", "request"),
)
_MAX_UNCOLLAPSED_PROPERTIES = 5
_MAX_LIST_ITEMS = 50  # a longer list is shown as JSON
_LIST_ACTION = re.compile(
    r"add (?P<grown>\S+)|remove (?P<shrunk>\S+)\.(?P<index>\d{1,4})", re.ASCII
)


def build_generic_field(field: FormField) -> FormPart:
    """Choose the controls of `field` from its schema alone."""
    variants = list_variants(field.schema)
    if len(variants) == 1 and "properties" in variants[0]:
        object_field = replace(field, schema=variants[0])
        if is_nullable(field.schema):
            return _build_optional_object(object_field)
        return field.wrap_in_fieldset(build_object(object_field))
    item_schema = get_item_schema(field.schema)
    if item_schema is not None and "properties" in item_schema:
        return build_list(field, build_list_item)
    if all(list_constants(variant) for variant in variants):
        unset_label = "None" if field.name == "preset" else "Default"
        choices = list_constants(field.schema)
        return build_select(field, choices, unset_label=None if field.is_required else unset_label)
    return build_text_input(field)


def build_object(field: FormField, excluded_names: Collection[str] = ()) -> FormPart:
    """Show each property of the object `field`, other than `excluded_names` and constants."""
    properties = {
        name: schema
        for name, schema in field.schema.get("properties", {}).items()
        if name not in excluded_names and not schema.get("readOnly")
    }
    field = replace(field, schema=field.schema | {"properties": properties})
    names = [name for name, schema in properties.items() if "const" not in schema]
    required_names = field.schema.get("required", ())
    # A stored portfolio is an alternative to holdings, and so precedes them.
    leading_names = ["portfolio"] if "holdings" in names else []
    primary_names = [
        name
        for name in dict.fromkeys([*leading_names, *_PRIMARY_FIELDS, *required_names])
        if name in names and not (name == "series" and "ticker" in names)  # its long form
    ]
    is_small = len(names) <= _MAX_UNCOLLAPSED_PROPERTIES and "options" not in names
    if not primary_names or (field.path and is_small):
        return merge_parts({name: field.build_property(name) for name in names})
    parts = {name: field.build_property(name) for name in [*primary_names, *names]}
    merged = merge_parts(parts)
    primary = merge_parts({name: parts.pop(name) for name in primary_names})
    label = f"More {field.label.lower()} settings" if field.name == "portfolio" else "More settings"
    collapsed = field.collapse_elements(label, merge_parts(parts).elements)
    return FormPart([*primary.elements, *collapsed], merged.value)


def _build_optional_object(field: FormField) -> FormPart:
    """Show an object below a menu that sets it, as `{}` differs from null."""
    is_set = isinstance(field.initial, dict)
    menu_field = replace(field, initial="set" if is_set else UNSET)
    menu = build_select(menu_field, {"set": "Set below"}, unset_label="As by default")
    if menu.value is UNSET:
        return menu
    part = field.wrap_in_fieldset(build_object(field))
    return FormPart([*menu.elements, *part.elements], {} if part.value is UNSET else part.value)


def build_list_item(item: FormField) -> FormPart:
    """Show an object in a list. A string is the API's shorthand for its first property."""
    if isinstance(item.initial, str):
        item = replace(item, initial={next(iter(item.schema["properties"])): item.initial})
    return build_object(item)


def build_list(field: FormField, build_item: Widget) -> FormPart:
    """Show each item of the list `field` with `build_item`, with buttons to add and remove."""
    initial_items = field.initial if isinstance(field.initial, list) else []
    if field.read_entry() is not None or len(initial_items) > _MAX_LIST_ITEMS:
        return build_text_input(field)
    item_count = len(initial_items) or int(field.is_required)
    item_count = _read_item_count(field.context.entries, field.path, default=item_count)
    item_label = format_item_label(field.label)
    elements: list[Element] = [Hidden(f"{field.path}:count", str(item_count))]
    values = []
    for index in range(item_count):
        item = FormField(
            context=field.context,
            path=f"{field.path}.{index}",
            schema=get_item_schema(field.schema) or {},
            label=f"{item_label} {index + 1}",
            initial=initial_items[index] if index < len(initial_items) else UNSET,
        )
        part = build_item(item)
        remove_button = Button("Remove", f"remove {item.path}")
        elements += item.wrap_in_fieldset(FormPart([*part.elements, remove_button])).elements
        values.append({} if part.value is UNSET else part.value)
    if item_count < _MAX_LIST_ITEMS:
        elements.append(Button(f"Add {item_label.lower()}", f"add {field.path}"))
    return field.wrap_in_fieldset(
        FormPart(elements, values or UNSET),
        hint="" if values else field.hint,
        shows_default=not values,
    )


def apply_list_action(entries: Entries, action: str) -> Entries:
    """Return `entries` after the `action` of a `Button`. Any other `action` changes nothing."""
    match = _LIST_ACTION.fullmatch(action)
    if match is None:
        return dict(entries)
    path = match["grown"] or match["shrunk"]
    item_count = _read_item_count(entries, path, default=0)
    if match["grown"]:
        return entries | {f"{path}:count": [str(item_count + 1)]}
    removed_index = int(match["index"])
    item_name = re.compile(rf"{re.escape(path)}\.(\d{{1,4}})\b(.*)", re.ASCII)
    remaining_entries = {}
    for name, values in entries.items():
        item = item_name.fullmatch(name)
        if item is None or int(item[1]) < removed_index:
            remaining_entries[name] = values
        elif int(item[1]) > removed_index:
            remaining_entries[f"{path}.{int(item[1]) - 1}{item[2]}"] = values
    return remaining_entries | {f"{path}:count": [str(max(item_count - 1, 0))]}


def _read_item_count(entries: Entries, path: str, default: int) -> int:
    texts: Sequence[str] = entries.get(f"{path}:count", ())
    is_number = texts and re.fullmatch(r"[0-9]{1,4}", texts[0])
    return min(int(texts[0]), _MAX_LIST_ITEMS) if is_number else default
