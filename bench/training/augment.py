"""Random augmentation of a whole batch at once, on the training device."""

import math

import torch
from torch import Tensor, nn

from bench.training.device import send

_SMALLEST_AREA = 0.25
_LARGEST_RATIO = 4 / 3


def random_crops(count: int, generator: torch.Generator) -> Tensor:
    """(image, 4): centre x, centre y, half width and half height, on a frame from -1 to 1."""
    area, ratio, x, y = torch.rand(4, count, generator=generator)
    area = _SMALLEST_AREA + (1 - _SMALLEST_AREA) * area
    # A large crop cannot be far from square and still fit.
    ratio = torch.exp((2 * ratio - 1) * torch.clamp(-area.log(), max=math.log(_LARGEST_RATIO)))
    width, height = (area * ratio).sqrt(), (area / ratio).sqrt()
    return torch.stack([(2 * x - 1) * (1 - width), (2 * y - 1) * (1 - height), width, height], dim=1)


def crop(pixels: Tensor, boxes: Tensor, side: int) -> Tensor:
    """(image, height, width, 3) bytes to (image, side, side, 3) values from 0 to 255."""
    boxes = send(boxes, pixels.device)[:, None, None, :]
    steps = (torch.arange(side, device=pixels.device) * 2 + 1) / side - 1
    grid = boxes[..., :2] + boxes[..., 2:] * torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)
    images = pixels.permute(0, 3, 1, 2).to(grid.dtype)
    return nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False).permute(0, 2, 3, 1)
