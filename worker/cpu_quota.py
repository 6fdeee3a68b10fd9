"""The number of cores that this process may use, within its container's CPU quota."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from volvane.core.numerics.execution_context import count_available_cores


@cache
def count_usable_cores(root: Path = Path("/")) -> int:
    """Return the available cores, or the CPU quota rounded up if that is less.

    Args:
        root: The directory that contains `proc` and `sys`.
    """
    quotas = filter(None, map(_read_quota, _list_cgroup_directories(root)))
    return min([count_available_cores(), *map(math.ceil, quotas)])


def _list_cgroup_directories(root: Path) -> Iterator[Path]:
    """Yield the directory of this process's CPU cgroup and of each ancestor, in v1 or v2.

    A container mounts its own cgroup as the root, so the deeper directories may not exist.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # not Linux
        return
    for membership in memberships:
        _, controllers, cgroup_path = membership.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            relative_path = Path(cgroup_path.lstrip("/"))
            for directory in (relative_path, *relative_path.parents):
                yield root / "sys/fs/cgroup" / controllers / directory


def _read_quota(directory: Path) -> float | None:
    """Return the quota in cores of the cgroup at `directory`, or None if it has none."""
    for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((directory / name).read_text() for name in file_names).split()
            return None if quota in ("max", "-1") else int(quota) / int(period)
    return None
