"""Refuses work that is too large for this machine's memory or disk, before the system kills it with no message."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

from nextbar.errors import InputError

GB = 2**30
MEMORY_VARIABLE = "NEXTBAR_MEMORY_GB"
# A container's limit, in the two versions of Linux's control groups.
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def memory() -> float:
    """The machine's or container's total memory in bytes. Free memory would give another answer on each run."""
    if given := os.environ.get(MEMORY_VARIABLE):
        with suppress(ValueError):
            if 0 < float(given) < math.inf:
                return float(given) * GB
        raise InputError(f"{MEMORY_VARIABLE} is {given!r}. Give a number of gigabytes, such as 16, or unset it.")
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # With no limit it says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def require_memory(needed: float, work: str, remedy: str) -> None:
    if needed > (there := memory()):
        raise InputError(
            f"{work} needs about {needed / GB:.1f} GB of memory, and there is {there / GB:.1f} GB. {remedy} "
            f"To try anyway, set {MEMORY_VARIABLE}={math.ceil(2 * needed / GB)}."
        )


def require_disk(needed: float, folder: Path, work: str, remedy: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{work} needs about {needed / GB:.1f} GB of disk in {folder}, and {free / GB:.1f} GB is free. "
            f"Free some (see `nextbar prune`), or use a workspace on another disk. {remedy}"
        )
