"""Lists from the service, which convert to data frames and show as tables in a notebook."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

lazy import pandas as pd

type _Item = dict[str, Any]

_PREVIEW_ROW_COUNT = 20


def build_frame(items: Iterable[_Item], columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Return a row for each of `items`, with dates and times parsed.

    `columns` maps each column to the dotted path of its value. By default each field but `links`
    is a column.
    """
    if columns is None:
        frame = pd.DataFrame(list(items)).drop(columns="links", errors="ignore")
    else:
        rows = [[_get_nested_value(item, path) for path in columns.values()] for item in items]
        frame = pd.DataFrame(rows, columns=list(columns))
    for name in frame.columns:
        if name.endswith(("_at", "_date")):
            frame[name] = pd.to_datetime(frame[name], format="ISO8601")
    return frame


def _get_nested_value(item: Any, path: str) -> object:
    for name in path.split("."):
        item = item and item[name]
    return item


class RecordList(list[_Item]):
    """A list of the service's JSON objects. `columns` is as in `build_frame`."""

    def __init__(self, items: Iterable[_Item], columns: Mapping[str, str] | None = None) -> None:
        super().__init__(items)
        self._columns = columns

    def to_frame(self) -> pd.DataFrame:
        """Return the items as a data frame."""
        return build_frame(self, self._columns)

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=_PREVIEW_ROW_COUNT, show_dimensions=True)


class RecordIterator(Iterator[_Item]):
    """An iterator over a paginated list, which `iterate_items` starts from its first page."""

    def __init__(self, iterate_items: Callable[[], Iterator[_Item]]) -> None:
        self._iterate_items = iterate_items
        self._items = iterate_items()

    def __next__(self) -> _Item:
        return next(self._items)

    def to_frame(self, limit: int | None = None) -> pd.DataFrame:
        """Return the list, or its first `limit` items, without advancing this iterator."""
        return build_frame(islice(self._iterate_items(), limit))

    def _repr_html_(self) -> str:
        return self.to_frame(_PREVIEW_ROW_COUNT).to_html()
