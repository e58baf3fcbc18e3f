"""Call a user's network, loss or augmentation, and check what it gives back."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from timm.models import load_state_dict
from torch import Tensor, nn

from bench.errors import Refused
from bench.study import Recipe
from bench.study.code import describe_fault
from bench.training.failures import is_out_of_memory


def network(recipe: Recipe) -> nn.Module:
    with _explaining(recipe, "architecture"):
        found = recipe.load("architecture")
        module = found if isinstance(found, nn.Module) else found()
        _require(isinstance(module, nn.Module), module, "an nn.Module")
        _try_network(module, recipe.resolution)
        if file := recipe.weights_file:
            module.load_state_dict(_checkpoint(file))
        try:
            _try_network(copy.deepcopy(module).to(memory_format=torch.channels_last), recipe.resolution, True)
        except RuntimeError:  # such as `view`, which needs the plain layout
            module.register_forward_pre_hook(_plain_input)
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                    layer.register_forward_hook(_plain_output)
    return module


def loss(recipe: Recipe) -> Callable[[Tensor, Tensor], Tensor]:
    function = _function(recipe, "loss")

    def checked(logits: Tensor, labels: Tensor) -> Tensor:
        if isinstance(function, nn.Module):
            function.to(logits.device)
        with torch.autocast(logits.device.type, enabled=False):
            value = function(widened(logits), labels)
        _require(isinstance(value, Tensor) and value.ndim == 0, value, "a scalar tensor, such as a mean")
        return value

    return checked


def augmentation(recipe: Recipe) -> Callable[[Tensor], Tensor]:
    """From (image, side, side, 3) bytes to values from 0 to 255 in the same shape."""
    function = _function(recipe, "augmentation")

    def checked(pixels: Tensor) -> Tensor:
        images = pixels.permute(0, 3, 1, 2).to(torch.get_default_dtype()).contiguous() / 255
        result = function(images)
        is_right = isinstance(result, Tensor) and result.shape == images.shape and result.is_floating_point()
        _require(is_right, result, f"floats of the shape that it was given, {tuple(images.shape)}")
        return (255 * result).permute(0, 2, 3, 1)

    return checked


def try_on_a_batch(recipe: Recipe, classes: int) -> None:
    """Refuse faulty code before any training. The network is tried whenever it is built."""
    if "augmentation" in recipe.code:
        with _explaining(recipe, "augmentation"):
            shape = (min(recipe.batch_size, 8), recipe.resolution, recipe.resolution, 3)
            largest = augmentation(recipe)(torch.randint(256, shape, dtype=torch.uint8)).abs().max() / 255
            if not largest < 10:
                raise ValueError(f"it must give values from about 0 to 1, and gave up to {largest:.0f}")
    if "loss" in recipe.code:
        with _explaining(recipe, "loss"), torch.enable_grad():
            logits = torch.randn(recipe.batch_size, classes, requires_grad=True)
            value = loss(recipe)(logits, torch.arange(recipe.batch_size) % classes)
            if not value.requires_grad or torch.autograd.grad(value, logits, allow_unused=True)[0] is None:
                raise ValueError("no gradient reaches the logits; it must not detach them or go through NumPy")


def widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def _function(recipe: Recipe, setting: str) -> Callable[..., Any]:
    found = recipe.load(setting)
    function = found() if isinstance(found, type) else found
    if isinstance(function, nn.Module) and any(each.requires_grad for each in function.parameters()):
        raise ValueError("it has parameters, and only the network's are trained")
    return function


def _try_network(module: nn.Module, side: int, is_channels_last: bool = False) -> None:
    """For scoring, where a pass may hold one image, and for training. The first pass also sizes any lazy layers."""
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    for count, is_training in ((1, False), (2, True)):
        tried = copy.deepcopy(module) if is_training else module  # training moves BatchNorm's statistics
        with torch.no_grad():
            features = tried.train(is_training)(torch.zeros(count, 3, side, side).contiguous(memory_format=layout))
        is_right = isinstance(features, Tensor) and features.ndim == 2 and len(features) == count
        when = "in training" if is_training else "even for one image"
        _require(is_right, features, f"a module whose output {when} has the shape (image, features)")


def _checkpoint(file: str) -> dict[str, Any]:
    try:
        return load_state_dict(file)
    except Exception:  # the readers of checkpoints share no base class
        raise ValueError(f"{file} holds no state dict; save one with torch.save(module.state_dict(), path)") from None


def _plain_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].contiguous()


def _plain_output(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    return output.contiguous()


@contextlib.contextmanager
def _explaining(recipe: Recipe, setting: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, Refused) or is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:400]
        raise Refused(describe_fault(error) or f"{setting} {recipe.code[setting].label}: {cause}") from None


def _require(is_right: bool, value: object, wanted: str) -> None:
    if not is_right:
        found = f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise ValueError(f"it must give {wanted}, and gave {found}")
