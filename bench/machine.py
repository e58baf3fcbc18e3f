"""What this machine offers: cores, memory and a cache folder."""

import contextlib
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import psutil

from bench.errors import Refused

# (limit, usage, statistics, the statistic for reclaimable file pages) of cgroup v2 and v1
_CGROUPS = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
)
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_reusers = 0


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


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc gives each large image or tensor back to the kernel, and faulting it in again can halve the speed."""
    global _reusers
    _reusers += 1
    _tune_allocator(mapped_blocks=0, bytes_kept=2**31 - 1)
    try:
        yield
    finally:
        _reusers -= 1
        if not _reusers:  # calls nest, as when a run decodes pixels while it trains
            _tune_allocator(mapped_blocks=65536, bytes_kept=2**26)


def collect_garbage_rarely() -> None:
    """For a process of our own: torch and MLflow import a million lasting objects, and walking them takes seconds."""
    gc.set_threshold(50_000)


def return_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def _tune_allocator(mapped_blocks: int, bytes_kept: int) -> None:
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, mapped_blocks)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, bytes_kept)


def _own_cgroups(root: Path) -> list[Path]:
    """The root, as a container sees it, and the folders down to this process's, as under Slurm."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    own = next((Path(line[4:]) for line in lines if line.startswith("0::/")), Path())
    return [root / folder for folder in (own, *own.parents)]
