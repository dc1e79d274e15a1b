"""How many cores this process may keep busy."""

import functools
import math
import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


@functools.cache
def usable_cores() -> int:
    """The cores that the process may run on, or its container's CPU quota if that is less."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.ceil(min(pinned or 1, cpu_quota())))


def cpu_quota(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> float:
    """The tightest limit, in cores, of the process's control group and of those above it."""
    groups = [line[3:] for line in _words(membership) if line.startswith("0::")]
    own = root / (groups[0].lstrip("/") if groups else "")
    limits = [_words(f / "cpu.max") for f in (own, *own.parents) if f.is_relative_to(root)]
    limits.append(_words(root / "cpu/cpu.cfs_quota_us") + _words(root / "cpu/cpu.cfs_period_us"))
    quotas = (int(x[0]) / int(x[1]) for x in limits if len(x) == 2 and x[0].isdecimal())
    return min(quotas, default=math.inf)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:  # not Linux, or no such limit
        return []
