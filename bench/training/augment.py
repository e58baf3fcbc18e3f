"""Random augmentation of a whole batch at once, on the training device.

An augmentation draws (image, 2, 3) affine maps from the output's frame to the source's; both run from -1 to 1.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

_SMALLEST_AREA = 0.25
_LARGEST_RATIO = 4 / 3
_LARGEST_ZOOM = _LARGEST_SHEAR = 0.2


def random_crops(count: int, generator: torch.Generator) -> Tensor:
    area, ratio, x, y = torch.rand(4, count, generator=generator)
    area = _SMALLEST_AREA + (1 - _SMALLEST_AREA) * area
    # A large crop cannot be far from square and still fit.
    ratio = torch.exp((2 * ratio - 1) * torch.clamp(-area.log(), max=math.log(_LARGEST_RATIO)))
    sides = torch.stack([area * ratio, area / ratio], dim=1).sqrt()
    centres = (2 * torch.stack([x, y], dim=1) - 1) * (1 - sides)
    return torch.cat([torch.diag_embed(sides), centres[..., None]], dim=2)


def random_affines(count: int, generator: torch.Generator) -> Tensor:
    """Any rotation, both flips, and some zoom and shear, about the centre."""
    angle, zoom, shear, *flips = 2 * torch.rand(5, count, generator=generator) - 1
    cos, sin = torch.cos(math.pi * angle), torch.sin(math.pi * angle)
    rotation = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)
    stretch = torch.diag_embed(torch.where(torch.stack(flips, dim=1) < 0, -1.0, 1.0))
    stretch[:, 0, 1] = _LARGEST_SHEAR * shear
    return nn.functional.pad(rotation @ stretch * (1 + _LARGEST_ZOOM * zoom)[:, None, None], (0, 1))


AUGMENTATIONS: dict[str, Callable[[int, torch.Generator], Tensor]] = {
    "random-crop": random_crops,
    "random-affine": random_affines,
}


def warp(pixels: Tensor, maps: Tensor, side: int) -> Tensor:
    """(image, height, width, 3) bytes to (image, side, side, 3) values from 0 to 255."""
    grid = nn.functional.affine_grid(maps, [len(pixels), 3, side, side], align_corners=False)
    images = pixels.permute(0, 3, 1, 2).to(grid.dtype)
    return nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False).permute(0, 2, 3, 1)
