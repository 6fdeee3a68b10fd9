"""Placing a request's errors at their controls, in the page's terms."""

import re
from collections.abc import Iterable, Sequence

from volvane.app.errors import FieldError
from volvane.app.schemas.fields import SYMBOL_PATTERN, SYMBOL_RULE
from volvane.app.web.forms.elements import Control, Element, Group, iterate_elements
from volvane.app.web.forms.labels import remove_api_advice

MISSING_MESSAGE = "This is required."

# Pydantic's wording, which also reaches a form inside other errors, and the form's.
_REWORDINGS = {
    r"^Value error, ": "",
    r"^Field required": MISSING_MESSAGE,
    r"^String should match pattern " + re.escape(f"'{SYMBOL_PATTERN}'"): f"A symbol {SYMBOL_RULE}",
    r"^String should match pattern .*": "This has, or starts with, a character that is not allowed",
    r"^String should have at most": "Use at most",
    r"^\w+ should have (at \w+ \d+) items? after validation.*": r"Give \1",
    r"^(Extra inputs are not permitted|Unknown field)": "This name is unknown",
    r"Input should be greater than or equal to": "Enter at least",
    r"Input should be less than or equal to": "Enter at most",
    r"Input should be greater than": "Enter more than",
    r"Input should be less than": "Enter less than",
    r"Input should be a valid integer.*": "Enter a whole number",
    r"Input should be a valid dictionary.*": 'Enter names with values, such as {"name": 1}',
    r"Input should be an? (valid |finite )?": "Enter a ",
    r"Input should be": "Enter",
}
_FIELD_NAME = re.compile(r"`?\b[a-z]\w*(?:\.[a-z]\w*)*`?")


def reword_error(path: str, message: str) -> FieldError:
    """Return the error of the field `path`, with `message` in the form's words."""
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    return FieldError(field=path, message=message)


def place_errors(elements: Sequence[Element], errors: Iterable[FieldError]) -> list[str]:
    """Set each of `errors` on the control that settles it, and return the messages of the rest."""
    targets = [*iterate_elements(elements)]
    controls = [target for target in targets if isinstance(target, Control)]
    unplaced_messages = []
    for error in errors:
        target = _find_target(error, targets)
        scope = target.path.rpartition(".")[0] if target else ""
        message = _replace_field_names(remove_api_advice(error.message), controls, scope)
        message = f"{message.rstrip('.')}."
        if target is None:
            unplaced_messages.append(message)
        else:
            target.error = target.error or message
    return unplaced_messages


def _find_target(error: FieldError, targets: Sequence[Control | Group]) -> Control | Group | None:
    """Return the control at the longest prefix of the error's path, or the best one below it."""
    segments = error.field.split(".") if error.field else []
    for length in range(len(segments), 0, -1):
        path = ".".join(segments[:length])
        # The items of a list of series share their controls, whose paths have no index.
        for candidate_path in (path, re.sub(r"\.\d+(?=(\.\D[^.]*)*$)", "", path)):
            matches = [target for target in targets if _is_at_or_below(target, candidate_path)]
            controls = [match for match in matches if isinstance(match, Control)]
            if matches:
                exact = [c for c in controls if candidate_path in (c.path, *c.aliases)]
                return (exact or _list_named_controls(error, controls) or controls or matches)[0]
    controls = [target for target in targets if isinstance(target, Control)]
    return next(iter(_list_named_controls(error, controls)), None)


def _is_at_or_below(target: Control | Group, path: str) -> bool:
    is_alias = isinstance(target, Control) and path in target.aliases
    return is_alias or f"{target.path}.".startswith(f"{path}.")


def _list_named_controls(error: FieldError, controls: Sequence[Control]) -> list[Control]:
    """Return the `controls` whose field the message of `error` names, in the message's order."""
    names = [name.strip("`") for name in _FIELD_NAME.findall(error.message)]
    return [
        control
        for name in names
        for control in controls
        if len(name) > 1 and f".{control.path}".endswith(f".{name}")
    ]


def _replace_field_names(message: str, controls: Sequence[Control], scope: str) -> str:
    """Replace the names in `message` that cannot be plain words with their controls' labels."""
    nearest_first = sorted(controls, key=lambda control: not control.path.startswith(scope))

    def replace_name(match: re.Match[str]) -> str:
        name = match[0].strip("`")
        if not re.search(r"[_.`]", match[0]):
            return name
        labels = (c.label for c in nearest_first if f".{c.path}".endswith(f".{name}"))
        label = next(labels, name)
        return name if label == name else f"“{label}”"

    return _FIELD_NAME.sub(replace_name, message)
