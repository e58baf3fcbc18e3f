"""Everything between the resized bytes and the network's first layer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bench.training.device import layout

_MINKOWSKI_POWERS = {"grey-world": 1, "shades-of-grey": 6}


def turn(pixels: Tensor, views: Tensor) -> Tensor:
    """One of the square's eight symmetries per (image, height, width, 3); view 0 is the image itself."""
    views = views.view(-1, 1, 1, 1)
    pixels = torch.where(views & 1 > 0, pixels.flip(2), pixels)
    pixels = torch.where(views & 2 > 0, pixels.flip(1), pixels)
    return torch.where(views & 4 > 0, pixels.transpose(1, 2), pixels).contiguous()


class Preprocess(nn.Module):
    """(image, height, width, 3) bytes to a normalised (image, 3, side, side), in the device's layout."""

    mean: Tensor
    std: Tensor

    def __init__(self, colour_constancy: str, mean: Sequence[float], std: Sequence[float], padding: int) -> None:
        super().__init__()
        self.power = _MINKOWSKI_POWERS.get(colour_constancy)
        self.padding = padding
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        # Planar channels vectorise; three interleaved ones do not.
        images = pixels.permute(0, 3, 1, 2).contiguous().to(self.mean.dtype) / 255
        if self.power:
            powered = images if self.power == 1 else images**self.power
            light = powered.mean((2, 3), keepdim=True) ** (1 / self.power)
            images = (images * (light.mean(1, keepdim=True) / light.clamp(min=1e-6))).clamp(max=1)
        images = (images - self.mean) / self.std
        if self.padding:
            images = nn.functional.pad(images, (0, self.padding, 0, self.padding))
        return images.contiguous(memory_format=layout(images.device))
