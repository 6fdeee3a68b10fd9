"""Building a form's controls and request, and resolving that request as a submission would."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from volvane.app.db.database import Database
from volvane.app.errors import FieldError
from volvane.app.web.forms.builder import apply_list_action, build_object
from volvane.app.web.forms.choices import StoredChoices
from volvane.app.web.forms.elements import UNSET, Element, iterate_elements
from volvane.app.web.forms.fields import FormContext, FormField
from volvane.app.web.forms.json_schema import get_inlined_schema
from volvane.app.web.forms.messages import MISSING_MESSAGE, place_errors, reword_error
from volvane.app.web.forms.text_values import format_display_text
from volvane.app.web.forms.widgets import build_field
from volvane.core.base_model import Record
from volvane.core.errors import InputError, Notice

_MAX_ERRORS = 20
_MAX_DEFAULT_LENGTH = 120


class Resolution(NamedTuple):
    """A request as JSON with every default filled in, and the warnings about its inputs."""

    request: dict[str, Any]
    warnings: Sequence[Notice] = ()


@dataclass(frozen=True, kw_only=True)
class RequestForm[Request: Record]:
    """A form for one API call.

    Attributes:
        schema: Validates the request, and determines the controls.
        resolve: Fills in the defaults that depend on stored data. Raises `InputError`.
        method: With `api_path`, the call that the browser makes.
        update_path: The route that renders the form again, from a `FormDraft`.
        excluded_fields: The top-level fields that have no control.
        base_body: What to send for the fields that are left empty, so that a PATCH resets them.
    """

    schema: type[Request]
    resolve: Callable[[Database, Request], Resolution]
    method: str = "POST"
    api_path: str
    update_path: str
    excluded_fields: Collection[str] = ()
    base_body: dict[str, Any] = field(default_factory=dict)


class FormDraft(Record):
    """The state of a form in the browser."""

    entries: dict[str, list[str]]
    """The text of each control, by name."""
    action: str = ""
    """The action of the button that was pressed."""
    is_submitting: bool = False
    """Whether to show that required fields are empty."""
    errors: list[FieldError] = []  # noqa: RUF012 - pydantic copies defaults
    """The errors with which the API rejected the request."""


@dataclass(frozen=True, kw_only=True)
class FormView:
    """What the template `request.html` renders.

    Attributes:
        body: The JSON text of the request that `elements` show.
        is_valid: Whether the browser may send `body`.
        messages: The errors that belong to no control.
    """

    form: RequestForm[Any]
    elements: Sequence[Element]
    body: str
    is_valid: bool
    messages: Sequence[str]
    warnings: Sequence[Notice]


@dataclass
class _Evaluation:
    resolution: Resolution | None = None
    errors: list[FieldError] = field(default_factory=list)


def build_form_view(
    form: RequestForm[Any], database: Database, state: FormDraft | dict[str, Any]
) -> FormView:
    """Build `form` from `state`: the browser's draft, or the JSON request to start from."""
    draft = state if isinstance(state, FormDraft) else FormDraft(entries={})
    entries = apply_list_action(draft.entries, draft.action)
    root = FormField(
        context=FormContext(entries, StoredChoices(database), build_field),
        path="",
        schema=get_inlined_schema(form.schema),
        initial=UNSET if isinstance(state, FormDraft) else state,
    )
    elements, request = build_object(root, form.excluded_fields)
    request = {} if request is UNSET else request
    has_parse_errors = any(element.error for element in iterate_elements(elements))
    evaluation = _evaluate_request(form, database, request)
    # A control that does not parse is left out of the request, which can cause other errors.
    shown_errors = [
        error
        for error in [*evaluation.errors, *draft.errors]
        if draft.is_submitting or not error.message.startswith(MISSING_MESSAGE)
        if error.field or not has_parse_errors
    ]
    resolution = evaluation.resolution or _resolve_valid_part(form, database, request, evaluation)
    _show_defaults(elements, resolution.request if resolution else {})
    return FormView(
        form=form,
        elements=elements,
        body=json.dumps(form.base_body | request),
        is_valid=not has_parse_errors and not evaluation.errors,
        messages=place_errors(elements, shown_errors),
        warnings=evaluation.resolution.warnings if evaluation.resolution else (),
    )


def _evaluate_request(form: RequestForm[Any], database: Database, request: object) -> _Evaluation:
    try:
        return _Evaluation(form.resolve(database, form.schema.model_validate(request)))
    except ValidationError as error:
        errors = [
            reword_error(".".join(map(str, details["loc"])), details["msg"])
            for details in error.errors()[:_MAX_ERRORS]
        ]
        return _Evaluation(errors=errors)
    except InputError as error:
        return _Evaluation(errors=[reword_error(error.field or "", str(error))])


def _resolve_valid_part(
    form: RequestForm[Any], database: Database, request: dict[str, Any], evaluation: _Evaluation
) -> Resolution | None:
    """Resolve `request` without the fields that have errors, so that defaults can be shown."""
    for error in evaluation.errors:
        request = remove_field(request, error.field.split("."))
    return _evaluate_request(form, database, request).resolution


def remove_field(value: Any, segments: Sequence[str]) -> Any:
    """Return the JSON `value` without the path `segments`. A name applies to each list item."""
    name, *deeper_segments = segments
    if isinstance(value, list):
        item_segments = deeper_segments if name.isdecimal() else segments
        return [remove_field(item, item_segments) for item in value] if item_segments else value
    if not isinstance(value, dict) or name not in value:
        return value
    if deeper_segments and isinstance(value[name], dict | list):
        return value | {name: remove_field(value[name], deeper_segments)}
    return {key: item for key, item in value.items() if key != name}


def _show_defaults(elements: Sequence[Element], resolved_request: dict[str, Any]) -> None:
    """Show each empty control's value in `resolved_request`. No default comes from elsewhere."""
    for element in iterate_elements(elements):
        if element.shows_default:
            value = _look_up_field(resolved_request, element.path.split("."))
            text = "" if value is None else format_display_text(value)
            element.default_text = text if len(text) <= _MAX_DEFAULT_LENGTH else ""


def _look_up_field(value: Any, segments: Sequence[str]) -> Any:
    """Return the value at the path `segments`, or None. A name needs all list items to agree."""
    if not segments:
        return value
    name, *deeper_segments = segments
    if isinstance(value, dict):
        return _look_up_field(value.get(name), deeper_segments)
    if not isinstance(value, list) or not value:
        return None
    if name.isdecimal():
        return _look_up_field(value[int(name)], deeper_segments) if int(name) < len(value) else None
    first, *others = (_look_up_field(item, segments) for item in value)
    return first if all(other == first for other in others) else None
