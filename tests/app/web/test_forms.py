"""Building a request from a form's controls, and placing its defaults and errors."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import BATES, simulate_index_prices
from volvane.app.db import tickers
from volvane.app.db.database import Database
from volvane.app.db.migrations import apply_migrations
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.prices.history import clean_history
from volvane.app.web.forms.choices import StoredChoices
from volvane.app.web.forms.elements import Control, Group, Hidden, iterate_elements
from volvane.app.web.forms.rerun import remove_defaults
from volvane.app.web.forms.routes import FormQuery, build_example_request, define_job_form
from volvane.app.web.forms.text_values import format_text, parse_text
from volvane.app.web.forms.view import FormDraft, build_form_view

_NUMBER = {"type": "number"}
_NUMBER_LIST = {"type": "array", "items": _NUMBER}
_DAILY = {"ticker": "DAILY"}
_MAP = {"model": "bates", "parameters": BATES, "x": {"parameter": "mu", "values": [0, 0.1]}}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A database with the tickers DAILY and OTHER."""
    database = Database(f"sqlite:///{tmp_path_factory.mktemp('forms')}/test.db")
    apply_migrations(database)
    for seed, symbol in enumerate(("DAILY", "OTHER")):
        prices = simulate_index_prices(seed=seed)
        dates = np.array(prices["dates"], "datetime64[D]").tolist()
        tickers.save_history(database, symbol, clean_history(prices["closes"], dates, None))
    yield database
    database.engine.dispose()


def read_entries(elements):
    """Return what a browser would send for `elements`."""
    entries = {}
    for element in elements:
        if isinstance(element, Group):
            entries |= read_entries(element.children)
        elif isinstance(element, Control):
            entries[element.path] = [*element.values] or [""]
        elif isinstance(element, Hidden):
            entries[element.name] = [element.text]
    return entries


def open_form(database, kind, request):
    return build_form_view(define_job_form(JOB_TYPES[kind]), database, request)


def change_form(database, view, changes, action=""):
    entries = read_entries(view.elements) | {name: [text] for name, text in changes.items()}
    draft = FormDraft(entries=entries, action=action, is_submitting=True)
    return build_form_view(view.form, database, draft)


def get_errors(view):
    return {item.path: item.error for item in iterate_elements(view.elements) if item.error}


def resolve_request(database, kind, request):
    job_type = JOB_TYPES[kind]
    submission = job_type.prepare_submission(database, job_type.request_schema(**request))
    return submission.request.model_dump(mode="json")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(), min_size=1))
def test_list_of_numbers_survives_its_text(values):
    for schema in (_NUMBER_LIST, {"anyOf": [_NUMBER, _NUMBER_LIST]}):
        assert parse_text(format_text(values, schema), schema) == values


@pytest.mark.parametrize("text", ["0,1 0,2", "0,5", "1,000", "1,000,000", "1,5; 2,5", "5%", "nan"])
def test_ambiguous_numbers_are_rejected(text):
    for schema in (_NUMBER, _NUMBER_LIST):
        with pytest.raises(ValueError, match=r"comma|fraction|a number"):
            parse_text(text, schema)


@pytest.mark.parametrize("text", ["8,12,16", "8, 12, 16", "8 12;16", "8.0,12,1.6e1"])
def test_unambiguous_lists_are_read(text):
    assert parse_text(text, _NUMBER_LIST) == [8, 12, 16]


_REQUESTS = [
    ("calibration", {"series": _DAILY, "model": "garch", "method": "mle", "options": {"p": 2}}),
    ("calibration", {"series": _DAILY | {"periods_per_year": 250}, "seed": 2**63 - 1}),
    ("calibration", {"series": {"closes": simulate_index_prices(60)["closes"]}}),
    ("backtest", {"series": [_DAILY, {"ticker": "OTHER"}], "preset": "paper"}),
    ("backtest", {"series": [_DAILY, {"ticker": "OTHER", "start": "2015-06-01"}]}),
    (
        "backtest",
        {
            "series": [_DAILY],
            "strategies": [{"name": "macd", "fast": [5, 8], "smoothing": ["standard", "paper"]}],
            "portfolio": {"invested_share": None, "cash_rate": 0.02},
            "walk_forward": {"refit_bars": 10},
        },
    ),
    ("aspi-map", _MAP | {"preset": "paper", "portfolio": {"cost_bps": 5}}),
    ("comparison", {"series": _DAILY, "models": [{"model": "garch", "options": {"q": 2}}]}),
    ("forecast", {"series": _DAILY, "horizon": [21]}),
    ("simulation", {"model": "garch", "parameters": {"mu": 0, "omega": 1e-6, "alpha_1": 0.1,
                                                     "alpha_2": 0.01, "beta_1": 0.8}}),
    (
        "simulation",
        {"asset_models": [{"parameters": BATES}] * 2, "correlation": [[1, 0.5], [0.5, 1]]},
    ),
    ("batch", {"tickers": ["OTHER", "DAILY"], "request": {"series": {"start": "2015-03-02"}}}),
    (
        "risk-report",
        {
            "holdings": [{"ticker": "DAILY", "weight": 0.5}, {"cash": True, "weight": 0.5}],
            "scenarios": [{"shocks": {"DAILY": -0.2}}],
        },
    ),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "request_json"), _REQUESTS)
