"""A device's memory: what is free, what a run took, and where stored activations may go."""

import contextlib
import functools
import gc
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Self

import psutil
import torch

from bench.machine import cache_folder, free_memory, return_memory
from bench.training.device import CPU, seconds_of, send

type Tier = Literal["device", "host", "disk"]

TIERS: tuple[Tier, ...] = ("device", "host", "disk")
_HEADROOM = 0.8
_TIMED_BYTES = 2**24


def own_tier(device: torch.device) -> Tier:
    """The memory that the device computes in. MPS shares the host's."""
    return "device" if device.type == "cuda" else "host"


def free_on(device: torch.device) -> int:
    if own_tier(device) == "host":
        return free_memory()
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return min(free + torch.cuda.memory_reserved(device), allowed) - torch.cuda.memory_allocated(device)


@dataclass
class MemoryBudget:
    """Bytes that stores may still take in each tier."""

    device: int = 0
    host: int = 0
    disk: int = 0
    read_seconds: Callable[[Tier], float] = lambda tier: 0.0
    """Per byte, to bring rows from a tier to the device."""

    @classmethod
    def measure(cls, device: torch.device, working_bytes: int, neighbours: int = 1) -> Self:
        """The host's memory and disk are divided among the machine's `neighbours` workers."""
        host, reading = int(_HEADROOM * free_memory() / neighbours), functools.partial(_read_seconds, device)
        reading("host")  # timing it takes some of the device's memory, which may be short later
        # A GPU computes a row sooner than a disk finds it.
        disk = shutil.disk_usage(cache_folder()).free // (2 * neighbours) if device.type == "cpu" else 0
        if own_tier(device) == "device":
            return cls(max(0, int(_HEADROOM * free_on(device)) - working_bytes), host, disk, reading)
        return cls(0, max(0, host - working_bytes), disk, reading)

    def claim(self, tier: Tier, rows: int, row_bytes: int, compute_seconds: Callable[[], float]) -> int:
        """How many of these rows the tier takes: none, if reading one back is slower than computing it again."""
        granted = min(rows, getattr(self, tier) // row_bytes)
        if granted and (seconds := self.read_seconds(tier) * row_bytes) and seconds > compute_seconds():
            return 0
        setattr(self, tier, getattr(self, tier) - granted * row_bytes)
        return granted


@functools.cache
def _read_seconds(device: torch.device, tier: Tier) -> float:
    if tier == own_tier(device):
        return 0.0
    rows = torch.ones(32, _TIMED_BYTES // 32, dtype=torch.uint8)
    if tier == "host":
        return seconds_of(lambda: send(rows.index_select(0, torch.arange(32)), device), device) / _TIMED_BYTES

    def write() -> None:  # a read would be answered from the system's cache
        with tempfile.TemporaryFile(dir=cache_folder(), buffering=0) as file:
            file.write(rows.numpy().data)
            os.fsync(file.fileno())

    try:
        return seconds_of(write, CPU) / _TIMED_BYTES
    except OSError:
        return math.inf


@contextlib.contextmanager
def imports_set_aside() -> Iterator[None]:
    """Keeps what exists now out of `release_memory`'s search for garbage, which runs after each group."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def release_memory(device: torch.device) -> None:
    gc.collect()
    if device.type != "cpu":
        with contextlib.suppress(RuntimeError):  # a device that is lost says so again in the next run
            getattr(torch, device.type).empty_cache()
    return_memory()


class PeakMemory:
    """The CUDA allocator's peak, or else the largest sampled size of this process."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._sampled = device, 0
        if device.type == "cuda":
            torch.cuda.init()  # until then, the allocator knows no device
            torch.cuda.reset_peak_memory_stats(device)

    def sample(self) -> int:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device)
        self._sampled = max(self._sampled, psutil.Process().memory_info().rss)
        return self._sampled
