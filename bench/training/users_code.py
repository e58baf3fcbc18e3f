"""Call a user's network, loss or augmentation, and check what it gives back."""

import contextlib
import random
from collections.abc import Callable, Iterator

import numpy as np
import torch
from timm.models import load_state_dict
from torch import Tensor, nn

from bench.errors import Refused, first_line
from bench.study import Recipe
from bench.study.code import describe_fault
from bench.training.failures import is_out_of_memory


def network(recipe: Recipe) -> nn.Module:
    with explaining(recipe, "architecture"), _other_generators_seeded():
        module = recipe.load("architecture")()
        _require(isinstance(module, nn.Module), module, "an nn.Module")
        if recipe.weights_file:
            module.load_state_dict(load_state_dict(recipe.weights_file))
        with torch.no_grad():
            features = module.eval()(torch.zeros(2, 3, recipe.resolution, recipe.resolution))
        is_right = isinstance(features, Tensor) and features.ndim == 2 and len(features) == 2
        _require(is_right, features, "a module whose output has the shape (image, features)")
    return module


def loss(recipe: Recipe) -> Callable[[Tensor, Tensor], Tensor]:
    function = recipe.load("loss")

    def checked(logits: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False), _other_generators_seeded():
            value = function(widened(logits), labels)
        _require(isinstance(value, Tensor) and value.ndim == 0, value, "a scalar tensor, such as a mean")
        return value

    return checked


def augment(recipe: Recipe, pixels: Tensor) -> Tensor:
    """(image, side, side, 3) bytes to values from 0 to 255 in the same shape."""
    images = pixels.permute(0, 3, 1, 2).to(torch.get_default_dtype()).contiguous() / 255
    with _other_generators_seeded():
        result = recipe.load("augmentation")(images)
    is_right = isinstance(result, Tensor) and result.shape == images.shape and result.is_floating_point()
    _require(is_right, result, f"floats of the shape that it was given, {tuple(images.shape)}")
    return (255 * result).permute(0, 2, 3, 1)


def try_on_a_batch(recipe: Recipe, classes: int) -> None:
    """Refuse faulty code before any training. The network is tried whenever it is built."""
    if "augmentation" in recipe.code:
        with explaining(recipe, "augmentation"):
            shape = (min(recipe.batch_size, 8), recipe.resolution, recipe.resolution, 3)
            result = augment(recipe, torch.randint(256, shape, dtype=torch.uint8))
            _require(bool(result.isfinite().all() and result.max() < 10 * 255), result, "values from about 0 to 1")
    if "loss" in recipe.code:
        with explaining(recipe, "loss"), torch.enable_grad():
            logits = torch.randn(recipe.batch_size, classes, requires_grad=True)
            value = loss(recipe)(logits, torch.arange(recipe.batch_size) % classes)
            _require(value.requires_grad, value, "a tensor that has a gradient, so not a detached one")
            value.backward()


@contextlib.contextmanager
def explaining(recipe: Recipe, setting: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, Refused) or is_out_of_memory(error):
            raise
        raise Refused(describe_fault(error) or f"{setting} {recipe.code[setting].label}: {first_line(error)}") from None


def widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def _require(is_right: bool, value: object, wanted: str) -> None:
    if not is_right:
        found = f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(f"it must give {wanted}, and gave {found}")


@contextlib.contextmanager
def _other_generators_seeded() -> Iterator[None]:
    """From torch's, which follows the run's seed and is in its checkpoints."""
    before, seed = (random.getstate(), np.random.get_state()), int(torch.randint(2**31, ()))
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
