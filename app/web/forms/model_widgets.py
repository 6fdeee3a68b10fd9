"""The widgets that select a model, an earlier fit, a method, and what depends on them."""

from dataclasses import replace
from typing import Any

from volvane.app.jobs.calibration.source import CALIBRATION_SOURCES
from volvane.app.jobs.comparison.schemas import Contender
from volvane.app.jobs.risk_report.job_type import RISK_REPORT
from volvane.app.schemas.estimator_selection import EstimatorSelection
from volvane.app.schemas.models import DEFAULT_MODEL
from volvane.app.web.forms.builder import build_generic_field, build_list, build_list_item
from volvane.app.web.forms.elements import UNSET, FormPart
from volvane.app.web.forms.fields import (
    FormField,
    build_checkboxes,
    build_select,
    build_text_input,
    merge_parts,
)
from volvane.app.web.forms.json_schema import get_inlined_schema, is_nullable, list_constants
from volvane.app.web.forms.labels import format_hint
from volvane.core.models import MODELS
from volvane.core.models.base import CalibrationMethod


def get_selected_model_name(field: FormField) -> str:
    """Return the model of the fit or of the menu beside `field`, or else the default model."""
    fit = field.context.choices.get_fit(field.read_sibling("calibration"))
    name = fit.model if fit else field.read_sibling("model")
    return name if isinstance(name, str) and name in MODELS else DEFAULT_MODEL


def get_selected_method(field: FormField) -> CalibrationMethod[Any] | None:
    """Return the method in the menu beside `field`, if there is one."""
    name = field.read_sibling("method")
    return MODELS[get_selected_model_name(field)].methods.get(str(name)) if name else None


def is_fitting_prices(field: FormField) -> bool:
    """Return whether the job that has `field` fits prices, and not a stored or given model."""
    if field.read_sibling("calibration"):
        return False
    if field.parent is None or not field.has_sibling("series"):
        return not field.has_sibling("calibration")  # a batch or a comparison supplies them
    # The series cannot be built for this, as its controls depend on the method.
    series = field.parent.get_property("series")
    symbol = series.read_entry(".ticker")
    selection = series.initial if symbol is None else symbol
    return series.is_required or (selection is not UNSET and bool(selection))


def build_job_select(field: FormField) -> FormPart:
    """Show a menu of the latest fits or risk reports."""
    if field.name == "calibration":
        field = replace(field, schema={"description": "Start from a stored fit and its prices."})
    is_risk_report = field.name == "risk_report" or field.has_sibling("baseline")
    kinds = [RISK_REPORT.name] if is_risk_report else CALIBRATION_SOURCES
    choices = field.context.choices.list_job_labels(kinds, [field.read_entry() or field.initial])
    return build_select(field, choices, unset_label="None", unknown_label="deleted")


def build_fit_checkboxes(field: FormField) -> FormPart:
    """Show a checkbox for each of the latest fits."""
    initial_ids = field.initial if isinstance(field.initial, list) else []
    selected_ids = field.context.entries.get(field.path, initial_ids)
    choices = field.context.choices.list_job_labels(CALIBRATION_SOURCES, selected_ids)
    return build_checkboxes(field, choices) if choices else FormPart()


def build_model_select(field: FormField) -> FormPart:
    """Show a menu of models."""
    names = list_constants(field.schema) or [*MODELS]
    if field.initial is UNSET and field.schema.get("default"):
        field = replace(field, initial=field.schema["default"])
    is_optional = is_nullable(field.schema) and is_fitting_prices(field)
    part = build_select(field, names, unset_label="Default" if is_optional else None)
    if isinstance(part.value, str) and part.value in MODELS:
        part.control.hint = format_hint(MODELS[part.value].description)
    elif part.value is UNSET:
        part.control.hint = "Choose one to set its method and its options."
    return part


def build_method_select(field: FormField) -> FormPart:
    """Show a menu of the selected model's methods."""
    if not field.has_sibling("model"):
        return build_generic_field(field)
    if not (is_fitting_prices(field) and field.read_sibling("model")):
        return FormPart()
    model_name = get_selected_model_name(field)
    methods = MODELS[model_name].methods
    dependency = field.reset_on_change(model_name)
    is_contender = field.parent is not None and field.parent.schema["title"] == Contender.__name__
    default_name = (Contender if is_contender else EstimatorSelection).get_default_method(
        model_name
    )
    # A form with `window_years` refits a ticker, so its method must need only prices.
    can_fix_parameters = field.has_sibling("parameters") and not field.has_sibling("window_years")
    can_read_variance = field.has_sibling("pooled_series")
    names = [
        name
        for name, method in methods.items()
        if (can_fix_parameters or not method.takes_parameters)
        and (can_read_variance or not method.requires_variance)
    ]
    part = build_select(field, dict.fromkeys([default_name, *names]).keys())
    if method := methods.get(str(part.value)):
        part.control.hint = format_hint(method.description)
    return FormPart([*part.elements, dependency], part.value)


