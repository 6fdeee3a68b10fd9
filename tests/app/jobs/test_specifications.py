"""Naming a model with its method and its options."""

import pytest

from volvane.app.jobs.specifications import format_specification


@pytest.mark.parametrize(
    ("model", "method", "options", "expected"),
    [
        ("garch", "mle", {"p": 1, "q": 1, "gjr": False}, "garch"),
        ("garch", "mle", {"p": 2, "gjr": True}, "garch (p=2, gjr)"),
        ("garch", "mle", {"variant": "egarch", "gjr": True}, "garch (variant=egarch)"),
        ("bates", "mle", None, "bates (mle)"),
        ("bates", None, None, "bates"),
    ],
)
def test_specification_names_only_what_differs_from_the_defaults(model, method, options, expected):
    assert format_specification(model, method, options) == expected
