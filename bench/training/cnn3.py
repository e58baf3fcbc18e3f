"""The smartphone paper's three-layer CNN, registered with timm as `cnn3`. The paper gives no widths."""

from itertools import pairwise
from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import nn

# timm reads this name. The paper only divides pixels by 255.
default_cfgs = generate_default_cfgs({"cnn3": {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)}})


class Cnn3(nn.Sequential):
    """Its two dense layers are the recipe's head."""

    def __init__(self, **timm_options: Any) -> None:
        blocks = (
            nn.Sequential(nn.Conv2d(inputs, outputs, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2))
            for inputs, outputs in pairwise((3, 32, 32, 64))
        )
        super().__init__(*blocks, nn.Flatten())


@register_model
def cnn3(pretrained: bool = False, **options: Any) -> nn.Module:
    return build_model_with_cfg(Cnn3, "cnn3", pretrained, **options)
