"""Choose the devices that a command names, and try each before any run depends on it."""

import platform
import re
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from bench.errors import Refused
from bench.machine import cores
from bench.text import counted
from bench.training.device import CPU
from bench.training.failures import exercise, is_out_of_memory

type Warn = Callable[[str], None]

_CUDA_FIX = "update the NVIDIA driver, or install a torch that suits it and the card (pytorch.org/get-started/locally)"


def choose_devices(names: str, warn: Warn = lambda text: None, first_only: bool = False) -> list[torch.device]:
    """From a list such as "cuda:0,cuda:2". `cuda` means every visible GPU, and so does `auto` if they can be used."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if (names := names.strip().lower()) == "auto":
        try:
            return choose_devices("cuda" if gpus or _has_unused_card() else present[0], warn, first_only)
        except Refused as refusal:
            warn(f"Using the CPU, because {refusal}")
            return [CPU]
    chosen = gpus if names == "cuda" and gpus else [name.strip() for name in names.split(",")]
    chosen = [{"auto": present[0], "cuda": "cuda:0"}.get(name, name) for name in chosen[: 1 if first_only else None]]
    for name in chosen:
        if name.startswith("cuda"):
            _require_cuda()
        if name not in present:
            raise Refused(f'there is no device "{name}" here; choose from auto, {", ".join(present)}')
        if name != "cpu" and chosen.count(name) > 1:
            raise Refused(f'"{names}" names a GPU twice; each takes one worker')
    if len(chosen) > (most := max(cores(), len(gpus), 2)):
        raise Refused(f"{len(chosen)} workers are too many for this machine; name at most {most}")
    devices = [torch.device(name) for name in chosen]
    if len(devices) == 1:  # several are tried by their workers, since trying one takes some of its memory for good
        _require_working(devices[0])
    return devices


def choose_device(name: str = "auto", warn: Warn = lambda text: None) -> torch.device:
    return choose_devices(name, warn, first_only=True)[0]


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    name = model[1] if model else platform.processor() or platform.machine()
    return f"{name} GPU" if device.type == "mps" else f"{name}, {counted(torch.get_num_threads(), 'thread')}"


def _has_unused_card() -> bool:
    return not torch.version.cuda and not torch.cuda.device_count() and bool(shutil.which("nvidia-smi"))


def _require_cuda() -> None:
    if _has_unused_card():
        raise Refused(
            "this machine has an NVIDIA driver, but its torch was built without CUDA, as PyPI's is on Windows; "
            "install a CUDA build as pytorch.org/get-started/locally says"
        )
    # Cards are counted even if their driver is too old to start CUDA, and torch gives the cause as a warning.
    with warnings.catch_warnings(record=True, action="always") as said:
        if torch.cuda.device_count() and not torch.cuda.is_available():
            cause = _cause(said[0].message) if said else "CUDA does not start"
            raise Refused(f"the GPU cannot be used: {cause}; {_CUDA_FIX}")


def _require_working(device: torch.device) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # a card that is too old gets a page of them, then an error
            exercise(device)
    except Exception as error:  # starting CUDA raises errors of several kinds
        fix = "wait for the program that fills it, or name another" if is_out_of_memory(error) else _CUDA_FIX
        advice = f"; {fix}" if device.type == "cuda" else ""
        raise Refused(f"{device} cannot be used: {_cause(error)}{advice}") from None


def _cause(message: object) -> str:
    """torch's first sentence; a paragraph of general advice follows it."""
    return re.split(r"\.\s|\n", str(message).strip())[0].rstrip(".")[:200]
