"""How a device computes: its precision, its settings, its seeds and its clock."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import torch

from bench.machine import reusing_memory
from bench.training.kernels import kernels_for

CPU = torch.device("cpu")


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Whether it has the instructions. torch emulates them on other CPUs, far slower than float32."""
    has = torch.cpu.get_capabilities()
    is_native = has.get("avx512_bf16") or has.get("amx_bf16")
    return bool(is_native and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32


@contextlib.contextmanager
def arithmetic(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """For a forward pass: mixed precision if `dtype` has 16 bits, and the kernels that suit the device."""
    mixed = torch.autocast(device.type, dtype) if dtype.itemsize == 2 else contextlib.nullcontext()
    with mixed, kernels_for(device, dtype):
        yield


def layout(device: torch.device) -> torch.memory_format:
    """Channels-last is the faster, but several MPS kernels get it wrong (pytorch issues 175189 and 174345)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def place[Module: torch.nn.Module](module: Module, device: torch.device) -> Module:
    return module.to(device).to(memory_format=layout(device))


@contextlib.contextmanager
def tuned(device: torch.device) -> Iterator[None]:
    """Process-wide settings for speed and true float32, put back afterwards."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    with contextlib.ExitStack() as stack:
        # Each level inherits from those before it, so only one that the program has set itself is overridden.
        for level in (backends, cudnn, cudnn.conv, backends.cuda.matmul, mkldnn, mkldnn.conv, mkldnn.matmul):
            _override(stack, level, "fp32_precision", "ieee")
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            _override(stack, cudnn, "benchmark", False)
        if device.type == "cpu":
            stack.enter_context(reusing_memory())
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        stack.enter_context(torch.enable_grad())
        yield


@contextlib.contextmanager
def cudnn_benchmark() -> Iterator[None]:
    """cuDNN times its algorithms for each new shape. That takes seconds, so it pays for training steps alone."""
    is_deterministic = torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    with contextlib.ExitStack() as stack:
        _override(stack, torch.backends.cudnn, "benchmark", not is_deterministic)
        yield


@contextlib.contextmanager
def exportable() -> Iterator[None]:
    """torch.export reads cuDNN's old `allow_tf32`, which raises while the newer `fp32_precision` disagrees with it."""
    cudnn: Any = torch.backends.cudnn
    with contextlib.ExitStack() as stack:
        for precision in ("tf32", "ieee"):
            with contextlib.suppress(RuntimeError):
                _ = cudnn.allow_tf32
                break
            for level in (cudnn.conv, cudnn.rnn):
                _override(stack, level, "fp32_precision", precision)
        yield


def _override(stack: contextlib.ExitStack, owner: object, name: str, value: object) -> None:
    if (before := getattr(owner, name)) != value:
        stack.callback(setattr, owner, name, before)
        setattr(owner, name, value)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the CPU and this kind of device, and NumPy and Python for users' code; then puts every generator back."""
    if device.type == "cpu":
        devices, reseed = range(0), torch.default_generator.manual_seed
    else:
        devices, reseed = range(getattr(torch, device.type).device_count()), torch.manual_seed
    with torch.random.fork_rng(devices, device_type=device.type), contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        reseed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Only a copy from pinned memory leaves the host free to queue more work."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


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
        synchronize(self.device)
        return perf_counter()


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    """The second call's time, since the first warms up."""
    for clock in (Clock(device), Clock(device)):
        with clock.running():
            work()
    return clock.seconds
