"""Local descriptors: one layer's output at every place of a frame, at several scales."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from bench.errors import Refused, suggestion
from bench.study import Recipe
from bench.training.backbones import create_backbone, normalisation, stage_names
from bench.training.device import CPU, place, seeded, send
from bench.training.failures import is_out_of_memory, retrying
from bench.training.fingerprint import fingerprint
from bench.training.preprocess import Preprocess

_PROBE_SIDES = (128, 224)
TRUNK = "trunk.backbone."


class _Reached(Exception):
    """Carries the layer's output out of the forward pass, so that later layers are not run."""


class Describer:
    def __init__(self, recipe: Recipe, device: torch.device, tuned: Mapping[str, Tensor] | None = None) -> None:
        """`tuned` holds a fine-tuned run's trained layers."""
        with seeded(0, CPU):
            backbone = create_backbone(recipe, any_size=True)[0]
        self.fingerprint = fingerprint(backbone)
        layers = {key.removeprefix(TRUNK): value for key, value in (tuned or {}).items() if key.startswith(TRUNK)}
        backbone.load_state_dict({**backbone.state_dict(), **layers})  # strict, so that no trained layer is passed over
        self.layer = _layer_name(backbone, recipe)
        backbone.get_submodule(self.layer).register_forward_hook(_stop)
        self._preprocess = Preprocess(recipe.colour_constancy, *normalisation(backbone, recipe), 0).to(device)
        self.on_cpu = place(backbone.eval().requires_grad_(False), CPU)
        self._backbone = self.on_cpu if device == CPU else place(copy.deepcopy(backbone), device)
        self._device, self._scales = device, [2**exponent for exponent in recipe.fisher_scales]
        self._most_frames, self._last_frames = 64, 0

        with FlopCounterMode(display=False) as counter:
            small, large = (_output(self.on_cpu, torch.zeros(1, 3, side, side)) for side in _PROBE_SIDES)
        if not isinstance(small, Tensor):
            raise Refused(f"fisher_layer: {self.layer} of {recipe.architecture} gives no tensor; name another")
        # Layers order their axes in many ways; the channels are the axis that ignores the image's size.
        self._channel_axis = max(axis for axis in range(small.ndim) if small.shape[axis] == large.shape[axis])
        self.width = small.shape[self._channel_axis]
        areas = sum(scale**2 for scale in self._scales) / sum(side**2 for side in _PROBE_SIDES)
        self.flops_per_pixel = counter.get_total_flops() * areas

    def describe(self, frames: Sequence[np.ndarray]) -> Iterator[Tensor]:
        """(image, descriptor, width) for one batch after another, in the frames' order."""
        budget = 2**23 if self._device.type == "cuda" else 2**21
        for (height, width, _), alike in itertools.groupby(frames, lambda frame: frame.shape):
            size = max(1, min(int(budget / (height * width * max(self._scales) ** 2)), self._most_frames))
            for batch in itertools.batched(alike, size):
                self._last_frames = len(batch)
                yield self._describe_batch(send(torch.from_numpy(np.stack(batch)), self._device))

    def retrying[Result](self, work: Callable[[], Result]) -> Result:
        """Do work that describes frames. Each time that it runs out of the device's memory, halve the batches."""
        return retrying(work, self._halve_batches, self._device)

    def _halve_batches(self) -> bool:
        self._most_frames = self._last_frames = self._last_frames // 2
        return self._most_frames > 0

    def _describe_batch(self, pixels: Tensor) -> Tensor:
        images = self._preprocess(pixels)
        found = [images.new_empty(len(images), 0, self.width)]
        for scale in self._scales:
            size = [max(1, round(side * scale)) for side in images.shape[2:]]
            try:
                output = _output(
                    self._backbone, nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
                )
            except RuntimeError:
                if not self._is_too_small(*size):
                    raise
                continue
            found.append(output.movedim(self._channel_axis, -1).reshape(len(images), -1, self.width))
        return torch.cat(found, dim=1)

    def _is_too_small(self, height: int, width: int) -> bool:
        """Asked on the CPU, so that an error of the device never passes for it."""
        if min(height, width) >= _PROBE_SIDES[0]:
            return False
        try:
            _output(self.on_cpu, torch.zeros(1, 3, height, width))
        except RuntimeError as error:
            return not is_out_of_memory(error)
        return False


def _output(backbone: nn.Module, images: Tensor) -> Any:
    try:
        backbone(images)
    except _Reached as reached:
        return reached.args[0]
    return None


def _stop(module: nn.Module, inputs: Any, output: Tensor) -> None:
    raise _Reached(output)


def _layer_name(backbone: nn.Module, recipe: Recipe) -> str:
    names = sorted((name for name, _ in backbone.named_modules() if name), key=lambda name: name.count("."))
    if recipe.fisher_layer == "auto":
        with contextlib.suppress(AttributeError):  # the paper's res5c_branch2a: the last block's first convolution
            name = f"layer4.{len(list(backbone.get_submodule('layer4').children())) - 1}.conv1"
            if name in names:
                return name
        stages = stage_names(backbone)[::-1] or names
        raise Refused(f"fisher_layer must name a layer of {recipe.architecture}, such as {stages[0]}")
    if recipe.fisher_layer not in names:
        fix = suggestion(recipe.fisher_layer, names)
        raise Refused(f'fisher_layer: {recipe.architecture} has no module "{recipe.fisher_layer}"; {fix}')
    return recipe.fisher_layer
