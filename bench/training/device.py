"""The device that trains: its arithmetic, its memory and its clock."""

import contextlib
import gc
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import psutil
import torch

from bench.errors import Refused
from bench.machine import cores, free_memory, return_memory, reusing_memory
from bench.text import counted


def choose_device(name: str = "auto") -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = [*gpus, *["mps"] * torch.backends.mps.is_available(), "cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(name.lower(), name.lower())
    if name not in present:
        raise Refused(f'there is no device "{name}" here; choose from auto, {", ".join(present)}')
    return torch.device(name)


def choose_devices(names: str) -> list[torch.device]:
    """From a list such as "cuda:0,cuda:2". `auto` and `cuda` mean every visible GPU."""
    if names.lower() in ("auto", "cuda") and torch.cuda.device_count():
        return [choose_device(f"cuda:{index}") for index in range(torch.cuda.device_count())]
    devices = [choose_device(name.strip()) for name in names.split(",")]
    if any(device.type != "cpu" and devices.count(device) > 1 for device in devices):
        raise Refused(f'"{names}" names a GPU twice; each takes one worker')
    if len(devices) > (most := max(cores(), torch.cuda.device_count(), 2)):
        raise Refused(f"{len(devices)} workers are too many for this machine; name at most {most}")
    return devices


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    name = model[1] if model else platform.processor() or platform.machine()
    return f"{name} GPU" if device.type == "mps" else f"{name}, {counted(torch.get_num_threads(), 'thread')}"


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


def autocast(device: torch.device, dtype: torch.dtype) -> contextlib.AbstractContextManager[object]:
    return torch.autocast(device.type, dtype) if dtype.itemsize == 2 else contextlib.nullcontext()


@contextlib.contextmanager
def tuned(device: torch.device) -> Iterator[None]:
    """Process-wide settings for speed and true float32, put back afterwards."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False))
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        if device.type == "cpu":
            stack.enter_context(reusing_memory())
        yield


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def free_on(device: torch.device) -> int:
    if device.type != "cuda":  # MPS shares the host's memory
        return free_memory()
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return min(free + torch.cuda.memory_reserved(device), allowed) - torch.cuda.memory_allocated(device)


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
        getattr(torch, device.type).empty_cache()
    return_memory()


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Only a copy from pinned memory leaves the host free to queue more work."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class PeakMemory:
    """The CUDA allocator's peak, or else the largest sampled size of this process."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._sampled = device, 0
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def sample(self) -> int:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device)
        self._sampled = max(self._sampled, psutil.Process().memory_info().rss)
        return self._sampled


@dataclass
class Clock:
    device: torch.device
    seconds: float = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        started = self._now()
        yield
        self.seconds += self._now() - started

    def _now(self) -> float:
        if self.device.type != "cpu":
            getattr(torch, self.device.type).synchronize()
        return perf_counter()
