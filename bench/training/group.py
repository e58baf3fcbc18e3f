"""What the runs of one group share: the frozen layers and their stored activations."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from bench.data.decoding import Square
from bench.study import Recipe
from bench.text import byte_size
from bench.training.device import free_on, training_dtype
from bench.training.network import checked_network
from bench.training.store import Activations, Room

Pixels = Callable[[str, Square], np.ndarray]
Advance = Callable[[str, float], None]


class Group:
    def __init__(self, recipe: Recipe, pixels: Pixels, device: torch.device) -> None:
        self.key = recipe.group_key
        self.device = device
        self.dtype = training_dtype(recipe.precision, device)
        self.network = checked_network(recipe)
        self.network.frozen.to(device)
        self._pixels = lambda split: pixels(split, Square(recipe.resolution, recipe.fit))
        self._stores_activations = recipe.stores_activations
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

    def activations(self, split: str, views: int, dtype: torch.dtype, advance: Advance) -> Activations:
        if (split, views, dtype) not in self._stores:
            store = Activations(self.network.frozen, self._pixels(split), views, dtype, self.device)
            if self._stores_activations:
                store.fill(self._room, partial(advance, f"frozen layers, {split}"))
            self._stores[split, views, dtype] = store
        return self._stores[split, views, dtype]

    def _working_bytes(self, recipe: Recipe) -> int:
        return self.network.profile.working_bytes(recipe.batch_size, self.dtype.itemsize)