def build_method_checkboxes(field: FormField) -> FormPart:
    """Show a checkbox for each of the selected model's methods."""
    model_name = get_selected_model_name(field)
    dependency = field.reset_on_change(model_name)
    part = build_checkboxes(field, {name: name for name in MODELS[model_name].methods})
    return FormPart([*part.elements, dependency], part.value)


def build_scheme_select(field: FormField) -> FormPart:
    """Show a menu of the selected model's schemes of simulation."""
    if not (field.read_sibling("model") or field.read_sibling("calibration")):
        return FormPart()
    schemes = MODELS[get_selected_model_name(field)].simulator.schemes
    dependency = field.reset_on_change(" ".join(schemes))
    part = build_select(field, [*schemes], unset_label="Default")
    return FormPart([*part.elements, dependency], part.value)


def build_parameters(field: FormField) -> FormPart:
    """Show the selected model's parameters, if the job takes any. They start from an example."""
    method = get_selected_method(field)
    is_fitted = not method.takes_parameters if method else is_fitting_prices(field)
    if is_fitted:
        return FormPart()
    model_name = get_selected_model_name(field)
    model = MODELS[model_name]
    schema = get_inlined_schema(
        model.parameter_schema if method else model.simulator.parameter_schema
    )
    examples = dict(model.example_parameters)
    field = replace(field, schema=schema, initial=field.initial or UNSET)
    if field.initial is UNSET:
        field = replace(field, initial=examples)
    parts = {}
    for name in schema["properties"]:
        parameter = field.get_property(name, label=name)
        # Two models share a parameter, and its unit, if their examples agree on it.
        dependency = parameter.reset_on_change(str(examples.get(name)))
        part = build_text_input(parameter)
        parts[name] = FormPart([*part.elements, dependency], part.value)
    merged = merge_parts(parts)
    if isinstance(schema.get("additionalProperties"), dict):
        merged = _add_other_parameters(field, merged, model_name)
    return field.wrap_in_fieldset(merged)


def _add_other_parameters(field: FormField, declared: FormPart, model_name: str) -> FormPart:
    """Add one input for the parameters that the schema does not declare, such as `alpha_2`."""
    names = field.initial.keys() - field.schema["properties"].keys()
    other = field.get_property(
        "others",
        label="Other parameters",
        schema={
            "type": "object",
            "additionalProperties": {"type": "number"},
            "examples": [{"alpha_2": 0.01}],
        },
        initial={name: field.initial[name] for name in sorted(names)} or UNSET,
    )
    dependency = other.reset_on_change(model_name)
    part = build_text_input(other)
    values = [value for value in (part.value, declared.value) if isinstance(value, dict)]
    merged_values = {name: number for value in values for name, number in value.items()}
    return FormPart([*declared.elements, *part.elements, dependency], merged_values or UNSET)


def build_options(field: FormField) -> FormPart:
    """Show the options of the selected method, or of each selected method of a study."""
    methods = MODELS[get_selected_model_name(field)].methods
    if method := get_selected_method(field):
        return _build_method_options(field, method, field.read_sibling("method"))
    if field.has_sibling("method"):
        return FormPart()
    default_name = MODELS[get_selected_model_name(field)].default_method
    if not field.has_sibling("methods"):
        return _build_method_options(field, methods[default_name], default_name)
    return merge_parts(
        {
            name: _build_method_options(field.get_property(name), methods[name], name)
            for name in field.read_sibling("methods") or [default_name]
            if name in methods
        }
    )


def _build_method_options(field: FormField, method: CalibrationMethod[Any], name: str) -> FormPart:
    dependency = field.reset_on_change(method.options_schema.__name__)
    options = replace(
        field, schema=get_inlined_schema(method.options_schema), label=f"Options of {name}"
    )
    part = merge_parts(
        {option: options.build_property(option) for option in options.schema["properties"]}
    )
    return options.wrap_in_fieldset(FormPart([*part.elements, dependency], part.value))


def build_contender_list(field: FormField) -> FormPart:
    """Show the models to compare, each with its method and its options."""
    schema = get_inlined_schema(Contender)
    return build_list(field, lambda item: build_list_item(replace(item, schema=schema)))
