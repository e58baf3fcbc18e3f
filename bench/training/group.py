"""What the runs of one group share: the frozen layers and their stored activations."""

from collections.abc import Callable
from functools import partial

import torch

from bench.data.decoding import Square
from bench.study import Recipe
from bench.text import byte_size
from bench.training.device import free_on, training_dtype
from bench.training.job import Pixels
from bench.training.network import checked_network
from bench.training.store import Activations, Room

Advance = Callable[[str, float], None]


class Group:
    def __init__(self, recipe: Recipe, pixels: Pixels, device: torch.device) -> None:
        self.key = recipe.group_key
        self.device = device
        self.dtype = training_dtype(recipe.precision, device)
        self.network = checked_network(recipe)
        self.network.frozen.to(device)
        self._pixels = pixels
        self._stores: dict[tuple[str, int, torch.dtype], Activations] = {}
        self._reserved = self._working_bytes(recipe)
        # Linux kills a process that takes too much, where it could have failed one run.
        if device.type == "cpu" and self._reserved > (free := free_on(device)):
            raise MemoryError(f"a step needs about {byte_size(self._reserved)}, and {byte_size(free)} is free")
        self._room = Room.measure(device, self._reserved)

    def serves(self, recipe: Recipe) -> bool:
        """False too when the stores leave no memory for this recipe's larger batches."""
        if recipe.group_key != self.key:
            return False
        extra = self._working_bytes(recipe) - self._reserved
        return extra <= 0 or extra < free_on(self.device) / 2

    def for_training(self, split: str, recipe: Recipe, advance: Advance) -> Activations:
        if side := recipe.warp_source:
            pixels = self._pixels.pixels(split, Square(side, recipe.fit))
            return Activations(self.network.frozen, pixels, 1, self.dtype, self.device, warping=recipe)
        return self._store(split, recipe, recipe.train_views, self.dtype, advance)

    def for_evaluation(self, split: str, recipe: Recipe, advance: Advance) -> Activations:
        return self._store(split, recipe, recipe.test_views, torch.get_default_dtype(), advance)

    def _store(self, split: str, recipe: Recipe, views: int, dtype: torch.dtype, advance: Advance) -> Activations:
        if (split, views, dtype) not in self._stores:
            pixels = self._pixels.pixels(split, Square(recipe.resolution, recipe.fit))
            store = Activations(self.network.frozen, pixels, views, dtype, self.device)
            if recipe.freeze != "none":
                store.fill(self._room, partial(advance, f"frozen layers, {split}"))
            self._stores[split, views, dtype] = store
        return self._stores[split, views, dtype]

    def _working_bytes(self, recipe: Recipe) -> int:
        return self.network.profile.working_bytes(recipe.batch_size, self.dtype.itemsize)
