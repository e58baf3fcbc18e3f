"""What one view costs a network in arithmetic and memory, measured on the CPU."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode


@dataclass(frozen=True)
class Profile:
    frozen_flops: float
    features: int
    resolution: int
    trunk_flops: float = 0
    activation_values: int = 0
    """The size of what the frozen layers hand on."""
    saved_values: int = 0
    """What the trunk keeps for its backward pass."""
    frozen_peak_values: int = 0
    """The most that the frozen layers hold at once."""
    trunk_peak_values: int = 0
    """The same for the trunk, without gradients."""
    trunk_parameters: int = 0

    def working_bytes(self, batch_size: int, itemsize: int, device: torch.device) -> int:
        """The most that a run needs beside its stores: in a training step, or in scoring, which is in float32."""
        scored = pass_rows(self.resolution, device)
        recomputed = batch_size if device.type == "cpu" else min(batch_size, scored)
        # Half as much again covers gradients, and the layers that mixed precision keeps in float32.
        step = 1.5 * itemsize * max(self.saved_values * batch_size, self.frozen_peak_values * recomputed)
        scoring = 4 * scored * (max(self.frozen_peak_values, self.trunk_peak_values) + self.activation_values)
        # Weights, their 16-bit copies, gradients and two moments.
        return int(max(step, scoring) + 20 * self.trunk_parameters)


def pass_rows(resolution: int, device: torch.device) -> int:
    """Rows per pass without gradients. It depends on nothing that varies between runs, as rounding follows it."""
    pixels = 2**23 if device.type == "cuda" else 2**19
    return min(max(pixels // resolution**2 // 8, 1), 32) * 8


@torch.enable_grad()
def measure_profile(frozen: nn.Module, trunk: nn.Module, resolution: int) -> Profile:
    weights = {parameter.data_ptr() for parameter in trunk.parameters()}
    saved: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        if tensor.data_ptr() not in weights:
            saved[tensor.data_ptr()] = tensor.detach()

    with torch.no_grad():
        with FlopCounterMode(display=False) as frozen_flops, _PeakValues() as frozen_peak:
            activations = frozen(torch.zeros(1, resolution, resolution, 3, dtype=torch.uint8))
        with FlopCounterMode(display=False) as trunk_flops, _PeakValues() as trunk_peak:
            features = trunk(activations)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: activations):
        trunk(activations)
    return Profile(
        frozen_flops=frozen_flops.get_total_flops(),
        trunk_flops=trunk_flops.get_total_flops(),
        activation_values=activations.numel(),
        saved_values=sum(tensor.numel() for tensor in saved.values()),
        frozen_peak_values=frozen_peak.most,
        trunk_peak_values=trunk_peak.most,
        trunk_parameters=sum(parameter.numel() for parameter in trunk.parameters()),
        features=features.shape[1],
        resolution=resolution,
    )


class _PeakValues(TorchDispatchMode):
    """The most values that the tensors made under it hold at one time."""

    def __init__(self) -> None:
        super().__init__()
        self._live: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
        self.most = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        for tensor in () if operator.is_view else result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, Tensor):
                self._live.setdefault(tensor.untyped_storage(), tensor.numel())
        self.most = max(self.most, sum(self._live.values()))
        return result
