"""timm networks, without their classifiers."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from torch import nn

from bench.errors import Refused, first_line, suggestion
from bench.study import Recipe
from bench.study.code import Code
from bench.study.recipe import without_tag
from bench.training import (
    cnn3,  # noqa: F401 (importing it registers it)
    users_code,
)


def resolve_architecture(name: str) -> str:
    """The name with its weight tag: a bare one means whichever weights timm prefers today."""
    base = without_tag(name)
    if not timm.is_model(base):
        fix = suggestion(base.lower(), timm.list_models(), 5)
        raise Refused(f'timm has no architecture "{base}"; {fix} (timm.list_models() gives them all)')
    if name == base:
        default = timm.models.get_pretrained_cfg(base)
        return f"{base}.{default.tag}" if default and default.tag else base
    if name not in (tagged := timm.list_models(f"{base}.*", include_tags=True)):
        raise Refused(f'timm has no weights "{name}"; {suggestion(name, tagged)}')
    return name


def create_backbone(recipe: Recipe, any_size: bool = False) -> tuple[nn.Module, int]:
    """The network and the side it takes: the resolution, rounded up to whole patches."""
    if "architecture" in recipe.code:
        return users_code.network(recipe), recipe.resolution
    name = resolve_architecture(recipe.architecture)
    backbone = _create(name, recipe, recipe.resolution, any_size)
    patch = getattr(getattr(backbone, "patch_embed", None), "patch_size", 1)
    patch = patch if isinstance(patch, int) else patch[0]
    side = math.ceil(recipe.resolution / patch) * patch
    if side != recipe.resolution:  # timm would drop the leftover edge pixels
        backbone = _create(name, recipe, side, any_size)
    if isinstance(backbone, timm.models.VGG):
        backbone.add_module("pre_logits", nn.Identity())  # its dense layers belong to the classifier
    return backbone, side


def starting_file(architecture: str, weights: str) -> str | None:
    """The file of a recipe's starting weights, if this machine has one."""
    if weights != "pretrained" or Code.parse(architecture):
        return None if weights in ("random", "pretrained") else weights
    return _downloaded(timm.models.get_pretrained_cfg(resolve_architecture(architecture)))


def normalisation(backbone: nn.Module, recipe: Recipe) -> tuple[Sequence[float], Sequence[float]]:
    """The mean and the deviation of each channel."""
    if "architecture" in recipe.code:
        return (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
    config: Any = backbone.pretrained_cfg
    return config["mean"], config["std"]


def stage_names(backbone: nn.Module) -> list[str]:
    return [stage["module"] for stage in getattr(backbone, "feature_info", [])]


def default_freeze_points(backbone: nn.Module) -> list[str]:
    """Best first: all but the last stage of a CNN, or all but the last quarter of a plain transformer."""
    stages = stage_names(backbone)
    is_flat = len({stage["reduction"] for stage in getattr(backbone, "feature_info", [])}) == 1
    trained = max(1, len(stages) // 4) if is_flat else 1
    return [*reversed(stages[:-trained]), "all"]


def _create(name: str, recipe: Recipe, side: int, any_size: bool) -> nn.Module:
    config = timm.models.get_pretrained_cfg(name)
    options: dict[str, Any] = {"img_size": side} if config and config.fixed_input_size else {}
    if options and any_size:
        options |= {"dynamic_img_size": True, "dynamic_img_pad": True}
        try:
            timm.create_model(name, **options)
        except TypeError:
            raise Refused(f"{name} takes images of one size only, so it cannot give descriptors at several") from None
    if recipe.weights == "random":
        return timm.create_model(name, num_classes=0, **options)
    file = starting_file(name, recipe.weights)
    if file:
        options["pretrained_cfg_overlay"] = {"file": file, "custom_load": Path(file).suffix == ".npz"}
    try:
        return timm.create_model(name, pretrained=True, num_classes=0, **options)
    except Exception as error:  # the hub's client and the checkpoint readers share no base class
        if config and not config.has_weights and not recipe.weights_file:
            raise Refused(f"{name} has no pretrained weights; set recipe.weights to random, or to a file") from None
        if recipe.weights_file:
            raise Refused(f"{file} is not a checkpoint of {name}: {first_line(error)}") from None
        raise Refused(
            f"cannot get the pretrained weights of {name} ({first_line(error)[:200]}); "
            "check the connection to huggingface.co, or give a local file as recipe.weights"
        ) from None


def _downloaded(config: Any) -> str | None:
    """Weights that are already here cost no request, so a study starts at once on a node with no network."""
    if not config or not config.hf_hub_id or config.hf_hub_filename or "@" in config.hf_hub_id:
        return None
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return file if isinstance(file, str) else None
