"""A backbone cut at its freeze point, and the trainable model that each run makes from it."""

import bisect
import copy
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from bench.errors import Refused, first_line, suggestion
from bench.study import Recipe
from bench.text import counted
from bench.training.backbones import create_backbone, default_freeze_points, stage_names
from bench.training.cut import CannotCut, cut
from bench.training.device import seeded
from bench.training.preprocess import Preprocess

_CPU = torch.device("cpu")
_SIZE_ERRORS = (RuntimeError, AssertionError, ValueError, ZeroDivisionError)


@dataclass(frozen=True)
class Profile:
    """What one view costs."""

    frozen_flops: float
    features: int
    resolution: int
    trunk_flops: float = 0
    activation_values: int = 0
    """The size of what the frozen layers hand on."""
    saved_values: int = 0
    """What the trunk keeps for its backward pass."""
    trunk_parameters: int = 0

    def working_bytes(self, batch_size: int, itemsize: int) -> int:
        """Memory for one training step: activations and their gradients, weights and optimiser state."""
        frozen_peak = 64 * self.resolution**2 * min(batch_size, 32)
        return int((1.5 * self.saved_values * batch_size + frozen_peak) * itemsize + 20 * self.trunk_parameters)


class Network:
    """`frozen` takes bytes to activations, and `trunk` takes those to pooled features."""

    def __init__(self, recipe: Recipe, seed: int = 0) -> None:
        with seeded(seed, _CPU):
            backbone, side = create_backbone(recipe)
        backbone.to(memory_format=torch.channels_last)
        self.frozen_through, early, self.trunk = _cut_at(backbone, recipe, side)
        config: Any = backbone.pretrained_cfg
        preprocess = Preprocess(recipe.colour_constancy, config["mean"], config["std"], side - recipe.resolution)
        self.frozen = nn.Sequential(preprocess, early).eval().requires_grad_(False)
        self.profile = self._measure(recipe.resolution)

    def trainable(self, recipe: Recipe, classes: int, seed: int) -> nn.Sequential:
        """A fresh trunk and head. The head is drawn from torch's global generator."""
        trunk = Network(recipe, seed).trunk if recipe.weights == "random" else copy.deepcopy(self.trunk)
        width = recipe.head_units or self.profile.features
        hidden = [nn.Linear(self.profile.features, width), nn.ReLU()] if recipe.head_units else []
        head = nn.Sequential(*hidden, *[nn.Dropout(recipe.dropout)] * bool(recipe.dropout), nn.Linear(width, classes))
        for layer in head:
            if recipe.head_std and isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=recipe.head_std)
                nn.init.zeros_(layer.bias)
        return nn.Sequential(OrderedDict(trunk=trunk, head=head))

    def _measure(self, resolution: int) -> Profile:
        weights = {parameter.data_ptr() for parameter in self.trunk.parameters()}
        saved: dict[int, torch.Tensor] = {}

        def keep(tensor: torch.Tensor) -> None:
            if tensor.data_ptr() not in weights:
                saved[tensor.data_ptr()] = tensor.detach()

        with torch.no_grad(), FlopCounterMode(display=False) as frozen:
            activations = self.frozen(torch.zeros(1, resolution, resolution, 3, dtype=torch.uint8))
        with (
            torch.autograd.graph.saved_tensors_hooks(keep, lambda _: activations),
            FlopCounterMode(display=False) as trunk,
        ):
            features = self.trunk(activations)
        return Profile(
            frozen_flops=frozen.get_total_flops(),
            trunk_flops=trunk.get_total_flops(),
            activation_values=activations.numel(),
            saved_values=sum(tensor.numel() for tensor in saved.values()),
            trunk_parameters=sum(parameter.numel() for parameter in self.trunk.parameters()),
            features=features.shape[1],
            resolution=resolution,
        )


def checked_network(recipe: Recipe) -> Network:
    """The network, or a refusal that names a size that works."""
    try:
        return Network(recipe)
    except _SIZE_ERRORS as error:
        cause = first_line(error)

    def works(resolution: int) -> bool:
        try:
            Network(recipe.model_copy(update={"resolution": resolution, "weights": "random", "freeze": "all"}))
        except _SIZE_ERRORS:
            return False
        return True

    larger = range(recipe.resolution + 1, max(2 * recipe.resolution, 257))
    index = bisect.bisect_left(larger, True, key=works)
    fix = f"{larger[index]} px works" if index < len(larger) else "try the size it was pretrained at"
    raise Refused(f"{recipe.architecture} cannot take a resolution of {recipe.resolution} px; {fix} ({cause[:100]})")


def _cut_at(backbone: nn.Module, recipe: Recipe, side: int) -> tuple[str, nn.Module, nn.Module]:
    if recipe.freeze.isdecimal():
        if int(recipe.freeze) > len(stages := stage_names(backbone)):
            raise Refused(f"freeze: {recipe.architecture} has {counted(len(stages), 'stage')}, not {recipe.freeze}")
        recipe = recipe.model_copy(update={"freeze": stages[int(recipe.freeze) - 1]})
    names = ["auto", "none", "all", *(name for name, _ in backbone.named_modules() if name)]
    if recipe.freeze not in names:
        shallow_first = sorted(names, key=lambda name: name.count("."))
        fix = suggestion(recipe.freeze, shallow_first, 20)
        raise Refused(f'freeze: {recipe.architecture} has no module "{recipe.freeze}"; {fix}')
    usual = default_freeze_points(backbone)
    for point in usual if recipe.freeze == "auto" else [recipe.freeze]:
        try:
            early, trunk = cut(backbone, point, side)
        except CannotCut as error:
            cause = first_line(error)
            continue
        # VGG's last stage is a pooling layer alone, which would leave nothing to fine-tune.
        if point in (recipe.freeze, "all") or any(True for _ in trunk.parameters()):
            return point, early, trunk
    raise Refused(f"freeze: cannot cut {recipe.architecture} after {recipe.freeze}: {cause}; try {', '.join(usual)}")
