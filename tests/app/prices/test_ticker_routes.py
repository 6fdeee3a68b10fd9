"""Replacing, renaming, deleting and restoring tickers through the API, on each database."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import numpy as np
import pytest
from sqlalchemy import func, select, update

from tests.app.db.helpers import create_queued_job
from tests.support.reference_data import load_reference_prices
from tests.support.samples import format_csv, simulate_index_prices
from volvane.app.db import events, leases, retention, run_items, schema, tickers
from volvane.app.prices.fit_schemas import Fit
from volvane.app.schedules.event_schemas import Change

PRICES = simulate_index_prices(599)
EXPIRED_TIME = datetime(2020, 1, 1, tzinfo=UTC)
RANGE_CSV = "date,open,high,low,close\n2024-01-02,399.0,402.0,398.0,400.0\n2024-01-03,,,,404.0\n"


def add_split(prices, index, ratio):
    """Return `prices` with an unadjusted split of `ratio` for one, just before row `index`."""
    closes = prices["closes"]
    return prices | {"closes": closes[:index] + [close / ratio for close in closes[index:]]}


def slice_prices(start=None, stop=None):
    return {name: values[start:stop] for name, values in PRICES.items()}


def upload_prices(http, symbol, prices=PRICES, **query):
    response = http.put(f"/v1/tickers/{symbol}/prices", json=prices, params=query)
    return response.raise_for_status().json()


def list_warning_codes(ticker):
    return [warning["code"] for warning in ticker["warnings"]]


def rename_ticker(http, symbol, new_symbol):
    return (
        http.patch(f"/v1/tickers/{symbol}", json={"symbol": new_symbol}).raise_for_status().json()
    )


def list_items(http, path):
    return http.get(path).raise_for_status().json()["items"]


def list_snapshot_ids(http, symbol):
    return [item["snapshot"] for item in list_items(http, f"/v1/tickers/{symbol}/snapshots")]


def create_schedule(http, symbols, **fields):
    request = {"tickers": symbols, "cron": "0 6 * * *", **fields}
    return http.post("/v1/schedules", json=request).raise_for_status().json()


def create_job(database, symbol, **request):
    """Queue a job that is listed under `symbol`, and return its id."""
    job_id = create_queued_job(database)
    with database.begin_write() as transaction:
        statement = update(schema.jobs).filter_by(id=job_id)
        transaction.execute(statement.values(ticker=symbol, request=request))
    return job_id


def store_event(database, symbol, message, job_id=None):
    with database.begin_write() as transaction:
        change = Change(kind="jump", message=message)
        events.insert_events(transaction, symbol, [change], should_deliver=False, job_id=job_id)


def start_job(database, symbol):
    """Start a job that is listed under `symbol`, and return its claim."""
    job_id = create_job(database, symbol)
    return leases.claim_job(database, job_id, leases.Lease("worker", duration_seconds=30))


def finish_job(database, claim, ticker):
    """Finish the job of `claim` with a fit of `ticker`, the response to an upload."""
    fit = Fit(
        ticker=ticker["symbol"],
        model="garch",
        method="mle",
        parameters={},
        volatility=None,
        **{name: ticker[name] for name in ("snapshot", "first_date", "last_date")},
    )
    leases.store_job_result(database, claim, result={}, tables={}, warnings=[], new_fits=[fit])


def store_fit(database, ticker):
    finish_job(database, start_job(database, ticker["symbol"]), ticker)


def expire_rows(database, *columns):
    """Move each of the time `columns`, where it is set, to before any retention period."""
    with database.begin_write() as transaction:
        for column in columns:
            statement = update(column.table).where(column.is_not(None))
            transaction.execute(statement.values({column: EXPIRED_TIME}))


def test_short_upload_reports_the_replaced_snapshot_which_can_be_restored(http):
    original = upload_prices(http, "A")
    assert original["replaced"] is None

    short = upload_prices(http, "A", slice_prices(-22))

    assert short["replaced"]["snapshot"] == original["snapshot"]
    assert short["replaced"]["rows"] == 600
    assert short["replaced"]["lost_rows"] == 578
    assert short["warnings"][0]["code"] == "history_replaced"
    assert original["snapshot"] in short["warnings"][0]["message"]
    assert http.get("/v1/tickers/A").json()["warnings"] == short["warnings"][1:]

    restored = http.post(f"/v1/tickers/A/snapshots/{original['snapshot']}/restore").json()

    assert restored["rows"] == 600
    assert http.get("/v1/tickers/A/prices").json()["closes"] == PRICES["closes"]
    snapshots = list_items(http, "/v1/tickers/A/snapshots")
    assert [(item["rows"], item["current"]) for item in snapshots] == [(600, True), (22, False)]


def test_longer_adjusted_history_is_no_conflict(http):
    upload_prices(http, "A", slice_prices(stop=500))
    adjusted = PRICES | {"closes": [round(0.98 * close, 2) for close in PRICES["closes"]]}
    ticker = upload_prices(http, "A", adjusted, on_conflict="reject")
    assert ticker["replaced"]["rows"] == 500
    assert ticker["warnings"] == []


def test_import_that_shortens_a_ticker_can_be_rejected_or_appended(http):
    upload_prices(http, "SPY", slice_prices(stop=590))
    rows = zip(*slice_prices(-22).values(), strict=True)
    content = "date,SPY,NEW\n" + "".join(f"{day},{close!r},{close / 2}\n" for day, close in rows)

    rejection = http.post("/v1/imports?on_conflict=reject", content=content)

    assert rejection.status_code == 409
    assert "SPY has 590 closes" in rejection.json()["detail"]
    assert "lacks 578" in rejection.json()["detail"]
    assert [ticker["rows"] for ticker in list_items(http, "/v1/tickers")] == [590]

    appended = http.post("/v1/imports?on_conflict=append", content=content).json()["tickers"]
    assert [(ticker["rows"], ticker["warnings"]) for ticker in appended] == [(600, []), (22, [])]

    replaced = http.post("/v1/imports", content=content).json()["tickers"]
    assert replaced[0]["replaced"]["lost_rows"] == 578
    assert replaced[1]["replaced"] is None


def test_vix_sent_as_sp500_is_reported_or_rejected(shared, http):
    path = "/v1/tickers/SP500/prices"
    http.put(path, content=load_reference_prices("sp500").write_csv())
    vix = load_reference_prices("vix")
    later_vix = load_reference_prices("vix", start="2026-03-04").write_csv()

    rejection = http.post(path, content=later_vix)

    assert rejection.status_code == 409
    assert "6816.63 on 2026-03-03" in rejection.json()["detail"]
    assert http.post(path, content=vix.write_csv()).status_code == 409
    for policy in ("reject", "append"):
        assert http.put(f"{path}?on_conflict={policy}", content=vix.write_csv()).status_code == 409
    assert len(list_snapshot_ids(http, "SP500")) == 1

    replaced = http.put(path, content=vix.write_csv()).json()["replaced"]
    assert replaced["last_close"] == 6816.63
    assert replaced["changed_returns"] > 0.9 * replaced["rows"]


def test_updated_at_is_the_time_of_the_last_change(http, database):
    snapshot = upload_prices(http, "A")["snapshot"]
    expire_rows(database, schema.tickers.c.updated_at)

    upload_prices(http, "A")
    http.post("/v1/tickers/A/prices", json=slice_prices(-3)).raise_for_status()
    http.post(f"/v1/tickers/A/snapshots/{snapshot}/restore").raise_for_status()
    rename_ticker(http, "A", "B")

    assert upload_prices(http, "B")["updated_at"] == "2020-01-01T00:00:00Z"
    assert upload_prices(http, "B", slice_prices(1))["updated_at"] > "2021"


def test_downloads_have_the_ranges_and_upload_as_the_same_snapshot(http):
    path = "/v1/tickers/A/prices"
    snapshot = http.put(path, content=RANGE_CSV).json()["snapshot"]

    prices = http.get(path).json()

    assert prices["opens"] == [399, None]
    assert prices["highs"] == [402, None]
    assert prices["lows"] == [398, None]
    assert http.get(f"{path}?format=csv").text == RANGE_CSV
    assert upload_prices(http, "A", prices)["snapshot"] == snapshot
    assert upload_prices(http, "A", prices | {"highs": [403, None]})["snapshot"] != snapshot
    closes_only = upload_prices(http, "A", prices | dict.fromkeys(("opens", "highs", "lows")))
    assert closes_only["replaced"]["lost_ranges"] == 1


def test_returns_cannot_be_appended(http):
    upload_prices(http, "A")
    content = "date,value\n2017-05-01,0.01\n2017-05-02,-0.02\n2017-05-03,0.005\n"
    response = http.post("/v1/tickers/A/prices?values=returns", content=content)
    assert response.status_code == 422
    assert "Returns cannot be appended" in response.json()["detail"]


def test_downloads_of_closes_have_no_ranges(http):
    upload_prices(http, "^A=F")
    path = "/v1/tickers/^A=F/prices"
    assert http.get(path).json() == PRICES | {"opens": None, "highs": None, "lows": None}
    assert http.get(f"{path}?format=csv").text == format_csv(PRICES)


def test_splits_are_merged_and_survive_uploads_renames_and_deletion(http):
    first_date = PRICES["dates"][100]
    second_date = PRICES["dates"][200]
    prices = add_split(add_split(PRICES, index=100, ratio=2), index=200, ratio=3)
    assert list_warning_codes(upload_prices(http, "A", prices)) == ["suspected_split"] * 2
    half_answered = http.patch("/v1/tickers/A", json={"splits": {second_date: 1}}).json()
    assert list_warning_codes(half_answered) == ["suspected_split"]
    http.patch("/v1/tickers/A", json={"splits": {first_date: 2}})

    assert list_warning_codes(upload_prices(http, "A", prices)) == ["split_adjusted"]
    rename_ticker(http, "A", "B")
    snapshot = http.delete("/v1/tickers/B").json()["snapshot"]
    restored = http.post(f"/v1/tickers/B/snapshots/{snapshot}/restore").json()

    assert restored["splits"] == {first_date: 2, second_date: 1}
    assert list_warning_codes(restored) == ["split_adjusted"]
    reduced = http.patch("/v1/tickers/B", json={"splits": {first_date: None}}).json()
    assert reduced["splits"] == {second_date: 1}
    assert http.patch("/v1/tickers/B", json={"splits": None}).json()["splits"] == {}


def test_price_chart_has_the_sent_and_the_cleaned_closes(http):
    upload_prices(http, "A", add_split(PRICES, index=100, ratio=2))
    http.patch("/v1/tickers/A", json={"splits": {PRICES["dates"][100]: 2}}).raise_for_status()
    datasets = http.get("/v1/tickers/A/charts/prices").json()["datasets"]
    assert "split" in str(datasets)


def test_append_keeps_only_a_stated_frequency(http, database):
    for symbol, query, expected in (("A", {"periods_per_year": 252}, 252), ("B", {}, None)):
        upload_prices(http, symbol, slice_prices(stop=590), **query)
        http.post(f"/v1/tickers/{symbol}/prices", json=slice_prices(-22)).raise_for_status()
        _, history = tickers.load_history(database, symbol)
        assert history.stated_periods_per_year == expected


def test_invalid_patch_changes_nothing(http):
    upload_prices(http, "A")
    upload_prices(http, "TAKEN")
    original = list_items(http, "/v1/tickers")
    day = PRICES["dates"][100]
    for patch, expected_status, expected_text in (
        ({"symbol": "TAKEN", "splits": {day: 1}}, 409, "TAKEN exists already"),
        ({"symbol": "B", "splits": {"2015-01-04": 2}}, 422, "2015-01-04"),
        ({"splits": {day: 0}}, 422, "splits"),
        ({"symbol": "a/b"}, 422, "symbol"),
    ):
        response = http.patch("/v1/tickers/A", json=patch)
        assert response.status_code == expected_status, patch
        assert expected_text in response.json()["detail"], patch
    assert list_items(http, "/v1/tickers") == original
    assert http.patch("/v1/tickers/ABSENT", json={"symbol": "B"}).status_code == 404


def test_rename_moves_snapshots_fits_jobs_events_and_schedules(http, database):
    earlier = upload_prices(http, "OLD", slice_prices(stop=500))
    current = upload_prices(http, "OLD")
    store_fit(database, current)
    running_job = start_job(database, "OLD")
    store_event(database, "OLD", "A jump.")
    schedule = create_schedule(http, ["OLD", "OTHER", "NEW"], name="OLD")
    run = http.post(schedule["links"]["run"]).json()

    assert rename_ticker(http, "OLD", "NEW")["snapshot"] == current["snapshot"]
    finish_job(database, running_job, current)

    assert http.get("/v1/tickers/OLD/prices").status_code == 404
    assert list_snapshot_ids(http, "NEW") == [current["snapshot"], earlier["snapshot"]]
    assert len(list_items(http, "/v1/tickers/NEW/parameters")) == 2
    assert len(list_items(http, "/v1/jobs?ticker=NEW")) == 2
    assert len(list_items(http, "/v1/events?ticker=NEW")) == 1
    assert http.get(run["links"]["self"]).json()["items"][0]["ticker"] == "NEW"
    schedule = http.get(schedule["links"]["self"]).json()
    assert schedule["name"] == "OLD"
    assert schedule["tickers"] == ["NEW", "OTHER"]


def test_snapshot_loads_under_each_former_symbol_and_no_other(http, database):
    snapshot = upload_prices(http, "A")["snapshot"]
    upload_prices(http, "OTHER")
    for symbol, new_symbol in ("AB", "BA", "AC"):
        rename_ticker(http, symbol, new_symbol)

    for symbol in "ABC":
        assert tickers.load_stored_prices(database, symbol, snapshot).symbol == "C"
    assert http.get(f"/v1/tickers/OTHER/prices?snapshot={snapshot}").status_code == 404
    for symbol in ("A", "OTHER"):
        assert http.post(f"/v1/tickers/{symbol}/snapshots/{snapshot}/restore").status_code == 404


def test_former_symbol_can_be_reused_for_the_same_prices(http):
    snapshot = upload_prices(http, "A")["snapshot"]
    rename_ticker(http, "A", "B")

    reused_snapshot = upload_prices(http, "A")["snapshot"]

    assert reused_snapshot != snapshot
    assert upload_prices(http, "A")["snapshot"] == reused_snapshot
    assert upload_prices(http, "B")["snapshot"] == snapshot
    http.delete("/v1/tickers/A").raise_for_status()
    assert list_snapshot_ids(http, "B") == [snapshot]


def test_deletion_reports_jobs_and_fits_and_can_be_reverted(http, database):
    upload_prices(http, "A", slice_prices(stop=500))
    ticker = upload_prices(http, "A")
    store_fit(database, ticker)
    snapshot_ids = list_snapshot_ids(http, "A")

    deleted = http.delete("/v1/tickers/A").json()

    assert deleted["dependents"]["jobs"] == 1
    assert deleted["dependents"]["fits"] == 1
    assert list_items(http, "/v1/watchlist") == []
    for resource in ("", "/prices", "/snapshots", "/parameters", "/dependents"):
        assert http.get(f"/v1/tickers/A{resource}").status_code == 404, resource
    assert http.delete("/v1/tickers/A").status_code == 404
    assert http.get(f"/v1/tickers/A/prices?snapshot={ticker['snapshot']}").status_code == 200
    assert len(list_items(http, "/v1/tickers/A/snapshots?deleted=true")) == 2

    http.post(f"/v1/tickers/A/snapshots/{deleted['snapshot']}/restore").raise_for_status()

    assert list_snapshot_ids(http, "A") == snapshot_ids
    assert len(list_items(http, "/v1/tickers/A/parameters")) == 1


def test_new_ticker_inherits_nothing_from_a_deleted_one(http, database):
    deleted = upload_prices(http, "A", slice_prices(stop=500))
    store_fit(database, deleted)
    running_job = start_job(database, "A")
    http.patch("/v1/tickers/A", json={"splits": {PRICES["dates"][9]: 1}})
    http.delete("/v1/tickers/A")
    finish_job(database, running_job, deleted)

    ticker = upload_prices(http, "A")

    assert ticker["replaced"] is None
    assert ticker["splits"] == {}
    assert list_snapshot_ids(http, "A") == [ticker["snapshot"]]
    assert list_items(http, "/v1/tickers/A/parameters") == []
    assert list_items(http, "/v1/watchlist")[0]["fit"] is None
    archived_splits = tickers.load_stored_prices(database, "A", deleted["snapshot"]).splits
    assert archived_splits == {date.fromisoformat(PRICES["dates"][9]): 1}


@pytest.mark.parametrize("is_deleted_again", [False, True])
def test_restore_after_an_equal_upload_recovers_splits_and_fits(http, database, is_deleted_again):
    prices = add_split(PRICES, index=100, ratio=2)
    splits = {PRICES["dates"][100]: 2}
    store_fit(database, upload_prices(http, "A", prices))
    http.patch("/v1/tickers/A", json={"splits": splits}).raise_for_status()
    snapshot = http.delete("/v1/tickers/A").json()["snapshot"]
    uploaded = upload_prices(http, "A", prices)
    assert uploaded["splits"] == {}
    assert upload_prices(http, "A", prices)["snapshot"] == uploaded["snapshot"]
    if is_deleted_again:
        http.delete("/v1/tickers/A").raise_for_status()

    restored = http.post(f"/v1/tickers/A/snapshots/{snapshot}/restore").json()

    assert restored["splits"] == splits
    assert list_warning_codes(restored) == ["split_adjusted"]
    assert len(list_items(http, "/v1/tickers/A/parameters")) == 1
    assert upload_prices(http, "A", prices)["snapshot"] == snapshot


def test_restore_merges_the_archive_into_the_present_ticker(http, database):
    archived_date, shared_date, present_date = PRICES["dates"][10:40:10]
    upload_prices(http, "A", slice_prices(stop=400))
    store_fit(database, upload_prices(http, "A", slice_prices(stop=500)))
    http.patch("/v1/tickers/A", json={"splits": {archived_date: 1, shared_date: 1}})
    snapshot = http.delete("/v1/tickers/A").json()["snapshot"]
    store_fit(database, upload_prices(http, "A", add_split(PRICES, index=20, ratio=2)))
    http.patch("/v1/tickers/A", json={"splits": {shared_date: 2, present_date: 1}})

    restored = http.post(f"/v1/tickers/A/snapshots/{snapshot}/restore").json()

    assert restored["splits"] == {archived_date: 1, shared_date: 2, present_date: 1}
    assert len(list_snapshot_ids(http, "A")) == 3
    assert len(list_items(http, "/v1/tickers/A/parameters")) == 2


def test_deletion_skips_the_run_items_that_would_fetch_the_ticker(http, database):
    upload_prices(http, "A")
    runs = [
        http.post(create_schedule(http, symbols)["links"]["run"]).json()
        for symbols in (["A"], ["A", "B"])
    ]
    [claim] = run_items.claim_items(database, max_concurrency=1, lease_seconds=30)

    http.delete("/v1/tickers/A?force=true").raise_for_status()
    run_items.defer_item(database, claim, "The provider answered 429.")

    claims = run_items.claim_items(database, max_concurrency=10, lease_seconds=30)
    assert [claim.ticker for claim in claims] == ["B"]
    open_runs = {run["id"]: run["has_open_items"] for run in run_items.list_open_runs(database)}
    assert open_runs == {runs[0]["id"]: False, runs[1]["id"]: True}
    for run in runs:
        item = http.get(run["links"]["self"]).json()["items"][0]
        assert item["status"] == "skipped"
        assert item["message"] == "The ticker A was deleted."


def test_rename_leaves_the_jobs_events_and_run_items_of_a_deleted_ticker(http, database):
    present_series = {"snapshot": upload_prices(http, "X", slice_prices(1))["snapshot"]}
    deleted_series = {"snapshot": upload_prices(http, "A")["snapshot"]}
    # The tickers' lifetimes overlap, so the creation time alone does not identify a job's ticker.
    present_job_ids = [create_job(database, "X", series=present_series)]
    deleted_job_ids = [create_job(database, "A", series=deleted_series), create_job(database, "A")]
    store_event(database, "A", "deleted")
    run = http.post(create_schedule(http, ["A"])["links"]["run"]).json()
    http.delete("/v1/tickers/A?force=true").raise_for_status()
    rename_ticker(http, "X", "A")
    deleted_job_ids.append(create_job(database, "A", calibration=deleted_job_ids[0]))
    deleted_job_ids.append(create_job(database, "A", series=[deleted_series]))
    store_event(database, "A", "deleted", job_id=deleted_job_ids[0])
    present_job_ids.append(create_job(database, "A", calibration=present_job_ids[0]))
    present_job_ids.append(create_job(database, "A"))
    store_event(database, "A", "present")
    store_event(database, "A", "present", job_id=present_job_ids[0])

    rename_ticker(http, "A", "B")

    for symbol, expected_job_ids, expected_message in (
        ("A", deleted_job_ids, "deleted"),
        ("B", present_job_ids, "present"),
    ):
        listed_jobs = list_items(http, f"/v1/jobs?ticker={symbol}")
        assert {job["id"] for job in listed_jobs} == set(expected_job_ids)
        listed_events = list_items(http, f"/v1/events?ticker={symbol}")
        assert [event["message"] for event in listed_events] == [expected_message] * 2
    assert http.get(run["links"]["self"]).json()["items"][0]["ticker"] == "A"


def test_scheduled_ticker_is_deleted_only_with_force(http):
    upload_prices(http, "A")
    shared_schedule = create_schedule(http, ["A", "B"], name="morning")
    own_schedule = create_schedule(http, ["A"])
    create_schedule(http, ["AA"])

    rejection = http.delete("/v1/tickers/A")

    assert rejection.status_code == 409
    expected_text = f"2 schedules: morning ({shared_schedule['id']}), {own_schedule['id']}."
    assert expected_text in rejection.json()["detail"]

    http.delete("/v1/tickers/A?force=true").raise_for_status()

    states = [
        (item["tickers"], item["paused"], item["next_run_at"] is None)
        for item in list_items(http, "/v1/schedules")
    ]
    assert states == [(["B"], False, False), (["A"], True, True), (["AA"], False, False)]


def test_default_cash_ticker_blocks_deletion_and_warns_on_rename(http, monkeypatch):
    monkeypatch.setenv("VOLVANE_CASH_TICKER", "BILLS")
    upload_prices(http, "BILLS")
    rejection = http.delete("/v1/tickers/BILLS")
    assert rejection.status_code == 409
    assert "VOLVANE_CASH_TICKER" in rejection.json()["detail"]
    assert rename_ticker(http, "BILLS", "BIL")["warnings"][0]["code"] == "cash_ticker_renamed"


def test_retention_keeps_a_restored_snapshot_and_the_one_it_replaced(http, database):
    snapshot_ids = [upload_prices(http, "A", slice_prices(start))["snapshot"] for start in range(3)]
    expire_rows(database, schema.snapshots.c.replaced_at)
    http.post(f"/v1/tickers/A/snapshots/{snapshot_ids[0]}/restore").raise_for_status()

    assert retention.purge_expired_rows(database, retention_days=30) == 1

    assert list_snapshot_ids(http, "A") == [snapshot_ids[0], snapshot_ids[2]]
    assert http.post(f"/v1/tickers/A/snapshots/{snapshot_ids[1]}/restore").status_code == 404


def test_retention_purges_a_deleted_ticker(http, database):
    store_fit(database, upload_prices(http, "A"))
    rename_ticker(http, "A", "B")
    http.delete("/v1/tickers/B")
    assert retention.purge_expired_rows(database, retention_days=30) == 0
    expire_rows(
        database,
        schema.snapshots.c.replaced_at,
        schema.fits.c.deleted_at,
        schema.jobs.c.finished_at,
    )

    retention.purge_expired_rows(database, retention_days=30)

    for table in (schema.snapshots, schema.former_symbols, schema.fits, schema.jobs):
        assert database.fetch_scalar(select(func.count()).select_from(table)) == 0, table.name


def test_concurrent_changes_leave_each_ticker_one_current_snapshot(http, database):
    snapshot = upload_prices(http, "A")["snapshot"]

    def send_random_changes(seed):
        rng = np.random.default_rng(seed)
        statuses = set()
        for _ in range(15):
            symbol, other_symbol = rng.permutation(["A", "B"]).tolist()
            method, resource, body = [
                ("PUT", "/prices", slice_prices(int(rng.integers(2)))),
                ("PATCH", "", {"symbol": other_symbol}),
                ("DELETE", "", None),
                ("POST", f"/snapshots/{snapshot}/restore", None),
            ][rng.integers(4)]
            statuses.add(
                http.request(method, f"/v1/tickers/{symbol}{resource}", json=body).status_code
            )
        return statuses

    with ThreadPoolExecutor(4) as pool:
        assert set().union(*pool.map(send_random_changes, range(4))) <= {200, 404, 409}

    snapshots = schema.snapshots
    live_current = select(snapshots.c.symbol, snapshots.c.id.label("snapshot")).filter_by(
        replaced_at=None, deleted_at=None
    )
    assert database.fetch_rows(live_current.order_by("symbol")) == database.fetch_rows(
        select(*schema.tickers.c["symbol", "snapshot"]).order_by("symbol")
    )
