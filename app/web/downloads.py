"""The names of downloaded files, and CSV that a spreadsheet reads as text."""

import re

import polars as pl
import polars.selectors as cs

# A spreadsheet runs a cell with one of these first characters. In many locales, it also starts a
# cell at each semicolon.
_FORMULA_START = r"(^|;)(\s*[=+@-])"
_ESCAPED_FORMULA_START = "${1}'${2}"
_UNSAFE_FILE_NAME_CHARACTERS = re.compile(r"[^A-Za-z0-9^=._&+-]+")


def build_download_headers(
    *name_parts: str | None, extension: str, is_inline: bool = False
) -> dict[str, str]:
    """Return the header that names a download after those of `name_parts` that are not empty."""
    stem = _UNSAFE_FILE_NAME_CHARACTERS.sub("_", "-".join(filter(None, name_parts)))
    disposition = "inline" if is_inline else "attachment"
    return {"Content-Disposition": f'{disposition}; filename="{stem}.{extension}"'}


def encode_csv_header(names: list[str]) -> bytes:
    """Return the header line of a CSV file with the columns `names`."""
    return encode_csv_rows(pl.DataFrame([names], orient="row"))


def encode_csv_rows(frame: pl.DataFrame) -> bytes:
    """Return the rows of `frame` as CSV, with an apostrophe before text that starts a formula."""
    text_columns = (cs.string() | cs.categorical() | cs.enum()).cast(pl.String)
    escaped = frame.with_columns(
        text_columns.str.replace_all(_FORMULA_START, _ESCAPED_FORMULA_START)
    )
    return escaped.write_csv(include_header=False).encode()
