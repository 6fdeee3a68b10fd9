"""The widgets of strategies, and of the axes of a map."""

import math
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from volvane.app.schemas.models import JsonSchema
from volvane.app.web.forms.builder import build_list
from volvane.app.web.forms.elements import UNSET, FormPart
from volvane.app.web.forms.fields import FormField, build_select, build_text_input, merge_parts
from volvane.app.web.forms.json_schema import (
    NUMERIC_TYPES,
    get_inlined_schema,
    get_item_schema,
    is_numeric,
    list_variants,
)
from volvane.app.web.forms.labels import format_hint
from volvane.app.web.forms.model_widgets import get_selected_model_name
from volvane.core.base_model import Record
from volvane.core.models import MODELS
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies import STRATEGIES

_REQUEST_AXES = {"initial_volatility": {"default": 0.3}, "correlation": {"default": 0.4}}
_AXIS_MULTIPLIERS = (0.5, 0.75, 1, 1.25, 1.5, 2)
_AXIS_VALUES_AROUND_ZERO = (0, 0.2, 0.4, 0.6, 0.8, 1)
_AXIS_INTEGERS_AROUND_ONE = (0, 1, 2, 3, 5)


def build_strategy(field: FormField) -> FormPart:
    """Show the one strategy of a job."""
    return field.wrap_in_fieldset(_build_strategy_settings(field, allows_sweep=False))


def build_strategy_list(field: FormField) -> FormPart:
    """Show a list of strategies. If the items are sweeps, each number may be a list."""
    allows_sweep = (get_item_schema(field.schema) or {}).get("type") == "object"
    return build_list(field, lambda item: _build_strategy_settings(item, allows_sweep=allows_sweep))


def _build_strategy_settings(field: FormField, *, allows_sweep: bool) -> FormPart:
    if isinstance(field.initial, str):
        field = replace(field, initial={"name": field.initial})
    name_part = build_select(
        field.get_property("name", label="Strategy", schema={}), STRATEGIES.keys()
    )
    if str(name_part.value) not in STRATEGIES:
        return merge_parts({"name": name_part})
    schema = get_inlined_schema(STRATEGIES[name_part.value])
    name_part.control.hint = format_hint(schema["description"])
    properties = {
        name: _allow_list(setting) if allows_sweep else setting
        for name, setting in schema["properties"].items()
        if name != "name"
    }
    strategy = replace(field, schema=schema | {"properties": properties})
    parts = {name: strategy.build_property(name) for name in properties}
    label = "Settings: several numbers in a field make a sweep" if allows_sweep else "Settings"
    collapsed = field.collapse_elements(label, merge_parts(parts).elements)
    return FormPart(
        [*name_part.elements, *collapsed], merge_parts({"name": name_part} | parts).value
    )


def _allow_list(schema: JsonSchema) -> JsonSchema:
    if not is_numeric(schema):
        return schema
    members = [*schema.get("anyOf", [schema]), {"type": "array", "items": schema}]
    return {"anyOf": members} | {
        key: schema[key] for key in schema.keys() & {"default", "description"}
    }


def build_axis(field: FormField) -> FormPart:
    """Show an axis of a map: a menu of what can vary, and its values, which start as a range."""
    candidates = _list_axis_candidates(field)
    axis = replace(field, schema=list_variants(field.schema)[0])
    parameter = build_select(
        axis.get_property("parameter"),
        candidates.keys(),
        unset_label=None if field.is_required else "None",
        unknown_label="not in this model or strategy",
    )
    if parameter.value is UNSET:
        return field.wrap_in_fieldset(parameter)
    schema = candidates.get(str(parameter.value), {})
    values = axis.get_property("values", schema={"type": "array", "items": {"type": "number"}})
    if values.initial is UNSET:
        values = replace(values, initial=_suggest_axis_values(schema))
    # The model's example stands for the parameter's unit, as in `build_parameters`.
    example = MODELS[get_selected_model_name(field)].example_parameters.get(str(parameter.value))
    dependency = values.reset_on_change(f"{parameter.value} {example}") if schema else None
    part = merge_parts({"parameter": parameter, "values": build_text_input(values)})
    elements = [*part.elements, dependency] if dependency else part.elements
    return field.wrap_in_fieldset(FormPart(elements, part.value))


def _list_axis_candidates(field: FormField) -> dict[str, JsonSchema]:
    """Return the schema of each number that can vary, with its current value as `default`."""
    strategy = field.read_sibling("strategy") or {}
    candidates = _list_model_candidates(field)
    if strategy_type := STRATEGIES.get(str(strategy.get("name"))):
        candidates |= _list_numeric_fields(strategy_type, strategy, candidates)
    return candidates | _list_numeric_fields(
        Portfolio, field.read_sibling("portfolio") or {}, candidates
    )


def _list_model_candidates(field: FormField) -> dict[str, JsonSchema]:
    """Return the axes of the model, or of the first asset's. A risk report's are not known here."""
    [source, *_] = field.read_sibling("asset_models") or [
        {name: field.read_sibling(name) for name in ("calibration", "model", "parameters")}
    ]
    fit = field.context.choices.get_fit(source.get("calibration"))
    parameters = (fit.parameters if fit else source.get("parameters")) or {}
    candidates = {}
    if model := MODELS.get(str(fit.model if fit else source.get("model"))):
        values = dict(model.example_parameters) | parameters
        candidates = _list_numeric_fields(model.parameter_schema, values, excluded_names=())
    candidates |= {
        name: {"default": value} for name, value in parameters.items() if name not in candidates
    }
    return candidates | _REQUEST_AXES


def _list_numeric_fields(
    record_type: type[Record], values: Mapping[str, Any], excluded_names: Container[str]
) -> dict[str, JsonSchema]:
    return {
        name: variant | {"default": values.get(name, schema.get("default"))}
        for name, schema in get_inlined_schema(record_type)["properties"].items()
        for variant in list_variants(schema)
        if variant.get("type") in NUMERIC_TYPES and name not in excluded_names
    }


def _suggest_axis_values(schema: JsonSchema) -> list[float]:
    """Return values around the `default` of `schema` that have its type, within its bounds."""
    center = schema.get("default")
    if not isinstance(center, int | float) or not math.isfinite(2 * center):
        center = 0
    values: list[float] = [float(f"{center * factor:.3g}") for factor in _AXIS_MULTIPLIERS]
    if schema.get("type") == "integer":
        values = [*map(round, values)] if center > 2 else [*_AXIS_INTEGERS_AROUND_ONE]
    elif center == 0:
        values = [*_AXIS_VALUES_AROUND_ZERO]
    return sorted(
        {
            value
            for value in values
            if schema.get("minimum", -math.inf) <= value <= schema.get("maximum", math.inf)
            and schema.get("exclusiveMinimum", -math.inf) < value
            and value < schema.get("exclusiveMaximum", math.inf)
        }
    )
