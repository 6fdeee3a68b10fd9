"""The route that serves a job's report, as JSON or as one HTML file."""

import json
import re
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from markupsafe import Markup

from volvane.app.api.dependencies import JobId, ServicesDependency
from volvane.app.api.responses import build_json_response
from volvane.app.db import jobs
from volvane.app.db.database import Database
from volvane.app.jobs.download_names import build_job_download_headers, describe_job_subject
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.stored_results import build_job_report, load_job_table, parse_job_result
from volvane.app.web.charts.rendering import ChartOptions, build_specification, render_image
from volvane.app.web.formatting import Report
from volvane.app.web.templating import render_page

_CHART_OPTIONS = ChartOptions(width=760, title=False)
_CHART_FONT = "Helvetica, Arial, Liberation Sans, sans-serif"  # as wide as the renderer measures
_MAX_SHOWN_REQUEST_LENGTH = 2000
_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_SVG_ID_START = re.compile(r'( id="|="url\(#)')

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


@router.get(
    "/{job_id}/report", response_model=Report, responses={200: {"content": {"text/html": {}}}}
)
def get_report(
    request: Request,
    job_id: JobId,
    services: ServicesDependency,
    report_format: Annotated[Literal["json", "html"], Query(alias="format")] = "json",
) -> Response:
    """Return a job's answer, figures and tables. `html` is one file, with the charts inside."""
    database = services.database
    job = jobs.get_job(database, job_id)
    report = build_job_report(job)
    if report_format == "json":
        return build_json_response(report)
    job_type = JOB_TYPES[job["kind"]]
    result = parse_job_result(job)
    request_text = json.dumps(job["request"], ensure_ascii=False)
    headers = build_job_download_headers(database, job_id, "report", "html", is_inline=True)
    return render_page(
        request,
        "report",
        headers=headers | {"Content-Security-Policy": _CONTENT_SECURITY_POLICY},
        job=job,
        job_type=job_type,
        subject=describe_job_subject(database, job_id)[0],
        report=_remove_links(report),
        charts=job_type.select_charts(result.tables),
        images=_render_charts(database, job),
        request_text=request_text if len(request_text) < _MAX_SHOWN_REQUEST_LENGTH else "",
        styles=_load_styles(),
        content_security_policy=_CONTENT_SECURITY_POLICY,
    )


def _remove_links(report: Report) -> Report:
    """Return `report` without links to the service, which its reader may have no access to."""
    tables = [replace(table, row_paths=()) for table in report.tables]
    return replace(report, links=(), tables=tables)


def _render_charts(database: Database, job: jobs.JobRow) -> dict[str, Markup]:
    """Return each chart of `job` as an SVG element, by name. The renderer escapes its text."""
    result = parse_job_result(job)
    load_table = cache(partial(load_job_table, database, job["id"]))
    images = {}
    for name, chart in JOB_TYPES[job["kind"]].select_charts(result.tables).items():
        specification = build_specification(chart, result, load_table, _CHART_OPTIONS)
        specification["config"]["aria"] = False  # a label for each mark would double the size
        specification["config"]["font"] = _CHART_FONT
        svg = render_image(specification, "svg").decode()
        # Each image numbers its gradients and clip paths from zero, but ids are global to a page.
        images[name] = Markup(_SVG_ID_START.sub(rf"\1{name}-", svg))
    return images


@cache
def _load_styles() -> Markup:
    directory = files("volvane.app.web") / "static"
    sheets = [(directory / name).read_text("utf-8") for name in ("style.css", "report.css")]
    return Markup("\n".join(sheets))
