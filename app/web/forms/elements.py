"""What a form displays. The template `controls.html` renders each class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, Literal, NamedTuple

type Element = Control | Group | Button | Hidden


class _Unset(Enum):
    UNSET = "unset"


UNSET: Any = _Unset.UNSET
"""The value of a field that the request omits. None is an explicit null."""


@dataclass(kw_only=True)
class Control:
    """A labelled input.

    Attributes:
        path: The control's name: the dotted path of its field in the request.
        values: The text, or the values of the selected `choices`.
        choices: The text of each option, by value. For `symbols`, those that can be added.
        shows_default: Whether leaving it empty selects a default, which `default_text` shows.
        example: The placeholder if there is no `default_text`.
        aliases: Other paths whose errors belong to this control.
    """

    kind: Literal["text", "textarea", "select", "checkboxes", "symbols"]
    path: str
    label: str
    hint: str = ""
    values: Sequence[str] = ()
    choices: dict[str, str] = field(default_factory=dict)
    shows_default: bool = False
    default_text: str = ""
    example: str = ""
    aliases: Sequence[str] = ()
    error: str = ""


@dataclass(kw_only=True)
class Group:
    """A fieldset, or a section that is collapsed unless it holds a value or an error."""

    kind: Literal["fieldset", "details"]
    path: str
    label: str
    hint: str = ""
    children: Sequence[Element]
    shows_default: bool = False
    default_text: str = ""
    error: str = ""

    @property
    def is_open(self) -> bool:
        """Whether anything in the group has a value or an error."""
        return any(
            element.error or (isinstance(element, Control) and any(element.values))
            for element in iterate_elements(self.children)
        )


@dataclass(frozen=True)
class Button:
    """A button that edits a list. `action` is "add PATH" or "remove PATH.INDEX"."""

    kind: ClassVar[str] = "button"
    label: str
    action: str


@dataclass(frozen=True)
class Hidden:
    """A hidden input, such as the length of a list."""

    kind: ClassVar[str] = "hidden"
    name: str
    text: str


class FormPart(NamedTuple):
    """The elements of one field, and the JSON value that they show."""

    elements: Sequence[Element] = ()
    value: Any = UNSET

    @property
    def control(self) -> Control:
        """The first control among `elements`."""
        return next(element for element in self.elements if isinstance(element, Control))


def iterate_elements(elements: Sequence[Element]) -> Iterator[Control | Group]:
    """Yield the controls and groups in `elements`, recursively, in page order."""
    for element in elements:
        if isinstance(element, Control | Group):
            yield element
        if isinstance(element, Group):
            yield from iterate_elements(element.children)
