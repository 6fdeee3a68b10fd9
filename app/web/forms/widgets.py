"""Which widget shows which field. A field that is not listed here gets generic controls."""

from dataclasses import replace

from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.portfolios.schemas import PORTFOLIO_NAME_PATTERN
from volvane.app.prices.providers import get_configured_providers
from volvane.app.schemas.fields import SYMBOL_PATTERN
from volvane.app.schemas.models import JsonSchema
from volvane.app.web.forms import model_widgets, series_widgets, trading_widgets
from volvane.app.web.forms.builder import build_generic_field, build_object
from volvane.app.web.forms.elements import UNSET, FormPart
from volvane.app.web.forms.fields import FormField, Widget, build_checkboxes, build_select
from volvane.app.web.forms.json_schema import (
    find_variant,
    get_inlined_schema,
    get_item_schema,
    list_constants,
)

# What a batch or a schedule supplies to each of its jobs, and what would replace that.
_SUBJECT_FIELDS = ("series", "pooled_series", "calibration", "previous", "parameters", "holdings")
# A field is left out while one of its alternatives has a value.
_ASSET_SOURCES = ("asset_models", "risk_report")
_ALTERNATIVES = {
    "asset_models": ("risk_report",),
    "calibration": _ASSET_SOURCES,
    "holdings": ("portfolio",),
    "model": ("calibration", *_ASSET_SOURCES),
    "parameters": ("calibration", *_ASSET_SOURCES),
    "series": ("calibration", "ticker"),
}
_SHARED_SERIES_FIELDS = ("start", "end", "periods_per_year", "clean")


def build_field(field: FormField) -> FormPart:
    """Build `field` with the widget for its name, or else for its type."""
    if any(field.read_sibling(name) for name in _ALTERNATIVES.get(field.name, ())):
        return FormPart()
    return (_WIDGETS_BY_NAME.get(field.name) or _select_widget_by_type(field.schema))(field)


def _select_widget_by_type(schema: JsonSchema) -> Widget:
    item_schema = get_item_schema(schema) or {}
    if any(find_variant(candidate, title="SeriesRequest") for candidate in (schema, item_schema)):
        return series_widgets.build_series
    if find_variant(schema, pattern=SYMBOL_PATTERN):
        return series_widgets.build_ticker_select
    if find_variant(item_schema, pattern=SYMBOL_PATTERN):
        return series_widgets.build_symbol_list
    if find_variant(schema, pattern=PORTFOLIO_NAME_PATTERN):
        return _build_portfolio_select
    if find_variant(item_schema, title="Contender"):
        return model_widgets.build_contender_list
    if find_variant(schema, title="Axis"):
        return trading_widgets.build_axis
    return build_generic_field


def _build_provider_select(field: FormField) -> FormPart:
    providers = [*get_configured_providers()]
    return build_select(field, providers, unset_label="None", unknown_label="not set up")


def _build_kind_select(field: FormField) -> FormPart:
    if not field.has_sibling("request"):
        return build_generic_field(field)
    titles = {name: JOB_TYPES[name].title for name in list_constants(field.schema)}
    default_name = field.schema.get("default")
    return build_select(field, ({default_name: ""} if default_name in titles else {}) | titles)


def _build_nested_request(field: FormField) -> FormPart:
    """Show the fields of the job type in the sibling `kind`, except for its subject."""
    job_type = JOB_TYPES.get(str(field.read_sibling("kind")))
    if job_type is None:
        return FormPart()
    dependency = field.reset_on_change(job_type.name)
    request = replace(field, schema=get_inlined_schema(job_type.request_schema))
    part = build_object(request, [*_SUBJECT_FIELDS, *["portfolio"] * job_type.takes_portfolio])
    series = FormPart()
    if job_type.takes_series:
        names = [name for name in _SHARED_SERIES_FIELDS if not field.has_sibling(name)]
        series = series_widgets.build_shared_series(request.get_property("series"), names)
    values = {} if part.value is UNSET else part.value
    if series.value is not UNSET:
        values |= {"series": series.value}
    elements = [*part.elements, *series.elements, dependency]
    return field.wrap_in_fieldset(FormPart(elements, values or UNSET))


def _runs_on_portfolios(field: FormField) -> bool:
    job_type = JOB_TYPES.get(str(field.read_sibling("kind")))
    return job_type is not None and job_type.takes_portfolio


def _build_ticker_setting(field: FormField) -> FormPart:
    """Show `field`, unless it belongs to a schedule whose job type runs on portfolios."""
    return FormPart() if _runs_on_portfolios(field) else _select_widget_by_type(field.schema)(field)


def _build_portfolio_checkboxes(field: FormField) -> FormPart:
    if not _runs_on_portfolios(field):
        return FormPart()
    return build_checkboxes(field, {name: name for name in field.context.choices.portfolio_names})


def _build_portfolio_select(field: FormField) -> FormPart:
    names = field.context.choices.portfolio_names
    return build_select(field, names, unset_label="None", unknown_label="not stored")


def _build_periods_per_year(field: FormField) -> FormPart:
    """Show the bars a year, unless the job's series has its own."""
    is_in_series = field.has_sibling("model") and model_widgets.is_fitting_prices(field)
    return FormPart() if is_in_series else build_generic_field(field)


def _build_pooled_series(field: FormField) -> FormPart:
    method = model_widgets.get_selected_method(field)
    return series_widgets.build_series(field) if method and method.requires_variance else FormPart()


_WIDGETS_BY_NAME: dict[str, Widget] = {
    "baseline": lambda _: FormPart(),  # the service derives it from `previous`
    "calibration": model_widgets.build_job_select,
    "kind": _build_kind_select,
    "marks": model_widgets.build_fit_checkboxes,
    "method": model_widgets.build_method_select,
    "methods": model_widgets.build_method_checkboxes,
    "model": model_widgets.build_model_select,
    "options": model_widgets.build_options,
    "parameters": model_widgets.build_parameters,
    "periods_per_year": _build_periods_per_year,
    "pooled_series": _build_pooled_series,
    "portfolios": _build_portfolio_checkboxes,
    "previous": model_widgets.build_job_select,
    "provider": _build_provider_select,
    "request": _build_nested_request,
    "risk_report": model_widgets.build_job_select,
    "scheme": model_widgets.build_scheme_select,
    "start": _build_ticker_setting,
    "strategies": trading_widgets.build_strategy_list,
    "strategy": trading_widgets.build_strategy,
    "tickers": _build_ticker_setting,
    "window_years": _build_ticker_setting,
}
