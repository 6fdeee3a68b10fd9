"""One field of a request while its form is built, and the basic controls that can show it."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from volvane.app.schemas.models import JsonSchema
from volvane.app.web.forms.choices import StoredChoices
from volvane.app.web.forms.elements import UNSET, Control, Element, FormPart, Group, Hidden
from volvane.app.web.forms.json_schema import (
    find_variant,
    get_item_schema,
    is_numeric,
    list_variants,
)
from volvane.app.web.forms.labels import format_hint, format_label
from volvane.app.web.forms.text_values import format_display_text, format_text, parse_text

type Entries = dict[str, list[str]]
type Widget = Callable[[FormField], FormPart]

_MAX_SINGLE_LINE_LENGTH = 60
_JSON_PREFIX = "json:"  # marks the value of an option that is not a string


@dataclass(frozen=True)
class FormContext:
    """What all the fields of a form share.

    Attributes:
        entries: The text of the page's controls, by name. Empty when the page is first rendered.
        choices: The stored tickers, fits and portfolios.
        build_field: Selects a field's widget, and calls it.
    """

    entries: Entries
    choices: StoredChoices
    build_field: Widget


@dataclass(frozen=True, kw_only=True)
class FormField:
    """A field of the request.

    Attributes:
        path: The dotted path in the request, which is empty for the request itself.
        initial: The value that its controls start from, if they are not on the page yet.
        parent: The object that has this field as a property.
    """

    context: FormContext
    path: str
    schema: JsonSchema
    label: str = ""
    initial: Any = UNSET
    is_required: bool = False
    parent: FormField | None = None
    _property_parts: dict[str, FormPart] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        """The last segment of `path`."""
        return self.path.rpartition(".")[2]

    @property
    def hint(self) -> str:
        """The schema's description, in the page's terms."""
        return format_hint(self.schema.get("description", ""))

    def get_property(self, name: str, **overrides: Any) -> FormField:
        """Return the field of the property `name` of this object."""
        schema = self.schema.get("properties", {}).get(name, {})
        is_date = name in ("start", "end") and find_variant(schema, format="date")
        child = FormField(
            context=self.context,
            path=f"{self.path}.{name}".removeprefix("."),
            schema=schema,
            label=format_label(f"{name}_date" if is_date else name),
            initial=self.initial.get(name, UNSET) if isinstance(self.initial, dict) else UNSET,
            is_required=name in self.schema.get("required", ()),
            parent=self,
        )
        return replace(child, **overrides)

    def build_property(self, name: str) -> FormPart:
        """Build the property `name` of this object, once."""
        if name not in self._property_parts:
            self._property_parts[name] = self.context.build_field(self.get_property(name))
        return self._property_parts[name]

    def has_sibling(self, name: str) -> bool:
        """Return whether the object that holds this field has the property `name`."""
        return self.parent is not None and name in self.parent.schema["properties"]

    def read_sibling(self, name: str) -> Any:
        """Return the value that the form shows for the sibling `name`, or None if it is unset."""
        if self.parent is None or not self.has_sibling(name):
            return None
        value = self.parent.build_property(name).value
        return None if value is UNSET else value

    def read_entry(self, suffix: str = "") -> str | None:
        """Return the text of the input `path` + `suffix`, or None if it is not on the page."""
        values = self.context.entries.get(self.path + suffix)
        return values[0].strip() if values else None

    def reset_on_change(self, dependency: str) -> Hidden:
        """Discard this field's entries if they were typed for another `dependency`.

        The returned input records `dependency`, and must be among the field's elements.
        """
        if self.read_entry(":for") not in (None, dependency):
            for name in [*self.context.entries]:
                if name == self.path or name.startswith((f"{self.path}.", f"{self.path}:")):
                    del self.context.entries[name]
        return Hidden(f"{self.path}:for", dependency)

    def create_control(self, kind: Any, **attributes: Any) -> Control:
        """Return a control with this field's path, label and hint, unless `attributes` differ."""
        defaults: dict[str, Any] = {"label": self.label, "hint": self.hint}
        return Control(kind=kind, path=self.path, **defaults | attributes)

    def wrap_in_fieldset(self, part: FormPart, **attributes: Any) -> FormPart:
        """Return `part` inside a fieldset with this field's label, unless it shows nothing."""
        if all(isinstance(element, Hidden) for element in part.elements):
            return part
        group = Group(
            kind="fieldset", path=self.path, label=self.label, children=part.elements, **attributes
        )
        return FormPart([group], part.value)

    def collapse_elements(self, label: str, elements: Sequence[Element]) -> Sequence[Element]:
        """Return `elements` inside a collapsed section, unless they show nothing."""
        if all(isinstance(element, Hidden) for element in elements):
            return elements
        return [Group(kind="details", path=f"{self.path}:more", label=label, children=elements)]


