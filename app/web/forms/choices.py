"""The stored things that a form offers. Each is read only if a widget asks for it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from volvane.app.db import job_listings, jobs, portfolios, tickers
from volvane.app.db.database import Database
from volvane.app.db.schema import Status
from volvane.app.jobs.calibration.stored import load_calibration
from volvane.app.jobs.specifications import format_specification
from volvane.app.web.search import build_symbol_matcher
from volvane.core.errors import InputError

_MAX_JOBS_PER_TYPE = 20


class FitChoice(NamedTuple):
    """The model and the point estimates of a stored fit."""

    model: str
    parameters: dict[str, float]


class StoredChoices:
    """The tickers, portfolios and fits in `database`, cached for one rendering of a form."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._fits: dict[str, FitChoice | None] = {}

    @cached_property
    def symbols(self) -> list[str]:
        """The symbols of the stored tickers."""
        return tickers.list_symbols(self._database)

    @cached_property
    def portfolio_names(self) -> list[str]:
        """The names of the stored portfolios."""
        return portfolios.list_portfolio_names(self._database)

    @cached_property
    def match_symbol(self) -> Callable[[str], str]:
        """A function from text, in any letter case, to its stored symbol."""
        return build_symbol_matcher(self.symbols)

    def get_fit(self, job_id: object) -> FitChoice | None:
        """Return the fit of the job `job_id`, or None if there is none."""
        if not isinstance(job_id, str):
            return None
        if job_id not in self._fits:
            self._fits[job_id] = None
            with suppress(InputError):
                result = load_calibration(self._database, job_id, "calibration").result
                estimates = {
                    name: value.estimate
                    for name, value in result.parameters.items()
                    if value.estimate is not None
                }
                self._fits[job_id] = FitChoice(result.model, estimates)
        return self._fits[job_id]

    def list_job_labels(
        self, kinds: Iterable[str], selected_ids: Iterable[object]
    ) -> dict[str, str]:
        """Return the labels of the latest jobs of `kinds` and of `selected_ids`, newest first."""
        job_ids = [job_id for job_id in selected_ids if isinstance(job_id, str)]
        for kind in kinds:
            filters = {"kind": kind, "status": Status.SUCCEEDED}
            rows, _ = jobs.list_jobs(self._database, filters, None, _MAX_JOBS_PER_TYPE)
            job_ids += [row["id"] for row in rows]
        listings = job_listings.get_listings(self._database, job_ids)
        return {job_id: _format_job_label(listing) for job_id, listing in listings.items()}


def _format_job_label(listing: job_listings.JobListing) -> str:
    parts = (
        listing.portfolio or ", ".join(listing.tickers),
        format_specification(listing.model, listing.method, listing.options),
        f"{listing.created_at:%Y-%m-%d %H:%M}",
    )
    return " · ".join(filter(None, parts))
