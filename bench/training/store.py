"""The activation store: the frozen layers' output for every view of every image, computed once.

Rows go to the device, then to host memory, then to disk. Whatever is left is recomputed on demand.
"""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from bench.machine import cache_folder, free_memory
from bench.study import Recipe
from bench.training.augment import AUGMENTATIONS, warp
from bench.training.device import Clock, autocast, free_on, send
from bench.training.preprocess import turn

_CPU = torch.device("cpu")
_HEADROOM = 0.8


@dataclass
class Room:
    """Bytes that stores may still take."""

    device: int = 0
    host: int = 0
    disk: int = 0

    @classmethod
    def measure(cls, device: torch.device, working_bytes: int, neighbours: int = 1) -> "Room":
        """The host's memory and disk are divided among the machine's `neighbours` workers."""
        host = int(_HEADROOM * free_memory() / neighbours)
        disk = shutil.disk_usage(cache_folder()).free // (2 * neighbours)
        if device.type == "cuda":
            return cls(max(0, int(_HEADROOM * free_on(device)) - working_bytes), host, disk)
        return cls(0, max(0, host - working_bytes), disk)

    def claim(self, tier: str, rows: int, row_bytes: int) -> int:
        granted = min(rows, getattr(self, tier) // row_bytes)
        setattr(self, tier, getattr(self, tier) - granted * row_bytes)
        return granted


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
    ) -> None:
        """With `warping`, each row gets that recipe's random augmentation, so none can be stored."""
        self.views, self.rows = views, len(pixels) * views
        self.stored_rows, self._warping = 0, warping
        self.clock = Clock(device)
        self._frozen, self._dtype, self._device = frozen, dtype, device
        self._pixels = torch.from_numpy(pixels)
        self._tiers: list[tuple[int, Tensor]] = []
        sample = self._compute(torch.zeros(1, dtype=torch.long), torch.Generator())
        # Rows are kept in the order in which the next layer reads them.
        self._channels_last = sample.ndim == 4 and sample.is_contiguous(memory_format=torch.channels_last)
        self._row_shape = self._as_stored(sample).shape[1:]
        self.chunk = _chunk_rows(pixels.shape[1], device)

    def rows_of(self, images: Tensor) -> Tensor:
        return (images[:, None] * self.views + torch.arange(self.views)).flatten()

    def fill(self, room: Room, advance: Callable[[float], None] = lambda fraction: None) -> None:
        row_bytes = self._row_shape.numel() * self._dtype.itemsize
        with self.clock.running():
            for tier, place in (("device", self._device), ("host", _CPU), ("disk", None)):
                if count := room.claim(tier, self.rows - self.stored_rows, row_bytes):
                    chunks = self._chunks(count, advance)
                    kept = self._in_memory(chunks, count, place) if place else self._on_disk(chunks, row_bytes)
                    self._tiers.append((self.stored_rows, kept))
                    self.stored_rows += len(kept)

    def take(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """`rows` is on the host, so that finding their tiers never waits for the device."""
        if self.stored_rows == 0:
            return self._compute(rows, generator)
        if len(self._tiers[0][1]) == self.rows:
            return self._as_computed(self._read(self._tiers[0][1], rows))
        batch = torch.empty((len(rows), *self._row_shape), dtype=self._dtype, device=self._device)
        for start, tier in self._tiers:
            if len(places := torch.nonzero((rows >= start) & (rows < start + len(tier)))[:, 0]):
                batch[self._send(places)] = self._read(tier, rows[places] - start)
        if len(places := torch.nonzero(rows >= self.stored_rows)[:, 0]):
            batch[self._send(places)] = self._as_stored(self._compute(rows[places]))
        return self._as_computed(batch)

    @torch.no_grad()
    def _compute(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        pixels = self._send(self._pixels.index_select(0, rows // self.views))
        if self.views > 1:
            pixels = turn(pixels, self._send(rows % self.views))
        if self._warping:
            assert generator
            maps = AUGMENTATIONS[self._warping.augmentation](len(rows), generator)
            pixels = warp(pixels, maps, self._warping.resolution)
        with autocast(self._device, self._dtype):
            # Stored and recomputed rows are rounded alike.
            return self._frozen(pixels).to(self._dtype)

    def _chunks(self, count: int, advance: Callable[[float], None]) -> Iterator[Tensor]:
        for rows in torch.arange(self.stored_rows, self.stored_rows + count).split(self.chunk):
            yield self._as_stored(self._compute(rows))
            advance((int(rows[-1]) + 1) / self.rows)

    def _in_memory(self, chunks: Iterator[Tensor], count: int, place: torch.device) -> Tensor:
        tier = torch.empty((count, *self._row_shape), dtype=self._dtype, device=place)
        for target, chunk in zip(tier.split(self.chunk), chunks, strict=True):
            target.copy_(chunk)
        return tier

    def _on_disk(self, chunks: Iterator[Tensor], row_bytes: int) -> Tensor:
        # The file has no name, so it goes with the process even after kill -9.
        with tempfile.TemporaryFile(dir=cache_folder(), buffering=0) as file:
            with contextlib.suppress(OSError):  # the disk filled up: keep the rows written so far
                for chunk in chunks:
                    if file.write(chunk.cpu().flatten().view(torch.uint8).numpy().data) < chunk.nbytes:
                        break
            if not (count := file.tell() // row_bytes):
                return torch.empty(0)
            mapped = np.memmap(file, np.uint8, "r+", shape=(count, row_bytes))
        return torch.from_numpy(mapped).view(self._dtype).view(count, *self._row_shape)

    def _read(self, tier: Tensor, rows: Tensor) -> Tensor:
        return self._send(tier.index_select(0, rows if tier.is_cpu else self._send(rows)))

    def _send(self, tensor: Tensor) -> Tensor:
        return send(tensor, self._device)

    def _as_stored(self, batch: Tensor) -> Tensor:
        return (batch.permute(0, 2, 3, 1) if self._channels_last else batch).contiguous()

    def _as_computed(self, batch: Tensor) -> Tensor:
        return batch.permute(0, 3, 1, 2) if self._channels_last else batch


def _chunk_rows(resolution: int, device: torch.device) -> int:
    """Rows per pass without gradients. It depends on nothing that varies between runs, as rounding follows it."""
    pixels = 2**23 if device.type == "cuda" else 2**19
    return min(max(pixels // resolution**2 // 8, 1), 32) * 8