def merge_parts(parts: Mapping[str, FormPart]) -> FormPart:
    """Combine the `parts` of an object's properties. With no property set, it is unset."""
    values = {name: part.value for name, part in parts.items() if part.value is not UNSET}
    elements = [element for part in parts.values() for element in part.elements]
    return FormPart(elements, values or UNSET)


def build_text_input(field: FormField) -> FormPart:
    """Show `field` as text. Text that does not parse is an error, and leaves it unset."""
    text = field.read_entry()
    if text is None:
        text = "" if field.initial is UNSET else format_text(field.initial, field.schema)
    row_schema = get_item_schema(field.schema) or {}
    is_matrix = get_item_schema(row_schema) is not None and not is_numeric(field.schema)
    control = field.create_control(
        "textarea" if is_matrix or len(text) > _MAX_SINGLE_LINE_LENGTH else "text",
        values=[text],
        shows_default=not text,
        example="[[0.6, 0.4], [0.5, 0.5]]" if is_matrix else _format_example(field.schema),
    )
    try:
        return FormPart([control], parse_text(text, field.schema) if text else UNSET)
    except ValueError as error:
        control.error = str(error)
        return FormPart([control])


def _format_example(schema: JsonSchema) -> str:
    if find_variant(schema, format="date"):
        return "YYYY-MM-DD"
    examples = schema.get("examples") or list_variants(schema)[0].get("examples")
    return f"such as {format_display_text(examples[0])}" if examples else ""


def build_select(
    field: FormField,
    choices: Mapping[Any, str] | Iterable[Any],
    *,
    unset_label: str | None = None,
    unknown_label: str = "not available",
) -> FormPart:
    """Show `field` as a menu.

    Args:
        field: The field to show.
        choices: The values, or a mapping from each to its label.
        unset_label: The label of an option that leaves the field unset: "Default" is followed by
            the default. If None, there is no such option, and the first value is preselected.
        unknown_label: Marks a selected value that is not in `choices`. It stays selected.
    """
    if not isinstance(choices, Mapping):
        choices = {value: format_display_text(value) for value in choices}
    options = {_encode_option(value): label for value, label in choices.items()}
    if unset_label is not None:
        options = {"": unset_label} | options
    selected = field.read_entry()
    if selected is None and field.initial is not UNSET and field.initial is not None:
        selected = _encode_option(field.initial)
    selected = selected or next(iter(options), "")
    value = _decode_option(selected) if selected else UNSET
    if selected and selected not in options:
        suffix = "" if isinstance(value, list) else f" ({unknown_label})"  # a list is a sweep
        options[selected] = format_display_text(value) + suffix
    control = field.create_control(
        "select",
        values=[selected],
        choices=options,
        shows_default=unset_label == "Default" and not selected,
    )
    return FormPart([control], value)


def _encode_option(value: Any) -> str:
    return value if isinstance(value, str) else _JSON_PREFIX + json.dumps(value)


def _decode_option(text: str) -> Any:
    if text.startswith(_JSON_PREFIX):
        with suppress(ValueError, RecursionError):
            return json.loads(text.removeprefix(_JSON_PREFIX))
    return text


def build_checkboxes(field: FormField, choices: Mapping[str, str]) -> FormPart:
    """Show the list `field` as a checkbox for each of `choices`. With none checked, it is unset."""
    initial = field.initial if isinstance(field.initial, list) else []
    selected = [value for value in field.context.entries.get(field.path, initial) if value]
    unknown_choices = {value: value for value in selected if value not in choices}
    control = field.create_control(
        "checkboxes",
        values=selected,
        choices=dict(choices) | unknown_choices,
        shows_default=not selected,
    )
    return FormPart([control], [value for value in control.choices if value in selected] or UNSET)
