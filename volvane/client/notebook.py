"""A job's report as HTML for a notebook, which styles it. All text from the service is escaped."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from volvane.client.connection import Json

_MAX_TABLE_ROWS = 60
# MathJax would otherwise typeset any text between two dollar signs.
_CONTAINER = '<div class="tex2jax_ignore mathjax_ignore" style="max-width: 900px">{}</div>'


def render_job_html(
    status_line: str,
    warnings: Iterable[Mapping[str, str]],
    report: Json | None = None,
    chart_svg: bytes | None = None,
) -> str:
    """Return the answer, metrics and first table of `report`, a chart, and the job's status."""
    blocks = _render_report(report) if report else []
    blocks += [f"<p><b>Warning:</b> {escape(warning['message'])}</p>" for warning in warnings]
    if chart_svg:
        source = f"data:image/svg+xml;base64,{b64encode(chart_svg).decode()}"
        blocks.append(f'<img src="{source}" alt="The first chart of the result">')
    blocks.append(f"<p><small>{escape(status_line)}</small></p>")
    return _CONTAINER.format("\n".join(blocks))


def _render_report(report: Json) -> list[str]:
    headline = ": ".join(filter(None, [report["verdict"].capitalize(), report["headline"]]))
    text = " ".join([report["reason"], *report["assumptions"]])
    metrics = [(item["label"], item["value"], item["detail"]) for item in report["metrics"]]
    blocks = [f"<h4>{escape(headline)}</h4>", f"<p>{escape(text)}</p>", _render_table((), metrics)]
    for table in report["tables"][:1]:
        rows = table["rows"][:_MAX_TABLE_ROWS]
        note = table["note"]
        if len(rows) < len(table["rows"]):
            note += f" These are the first {len(rows)} rows of {len(table['rows']):,}."
        blocks += [
            f"<p><b>{escape(table['title'])}</b></p>",
            _render_table(table["header"], rows),
            f"<p>{escape(note)}</p>",
        ]
    return blocks


def _render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def render_row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    head = f"<thead>{render_row('th', header)}</thead>" if header else ""
    return f"<table>{head}<tbody>{''.join(render_row('td', row) for row in rows)}</tbody></table>"
