"""Advances each run item: refreshes its prices, queues its job and records its events."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date
from typing import Unpack

from sqlalchemy.exc import OperationalError

from volvane.app.db import jobs, portfolios, run_items, tickers
from volvane.app.db.archive import archive_job
from volvane.app.db.json_symbols import iterate_symbols
from volvane.app.db.run_items import BaselineRow, ItemClaim, ItemOutcome, OpenRunRow
from volvane.app.db.schema import ItemStatus, Status
from volvane.app.db.ticker_rows import TickerRow
from volvane.app.errors import NotFoundError
from volvane.app.jobs.submission import JobSubmitter
from volvane.app.prices.providers import ProviderError, refresh_history, require_provider
from volvane.app.prices.providers.base import RateLimitError
from volvane.app.prices.providers.refresh import MAX_PAUSE_COUNT
from volvane.app.prices.providers.snapshot_update import TickerRemovedError
from volvane.app.schedules.event_schemas import Change, EventKind
from volvane.app.schedules.job_template import JobTemplate
from volvane.core.base_model import Record
from volvane.core.errors import InputError
from volvane.worker.scheduling.monitoring import detect_stopped_feeds, observe_job, review_run

_MAX_CONCURRENT_REFRESHES = 2  # providers have rate limits

logger = logging.getLogger(__name__)


class ScheduleRunner:
    """Advances every open run.

    At most `Settings.scheduled_at_once` items are active, so that clients' jobs never wait behind
    a whole run.
    """

    def __init__(self, submitter: JobSubmitter) -> None:
        self._submitter = submitter
        self._database = submitter.database
        self._settings = submitter.settings
        self._should_deliver = self._settings.webhook_url is not None
        self._pool = ThreadPoolExecutor(_MAX_CONCURRENT_REFRESHES, thread_name_prefix="refresh")
        self._refreshes: dict[ItemClaim, Future[None]] = {}

    def advance_runs(self) -> bool:
        """Finish, renew and claim items once. Return whether any run can advance further."""
        if not run_items.has_open_runs(self._database):
            return False
        for item in run_items.list_items_with_finished_jobs(self._database):
            self._run_item_step(self._record_job_outcome, item)

        lease_seconds = self._settings.lease_seconds
        self._refreshes = {
            item: future for item, future in self._refreshes.items() if not future.done()
        }
        if self._refreshes:
            run_items.renew_item_leases(self._database, self._refreshes, lease_seconds)

        max_concurrency = self._settings.scheduled_at_once
        for item in run_items.claim_items(self._database, max_concurrency, lease_seconds):
            self._refreshes[item] = self._pool.submit(self._run_item_step, self._start_item, item)

        open_runs = run_items.list_open_runs(self._database)
        for run in open_runs:
            if not run["has_open_items"]:
                self._finish_run(run)
        return any(run["has_open_items"] and not run["is_paused"] for run in open_runs)

    def shut_down(self, *, wait: bool = False) -> None:
        """Cancel the refreshes that have not started. If `wait` is true, await the others."""
        self._pool.shutdown(wait=wait, cancel_futures=True)

    def _run_item_step(self, step: Callable[[ItemClaim], None], item: ItemClaim) -> None:
        """Call `step(item)`. An exception affects only `item`, so that the run continues."""
        subject = item.ticker or item.portfolio
        try:
            step(item)
        except OperationalError:
            logger.warning("%s will be retried: the database is unreachable", subject)
        except (InputError, NotFoundError) as error:
            self._fail_item(item, "fit_failed", str(error))
        except Exception:
            logger.exception("%s failed in run %s", subject, item.run)
            self._fail_item(item, "fit_failed", "Volvane failed. The scheduler's log has more.")

    def _start_item(self, item: ItemClaim) -> None:
        """Refresh the prices of `item`, then queue its job, or skip it if nothing has changed."""
        # Read before the claim is checked, so that a later deletion cannot be taken for a new
        # ticker. An earlier deletion has finished the item.
        is_stored = item.ticker is not None and tickers.has_ticker(self._database, item.ticker)
        run = run_items.get_run_definition(self._database, item)
        if run is None:  # only an item that was renamed is still open, and starts again
            run_items.defer_item(self._database, item, "It was renamed.")
            return
        template = JobTemplate.from_definition(run["definition"])
        if item.ticker is None:
            request = template.build_portfolio_request(str(item.portfolio))
            self._submit_job(item, template, request, snapshot_id=None, force=run["force"])
            return
        provider_name = run["definition"]["provider"]
        ticker = self._refresh_ticker(item, item.ticker, provider_name, is_stored=is_stored)
        if ticker is None:
            return
        snapshot_id = ticker["snapshot"]
        if template.job_type.takes_portfolio:
            message = f"Its prices run to {ticker['last_date']}."
            self._finish_item(item, ItemStatus.SUCCEEDED, message=message, snapshot=snapshot_id)
            return
        request = template.build_ticker_request(item.ticker, snapshot_id, ticker["last_date"])
        self._submit_job(item, template, request, snapshot_id=snapshot_id, force=run["force"])

    def _refresh_ticker(
        self, item: ItemClaim, symbol: str, provider_name: str | None, *, is_stored: bool
    ) -> TickerRow | None:
        """Return the ticker `symbol` after any fetch, or defer or fail `item` and return None."""
        if provider_name is None:
            if not is_stored:
                raise InputError(
                    f"There is no ticker {symbol}; letter case counts. Store its prices, or give "
                    "the schedule a provider."
                )
            return tickers.get_ticker(self._database, symbol)
        try:
            return refresh_history(
                self._database,
                require_provider(provider_name, "provider"),
                symbol,
                pause_count=item.attempt - 1,
                is_scheduled=True,
                must_exist=is_stored,
            )
        except (ProviderError, InputError) as error:
            can_wait = isinstance(error, RateLimitError) and item.attempt <= MAX_PAUSE_COUNT
            if can_wait or isinstance(error, TickerRemovedError):
                run_items.defer_item(self._database, item, str(error))
            else:
                self._fail_item(item, "refresh_failed", str(error))
            return None

    def _submit_job(
        self,
        item: ItemClaim,
        template: JobTemplate,
        request: Record,
        *,
        snapshot_id: str | None,
        force: bool,
    ) -> None:
        """Queue `request` for `item`, or skip the item if its last job had the same inputs."""
        request_digest = self._hash_inputs(item, template.kind, request)
        baseline = None if force else self._find_stored_baseline(item)
        if baseline and baseline["request_digest"] == request_digest:
            today = self._database.get_current_time().date()
            self._finish_item(
                item,
                ItemStatus.SKIPPED,
                detect_stopped_feeds(self._database, self._list_tickers(item), today),
                message="Neither the prices nor the settings have changed.",
                snapshot=snapshot_id,
                job=baseline["job"],
            )
            return
        settings_digest = _hash_json(
            [template.kind, template.build_job_fields(), template.window_years, template.start]
        )
        # A job with other settings, such as another kind, may be invalid as `previous`.
        has_same_settings = baseline and baseline["settings_digest"] == settings_digest
        if baseline and has_same_settings and getattr(request, "previous", "") is None:
            request = request.model_copy(update={"previous": baseline["job"]})
        # If this scheduler dies before it records the job, the next attempt finds it by this key.
        idempotency_key = f"{item.run}:{request_digest}"
        job = self._submitter.submit_job(template.job_type, request, idempotency_key, owner=None)
        run_items.mark_item_fitting(
            self._database,
            item,
            job_id=job["id"],
            snapshot_id=snapshot_id,
            request_digest=request_digest,
            settings_digest=settings_digest,
        )

    def _hash_inputs(self, item: ItemClaim, kind: str, request: Record) -> str:
        """Hash `request` with what it names: a portfolio, and each ticker's prices and splits."""
        inputs = [request.model_dump(mode="json")]
        if item.portfolio is not None:
            inputs.append(portfolios.get_portfolio(self._database, item.portfolio)["definition"])
        named_tickers = tickers.find_tickers(self._database, set(iterate_symbols(inputs)))
        versions = {
            symbol: (row["snapshot"], row["splits"]) for symbol, row in named_tickers.items()
        }
        return _hash_json([kind, inputs, versions])

    def _list_tickers(self, item: ItemClaim) -> list[TickerRow]:
        """Return the ticker of `item`, or those of its portfolio, as far as they still exist."""
        symbols = {item.ticker} if item.ticker else set()
        if item.portfolio and (
            portfolio := portfolios.find_portfolio(self._database, item.portfolio)
        ):
            symbols = set(iterate_symbols(portfolio["definition"]))
        return list(tickers.find_tickers(self._database, symbols).values())

    def _find_stored_baseline(self, item: ItemClaim) -> BaselineRow | None:
        """Return the baseline of `item`, unless its job has been deleted."""
        baseline = run_items.find_baseline(self._database, item)
        is_stored = baseline and jobs.get_job_states(self._database, [baseline["job"]])
        return baseline if is_stored else None

    def _record_job_outcome(self, item: ItemClaim) -> None:
        """Finish `item` with the outcome of its finished job."""
        job = jobs.get_job(self._database, str(item.job))
        if job["status"] == Status.CANCELLED:
            self._finish_item(item, ItemStatus.FAILED, message="The job was cancelled.")
        elif job["error"] is not None:
            self._fail_item(item, "fit_failed", job["error"]["detail"])
        else:
            baseline = run_items.find_baseline(self._database, item)
            observation = observe_job(self._database, job, baseline, item.settings_digest)
            changes = [
                *observation.changes,
                *self._detect_lagging_feeds(item, observation.last_date),
            ]
            state = observation.state.model_dump(mode="json")
            self._finish_item(item, ItemStatus.SUCCEEDED, changes, fit=state)
            # If another scheduler finished the item first, the baseline is the item itself.
            # With other settings, retention may keep the baseline's job longer than its snapshots.
            if (
                baseline is not None
                and baseline["job"] != job["id"]
                and baseline["settings_digest"] == item.settings_digest
            ):
                archive_job(self._database, baseline["job"])

    def _detect_lagging_feeds(self, item: ItemClaim, last_used_date: date | None) -> list[Change]:
        """Detect the feeds of `item` that have stopped although its inputs changed."""
        item_tickers = self._list_tickers(item)
        if not item_tickers:
            return []
        latest_date = max(ticker["last_date"] for ticker in item_tickers)
        if item.ticker and last_used_date and last_used_date < latest_date:
            # Cleaning dropped the repeats of a last close.
            item_tickers[0]["last_date"] = last_used_date
            latest_date = self._database.get_current_time().date()
        return detect_stopped_feeds(self._database, item_tickers, latest_date)

    def _finish_run(self, run: OpenRunRow) -> None:
        try:
            updates = review_run(self._database, run)
        except OperationalError:
            raise
        except Exception:
            # The baselines keep their states, so the next run reports what this one could not.
            logger.exception("Reviewing run %s failed", run["id"])
            updates = []
        run_items.finish_run(
            self._database, run["id"], updates, should_deliver=self._should_deliver
        )

    def _fail_item(self, item: ItemClaim, event_kind: EventKind, message: str) -> None:
        failure = Change(kind=event_kind, message=message)
        self._finish_item(item, ItemStatus.FAILED, [failure], message=message)

    def _finish_item(
        self,
        item: ItemClaim,
        status: ItemStatus,
        changes: Sequence[Change] = (),
        **outcome: Unpack[ItemOutcome],
    ) -> None:
        run_items.finish_item(
            self._database, item, status, changes, should_deliver=self._should_deliver, **outcome
        )


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
