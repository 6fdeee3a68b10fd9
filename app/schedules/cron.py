"""Evaluation of cron expressions. A tick is a time at which an expression fires."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

_WEEKDAY_NAMES = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_WEEKDAY = "|".join((*_WEEKDAY_NAMES, "[0-7]"))
_WEEKDAY_RANGE = re.compile(rf"({_WEEKDAY})-({_WEEKDAY})(?:/([1-7]))?")


def compute_next_tick(cron: str, timezone: str, after: datetime) -> datetime | None:
    """Return the first tick of `cron` in `timezone` that is later than `after`, in UTC.

    A local time that a daylight saving transition skips fires at the transition, and a local time
    that it repeats fires once. Returns None if no date matches.

    Raises:
        CronSimError: If `cron` is malformed.
    """
    fields = cron.upper().split()
    if fields:
        fields[-1] = ",".join(map(_expand_wrapping_range, fields[-1].split(",")))
    seconds = sorted(CronSim(" ".join(fields), after).seconds)
    # CronSim allows for daylight saving only in five fields, so it finds the minutes alone.
    start = (after.astimezone(UTC) - timedelta(minutes=1)).astimezone(ZoneInfo(timezone))
    ticks = (
        minute.astimezone(UTC) + timedelta(seconds=second)
        for minute in CronSim(" ".join(fields[-5:]), start)
        for second in seconds
    )
    return next((tick for tick in ticks if tick > after), None)


def _expand_wrapping_range(term: str) -> str:
    """List the days of a range that wraps around the week, such as SAT-SUN. Keep other terms."""
    match = _WEEKDAY_RANGE.fullmatch(term)
    if match is None:
        return term
    first, last = (
        int(day) if day.isdigit() else _WEEKDAY_NAMES.index(day) for day in match.group(1, 2)
    )
    if first <= last:
        return term
    return ",".join(str(day % 7) for day in range(first, last + 8, int(match[3] or 1)))
