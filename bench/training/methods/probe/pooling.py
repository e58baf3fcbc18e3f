"""A frozen network's layers at several depths, each pooled in several ways, as one vector per image."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bench.study import Recipe
from bench.training.backbones import normalisation
from bench.training.preprocess import Preprocess, turn

# The first two are half a turn apart, and the first four hold a quarter turn too.
_VIEWS = (0, 3, 4, 7, 1, 2, 5, 6)


def pooled(maps: Tensor) -> Tensor:
    """(image, channel, height, width) to each channel's mean, deviation, maximum, and mean over the central half."""
    maps = maps.float()
    top, left = maps.shape[2] // 4, maps.shape[3] // 4
    centre = maps[:, :, top : maps.shape[2] - top, left : maps.shape[3] - left]
    mean = maps.mean((2, 3))
    # At zero, the root would have no gradient for a heat map.
    deviation = (maps - mean[:, :, None, None]).square().mean((2, 3)).clamp(min=1e-30).sqrt()
    return torch.cat([mean, deviation, maps.amax((2, 3)), centre.mean((2, 3))], dim=1)


class Pooler(nn.Module):
    """(image, side, side, 3) bytes to (image, feature), averaged over the recipe's views."""

    views: Tensor

    def __init__(self, backbone: nn.Module, side: int, recipe: Recipe) -> None:
        super().__init__()
        self.preprocess = Preprocess(
            recipe.colour_constancy, *normalisation(backbone, recipe), side - recipe.resolution
        )
        self.register_buffer("views", torch.tensor(_VIEWS[: recipe.probe_views]), persistent=False)
        has_own = hasattr(backbone, "forward_intermediates") and "architecture" not in recipe.code
        self.layers = (_Intermediates if has_own else _Hooked)(backbone.eval(), side, recipe.probe_depths)
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        if len(self.views) == 1:
            return self.layers(self.preprocess(pixels))
        turned = turn(pixels.repeat(len(self.views), 1, 1, 1), self.views.repeat_interleave(len(pixels)))
        return self.layers(self.preprocess(turned)).unflatten(0, (len(self.views), -1)).mean(0)


def _positions(depths: Sequence[float], count: int) -> list[int]:
    return sorted({max(math.ceil(depth * count - 0.01), 1) - 1 for depth in depths})


class _Intermediates(nn.Module):
    """timm's own stages or blocks, after the final norm, with a transformer's class token."""

    def __init__(self, backbone: Any, side: int, depths: Sequence[float]) -> None:
        super().__init__()
        self.backbone, self._options = backbone, {"norm": True, "intermediates_only": True}
        count = len(backbone.forward_intermediates(torch.zeros(1, 3, side, side), **self._options))
        self._indices = _positions(depths, count)
        if "return_prefix_tokens" in inspect.signature(backbone.forward_intermediates).parameters:
            self._options["return_prefix_tokens"] = bool(getattr(backbone, "num_prefix_tokens", 0))

    def forward(self, images: Tensor) -> Tensor:
        parts: list[Tensor] = []
        for layer in self.backbone.forward_intermediates(
            images, indices=self._indices, stop_early=True, **self._options
        ):
            parts += [pooled(layer)] if isinstance(layer, Tensor) else [layer[1][:, 0].float(), pooled(layer[0])]
        return torch.cat(parts, dim=1)


class _Hooked(nn.Module):
    """For any other network: the last module that gives each size of map, and the network's own output."""

    def __init__(self, backbone: nn.Module, side: int, depths: Sequence[float]) -> None:
        super().__init__()
        self.backbone, calls = backbone, []

        def note(name: str, output: Any) -> None:
            is_map = isinstance(output, Tensor) and output.ndim == 4 and output.shape[2] == output.shape[3] > 1
            calls.append((name, output.shape[2] if is_map else 0))

        self._watch([name for name, _ in backbone.named_modules()], torch.zeros(1, 3, side, side), note)
        counts = Counter(name for name, _ in calls)
        stages = list({size: name for name, size in calls if size and counts[name] == 1}.values())
        self._names = [stages[position] for position in _positions(depths, len(stages))] if stages else []

    def forward(self, images: Tensor) -> Tensor:
        parts: list[Tensor] = []
        # Pooled at once, since the next layer may change its input in place.
        output = self._watch(self._names, images, lambda _, maps: parts.append(pooled(maps)))
        return torch.cat([*parts, output.float()], dim=1)

    def _watch(self, names: Sequence[str], images: Tensor, see: Callable[[str, Any], None]) -> Tensor:
        hooks = [
            self.backbone.get_submodule(name).register_forward_hook(lambda _, __, output, name=name: see(name, output))
            for name in names
        ]
        try:
            return self.backbone(images)
        finally:
            for hook in hooks:
                hook.remove()
