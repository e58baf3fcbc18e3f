"""Tell torch's errors apart: too little memory, a device that is lost to this process, or a fault of the run."""

from collections.abc import Callable

import torch

from bench.errors import first_line
from bench.study.code import describe_fault
from bench.training.device import synchronize
from bench.training.job import MachineFault, RunFailed, WorkerLost
from bench.training.memory import release_memory

_CUDA_ERROR_MEMORY_ALLOCATION = 2
# These allocators raise a plain RuntimeError, so only their own words tell.
_UNTYPED_OUT_OF_MEMORY = (
    *("DefaultCPUAllocator:", "MPS backend out of memory", "CUDA driver error: out of memory"),
    *("_STATUS_ALLOC_FAILED", "_ALLOCATION_FAILED"),
)
# cuDNN says this when it has no room for a workspace, but also for other reasons.
_NO_ENGINE = "unable to find an engine"


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.AcceleratorError):
        return getattr(error, "error_code", None) == _CUDA_ERROR_MEMORY_ALLOCATION
    is_untyped = isinstance(error, RuntimeError) and any(words in str(error) for words in _UNTYPED_OUT_OF_MEMORY)
    return is_untyped or isinstance(error, MemoryError | torch.OutOfMemoryError)


def retrying[Result](work: Callable[[], Result], free_some: Callable[[], bool], device: torch.device) -> Result:
    """Begin the work again each time that it runs out of memory, for as long as `free_some` finds any to free."""
    while True:
        try:
            return work()
        except (MemoryError, RuntimeError) as error:
            if not (is_out_of_memory(error) or _NO_ENGINE in str(error)) or not free_some():
                raise
        release_memory(device)  # out here the traceback, which holds the work's tensors, is gone


def exercise(device: torch.device) -> None:
    """Run a convolution and a matrix product, which each have a library of their own, and wait for them."""
    if device.type != "cpu":
        images = torch.ones(2, 2, 2, 2, device=device)
        _ = torch.nn.functional.conv2d(images, images), images @ images
        synchronize(device)


def diagnose(error: Exception, device: torch.device) -> RunFailed:
    """What an error means for the sweep. The result has no traceback, which would hold the run's tensors."""
    detail = " ".join(str(error).split())[:300]
    if is_out_of_memory(error):
        return MachineFault(f"out of memory: {detail or 'on the host'}; try a smaller batch_size or resolution")
    if not isinstance(error, torch.AcceleratorError) and (fault := describe_fault(error)):
        return RunFailed(fault)
    if device.type == "cpu" or not isinstance(error, RuntimeError):
        return RunFailed(detail)
    if isinstance(error, torch.AcceleratorError) or _is_lost(device):
        return WorkerLost(f"{device} failed: {first_line(error)[:300]}")
    return MachineFault(detail)


def _is_lost(device: torch.device) -> bool:
    """A lasting CUDA error fails every later call of the process. cuDNN and cuBLAS report one without a type."""
    try:
        exercise(device)
    except RuntimeError as error:
        return not is_out_of_memory(error)
    return False