def test_form_filled_from_a_request_sends_an_equivalent_one(stored, kind, request_json):
    view = open_form(stored, kind, request_json)

    assert get_errors(view) == {}
    assert json.loads(change_form(stored, view, {}).body) == json.loads(view.body)
    expected = resolve_request(stored, kind, request_json)
    assert resolve_request(stored, kind, json.loads(view.body)) == expected


@pytest.mark.parametrize(("kind", "request_json"), _REQUESTS)
def test_removing_defaults_keeps_the_job_the_same(stored, kind, request_json):
    resolved = resolve_request(stored, kind, request_json)

    asked = remove_defaults(define_job_form(JOB_TYPES[kind]), stored, resolved)

    assert resolve_request(stored, kind, asked) == resolved
    assert len(json.dumps(asked)) < len(json.dumps(request_json)) + 100


def test_job_stored_without_its_submitted_request_loses_its_presets_terms(stored):
    request = {"series": [_DAILY], "preset": "paper", "portfolio": {"fill_lag": 3}}
    form = define_job_form(JOB_TYPES["backtest"])

    assert remove_defaults(form, stored, resolve_request(stored, "backtest", request)) == request


@pytest.mark.parametrize(
    ("kind", "changes", "expected_path", "expected_message"),
    [
        ("backtest", {"series.start": "2018-02-30"}, "series.start", "not a date of the calendar"),
        ("backtest", {"portfolio.cost_bps": "-1"}, "portfolio.cost_bps", "Enter at least 0."),
        ("backtest", {"portfolio.cash_rate": "BILLS"}, "portfolio.cash_rate", "no ticker BILLS"),
        ("backtest", {"series.other_tickers": "NONE"}, "series.other_tickers", "no ticker NONE"),
        ("forecast", {"levels": "0.9999", "paths": "100"}, "paths", "needs at least"),
        ("aspi-map", {"parameters.rho": ""}, "parameters.rho", "This is required."),
        ("aspi-map", {"strategy.fast": "50"}, "strategy.fast", "slow"),
    ],
)
def test_error_stands_at_its_control(stored, kind, changes, expected_path, expected_message):
    view = open_form(stored, kind, _MAP if kind == "aspi-map" else {"series": _DAILY})

    changed = change_form(stored, view, changes)

    assert not changed.is_valid
    [(path, message)] = get_errors(changed).items()
    assert path == expected_path
    assert expected_message in message
    assert "/v1/" not in message


def test_changing_the_model_keeps_the_input_that_it_shares(stored):
    view = change_form(stored, open_form(stored, "aspi-map", _MAP), {"parameters.kappa": "3"})

    heston = json.loads(change_form(stored, view, {"model": "heston"}).body)
    garch = json.loads(change_form(stored, view, {"model": "garch"}).body)

    assert heston["parameters"]["kappa"] == 3
    assert heston["x"] == _MAP["x"]
    assert garch["parameters"]["mu"] == 0.0003  # a daily rate, unlike Bates's


def test_whole_number_axis_is_proposed_whole_numbers(stored):
    view = change_form(stored, open_form(stored, "aspi-map", _MAP), {"x.parameter": "fast"})

    assert view.is_valid
    assert json.loads(view.body)["x"]["values"] == [6, 9, 12, 15, 18, 24]


def test_removing_a_list_item_keeps_the_settings_of_the_later_ones(stored):
    strategies = [{"name": "macd", "fast": 5}, {"name": "rsi", "period": 7}]
    view = open_form(stored, "backtest", {"series": _DAILY, "strategies": strategies})

    changed = change_form(stored, view, {}, action="remove strategies.0")

    assert json.loads(changed.body)["strategies"] == strategies[1:]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_form_with_no_tickers_runs_as_first_shown_or_says_why_not(database):
    for kind in JOB_TYPES:
        form = define_job_form(JOB_TYPES[kind])
        example = build_example_request(form, FormQuery(), StoredChoices(database))
        view = build_form_view(form, database, example)

        submitted = change_form(database, view, {})

        assert submitted.body == view.body, kind
        assert submitted.is_valid != bool(get_errors(submitted)), kind
