"""The activation store: the frozen layers' output for every view of every image, computed once.

Rows go to the device, then to host memory, then to disk, wherever reading them back beats computing them again.
Whatever is left is recomputed on demand.
"""

import contextlib
import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bench.machine import cache_folder
from bench.study import Recipe
from bench.training import profile, users_code
from bench.training.augment import AUGMENTATIONS, warp
from bench.training.device import CPU, Clock, arithmetic, seconds_of, send
from bench.training.graphs import Replayed, Step
from bench.training.memory import TIERS, MemoryBudget, Tier, own_tier
from bench.training.preprocess import turn


class _Block(NamedTuple):
    """Consecutive stored rows."""

    tier: Tier
    start: int
    rows: Tensor


class Activations:
    """Row `image * views + view` is that view of that image after the frozen layers."""

    def __init__(
        self,
        frozen: nn.Module,
        pixels: np.ndarray,
        views: int,
        dtype: torch.dtype,
        device: torch.device,
        warping: Recipe | None = None,
        pass_rows: int | None = None,
    ) -> None:
        """With `warping`, each row gets that recipe's random augmentation, so none can be stored."""
        self.views, self.rows = views, len(pixels) * views
        self.pass_rows = pass_rows or profile.pass_rows(pixels.shape[1], device)
        self.clock = Clock(device)
        self._frozen, self._dtype, self._device, self._warping = frozen, dtype, device, warping
        self._pixels = torch.from_numpy(pixels)
        self._blocks: list[_Block] = []
        self._replayed: Step | None = None
        self._augment = users_code.augmentation(warping) if warping and "augmentation" in warping.code else None
        sample = self._compute(torch.zeros(1, dtype=torch.long), torch.Generator())
        # Rows are kept in the order in which the next layer reads them.
        self._channels_last = sample.ndim == 4 and sample.is_contiguous(memory_format=torch.channels_last)
        self._row_shape, self._row_bytes = self._as_stored(sample).shape[1:], sample.nbytes

    @property
    def stored_rows(self) -> int:
        return sum(len(block.rows) for block in self._blocks)

    def rows_of(self, images: Tensor) -> Tensor:
        return (images[:, None] * self.views + torch.arange(self.views)).flatten()

    def fill(self, budget: MemoryBudget, advance: Callable[[float], None] = lambda fraction: None) -> None:
        for tier in TIERS:
            if count := self._claim(budget, tier, self.rows - self.stored_rows):
                with self.clock.running():
                    chunks = self._chunks(count, advance)
                    rows = self._on_disk(chunks) if tier == "disk" else self._in_memory(chunks, count, tier)
                self._blocks.append(_Block(tier, self.stored_rows, rows))

    def replay(self) -> None:
        """From here on, a CUDA graph runs the frozen layers, and any warping before them."""
        self._replayed = Replayed(functools.partial(_through, self._frozen, self._dtype, self.pass_rows, self._warping))

    def give_up_rows(self, budget: MemoryBudget) -> bool:
        """Leave the memory that the device computes in, for the host's if that has room. False if none was there."""
        if not self._blocks or self._blocks[0].tier != own_tier(self._device):
            return False
        block = self._blocks.pop(0)
        # Timing the frozen layers would take memory that is not there.
        if count := budget.claim("host", len(block.rows), self._row_bytes, lambda: math.inf):
            self._blocks.insert(0, _Block("host", block.start, block.rows[:count].cpu()))
        return True

    def take(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """`rows` is on the host, so that finding their tiers never waits for the device."""
        if self.stored_rows == 0:
            return self._compute(rows, generator)
        if len(self._blocks[0].rows) == self.rows:
            return self._as_computed(self._read(self._blocks[0].rows, rows))
        batch = torch.empty((len(rows), *self._row_shape), dtype=self._dtype, device=self._device)
        is_missing = torch.ones(len(rows), dtype=torch.bool)
        for _, start, stored in self._blocks:
            if len(places := torch.nonzero((rows >= start) & (rows < start + len(stored)))[:, 0]):
                batch[self._send(places)] = self._read(stored, rows[places] - start)
                is_missing[places] = False
        if len(places := torch.nonzero(is_missing)[:, 0]):
            batch[self._send(places)] = self._as_stored(self._compute(rows[places]))
        return self._as_computed(batch)

    def _claim(self, budget: MemoryBudget, tier: Tier, rows: int) -> int:
        timed = torch.arange(min(self.pass_rows, self.rows))
        compute = functools.partial(self._compute, timed)
        return budget.claim(tier, rows, self._row_bytes, lambda: seconds_of(compute, self._device) / len(timed))

    @torch.no_grad()
    def _compute(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        if self.views > 1:  # an image travels to the device once for all its views
            images, places = (rows // self.views).unique_consecutive(return_inverse=True)
            pixels = self._read(self._pixels, images).index_select(0, self._send(places))
            pixels = turn(pixels, self._send(rows % self.views))
        else:
            pixels = self._read(self._pixels, rows)
        inputs = [pixels]
        if self._augment:
            inputs = [self._augment(pixels)]
        elif self._warping:
            assert generator
            inputs.append(self._send(AUGMENTATIONS[self._warping.augmentation](len(rows), generator)))
        if self._replayed:
            return self._replayed(*inputs)[0]
        return _through(self._frozen, self._dtype, self.pass_rows, self._warping, *inputs)[0]

    def _chunks(self, count: int, advance: Callable[[float], None]) -> Iterator[Tensor]:
        for rows in torch.arange(self.stored_rows, self.stored_rows + count).split(self.pass_rows):
            yield self._as_stored(self._compute(rows))
            advance((int(rows[-1]) + 1) / self.rows)

    def _in_memory(self, chunks: Iterator[Tensor], count: int, tier: Tier) -> Tensor:
        rows = torch.empty((count, *self._row_shape), dtype=self._dtype, device=CPU if tier == "host" else self._device)
        for target, chunk in zip(rows.split(self.pass_rows), chunks, strict=True):
            target.copy_(chunk)
        return rows

    def _on_disk(self, chunks: Iterator[Tensor]) -> Tensor:
        # The file has no name, so it goes with the process even after kill -9.
        with tempfile.TemporaryFile(dir=cache_folder(), buffering=0) as file:
            with contextlib.suppress(OSError):  # the disk filled up: keep the rows written so far
                for chunk in chunks:
                    if file.write(chunk.cpu().flatten().view(torch.uint8).numpy().data) < chunk.nbytes:
                        break
            if not (count := file.tell() // self._row_bytes):
                return torch.empty(0)
            mapped = np.memmap(file, np.uint8, "r+", shape=(count, self._row_bytes))
        return torch.from_numpy(mapped).view(self._dtype).view(count, *self._row_shape)

    def _read(self, stored: Tensor, rows: Tensor) -> Tensor:
        return self._send(stored.index_select(0, rows if stored.is_cpu else self._send(rows)))

    def _send(self, tensor: Tensor) -> Tensor:
        return send(tensor, self._device)

    def _as_stored(self, batch: Tensor) -> Tensor:
        return (batch.permute(0, 2, 3, 1) if self._channels_last else batch).contiguous()

    def _as_computed(self, batch: Tensor) -> Tensor:
        return batch.permute(0, 3, 1, 2) if self._channels_last else batch


def _through(
    frozen: nn.Module, dtype: torch.dtype, pass_rows: int, warping: Recipe | None, pixels: Tensor, *maps: Tensor
) -> tuple[Tensor]:
    if warping and maps:
        pixels = warp(pixels, maps[0], warping.resolution)
    # A GPU is busy enough with one pass's rows, and a whole batch might not fit.
    parts = [pixels] if pixels.is_cpu else pixels.split(pass_rows)
    with arithmetic(pixels.device, dtype):
        # Stored and recomputed rows are rounded alike.
        outputs = [frozen(part).to(dtype) for part in parts]
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs),)
