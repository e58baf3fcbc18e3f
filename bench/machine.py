"""What this machine offers: cores, memory and a cache folder."""

import os
from pathlib import Path

import platformdirs
import psutil

from bench.errors import Refused

# (limit, usage, statistics, the statistic for reclaimable file pages) of cgroup v2 and v1
_CGROUPS = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cache_folder() -> Path:
    folder = Path(os.environ.get("BENCH_CACHE") or platformdirs.user_cache_dir("lesionbench")).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"cannot use the cache folder {folder}: {error.strerror}; set BENCH_CACHE") from None
    return folder


def free_memory(cgroup_root: Path = Path("/sys/fs/cgroup")) -> int:
    """Bytes of host memory still to be had, within any container's or scheduler's limit."""
    free = psutil.virtual_memory().available
    for folder in _own_cgroups(cgroup_root):
        for limit, usage, statistics, reclaimable in _CGROUPS:
            try:
                counts = dict(line.split() for line in (folder / statistics).read_text().splitlines())
                used = int((folder / usage).read_text()) - int(counts[reclaimable])
                free = min(free, int((folder / limit).read_text()) - used)
            except (OSError, ValueError, KeyError):  # no such cgroup, or its limit is "max"
                continue
    return max(free, 0)


def _own_cgroups(root: Path) -> list[Path]:
    """The root, as a container sees it, and the folders down to this process's, as under Slurm."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    own = next((Path(line[4:]) for line in lines if line.startswith("0::/")), Path())
    return [root / folder for folder in (own, *own.parents)]
