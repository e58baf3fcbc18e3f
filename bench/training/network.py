"""A backbone cut at its freeze point, and the trainable model that each run makes from it."""

import bisect
import copy
from collections import OrderedDict

import torch
from torch import nn

from bench.errors import Refused, first_line, suggestion
from bench.study import Recipe
from bench.study.code import describe_fault
from bench.text import counted
from bench.training.backbones import create_backbone, default_freeze_points, normalisation, stage_names
from bench.training.cut import CannotCut, cut
from bench.training.device import CPU, seeded
from bench.training.failures import is_out_of_memory
from bench.training.fingerprint import fingerprint
from bench.training.preprocess import Preprocess
from bench.training.profile import measure_profile

_SIZE_ERRORS = (RuntimeError, AssertionError, ValueError, ZeroDivisionError)


class Network:
    """`frozen` takes bytes to activations, and `trunk` takes those to pooled features."""

    def __init__(self, recipe: Recipe) -> None:
        backbone, side = seeded_backbone(recipe, 0)
        self.frozen_through, early, self.trunk = _cut_at(backbone, recipe, side)
        self.fingerprint = "" if self.frozen_through == "none" else fingerprint(backbone)
        preprocess = Preprocess(recipe.colour_constancy, *normalisation(backbone, recipe), side - recipe.resolution)
        self.frozen = nn.Sequential(preprocess, early).eval().requires_grad_(False)
        self.profile = measure_profile(self.frozen, self.trunk, recipe.resolution)
        self.watched = _middle_layer(backbone, side) if self.frozen_through == "none" else None
        """The layer of the trainable model by which a picture's unfamiliarity is measured, if not its input."""

    def trainable(self, recipe: Recipe, classes: int, seed: int) -> nn.Sequential:
        """A fresh trunk and head. The head is drawn from torch's global generator."""
        if recipe.weights == "random" or "architecture" in recipe.code:
            backbone, side = seeded_backbone(recipe, seed)
            _, _, trunk = _cut_at(backbone, recipe, side)
        else:
            trunk = copy.deepcopy(self.trunk)
        width = recipe.head_units or self.profile.features
        hidden = [nn.Linear(self.profile.features, width), nn.ReLU()] if recipe.head_units else []
        dropout = [nn.Dropout(recipe.dropout)] if recipe.dropout else []
        head = nn.Sequential(*hidden, *dropout, nn.Linear(width, classes))
        for layer in head:
            if recipe.head_std and isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=recipe.head_std)
                nn.init.zeros_(layer.bias)
        return nn.Sequential(OrderedDict(trunk=trunk, head=head))


def checked_network(recipe: Recipe) -> Network:
    """The network, or a refusal that names a size that works."""
    try:
        return Network(recipe)
    except _SIZE_ERRORS as error:
        if is_out_of_memory(error):
            raise Refused(f"{recipe.architecture} at {recipe.resolution} px does not fit in memory") from None
        cause = first_line(error)
        if code := recipe.code.get("architecture"):
            raise Refused(describe_fault(error) or f"architecture {code.label}: {cause}") from None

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


def seeded_backbone(recipe: Recipe, seed: int) -> tuple[nn.Module, int]:
    with seeded(seed, CPU):
        backbone, side = create_backbone(recipe)
    return backbone.to(memory_format=torch.channels_last), side


@torch.no_grad()
def _middle_layer(backbone: nn.Module, side: int) -> str:
    """Where `auto` would freeze. Later layers learn to ignore all but the classes, so anything looks like a lesion."""
    outputs: list[object] = []
    point = default_freeze_points(backbone)[0]
    if layer := dict(backbone.named_modules()).get(point):
        with layer.register_forward_hook(lambda _, __, output: outputs.append(output)):
            backbone(torch.zeros(1, 3, side, side))
    return f"trunk.backbone.{point}" if len(outputs) == 1 and isinstance(outputs[0], torch.Tensor) else "trunk"


def _cut_at(backbone: nn.Module, recipe: Recipe, side: int) -> tuple[str, nn.Module, nn.Module]:
    if recipe.freeze.isdecimal():
        if int(recipe.freeze) > len(stages := stage_names(backbone)):
            raise Refused(f"freeze: {recipe.architecture} has {counted(len(stages), 'stage')}, not {recipe.freeze}")
        recipe = recipe.model_copy(update={"freeze": stages[int(recipe.freeze) - 1]})
    names = ["auto", "none", "all", *(name for name, _ in backbone.named_modules() if name)]
    if recipe.freeze not in names:
        shallow_first = sorted(names, key=lambda name: name.count("."))
        fix = suggestion(recipe.freeze, shallow_first)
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
