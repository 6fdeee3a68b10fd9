"""Detection of a file's format, and its conversion to cell grids."""

import math
import re

import charset_normalizer

from volvane.app.prices.parsing.binary_files import detect_binary_format, parse_binary_file
from volvane.app.prices.parsing.cell_grid import CellGrid
from volvane.app.prices.parsing.delimited import parse_delimited
from volvane.app.prices.parsing.json_tables import parse_json_table

# charset-normalizer scores text as prose, by which a table of prices such as `12,50 €` is often
# less plausible in UTF-8 than in another encoding. A one-byte sample and no threshold disable that
# score, so the encodings in which the bytes are valid compete by their multi-byte characters.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "gb2312", "cp1252", "latin_1"]
_JSON_START_PATTERN = re.compile(r"\s*(\{|\[\s*[\[\]{])")


def parse_grids(body: bytes, *, has_dates: bool = True) -> list[CellGrid]:
    """Return the cells of `body`: one grid, or one for each sheet of a workbook.

    The format is detected from the bytes and not from the content type, because curl labels every
    body as a form. `has_dates` says whether the rows of delimited text are dated.

    Raises:
        InputError: If `body` is invalid or exceeds a size limit.
    """
    if binary_format := detect_binary_format(body):
        return parse_binary_file(body, binary_format)
    matches = charset_normalizer.from_bytes(
        body, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS
    )
    text = str(matches[0])
    if _JSON_START_PATTERN.match(text):
        return [parse_json_table(text)]
    return [parse_delimited(text, has_dates=has_dates)]
