"""What the runs of one group share: the frozen layers and their stored activations."""

from collections.abc import Callable
from functools import partial

import torch

from bench.data.decoding import Square
from bench.study import Recipe
from bench.text import byte_size
from bench.training.device import free_on, training_dtype
from bench.training.job import FROZEN_LAYERS, Job, Pixels, scoring_phase
from bench.training.network import checked_network
from bench.training.store import Activations, Room

Advance = Callable[[str, float], None]


class Group:
    def __init__(self, recipe: Recipe, pixels: Pixels, device: torch.device, neighbours: int = 1) -> None:
        self.device, self._neighbours = device, neighbours
        self.dtype = training_dtype(recipe.precision, device)
        self.network = checked_network(recipe)
        self.network.frozen.to(device)
        self._pixels = pixels
        self._stores: dict[tuple[str, int, torch.dtype], Activations] = {}
        self._reserved = self._working_bytes(recipe)
        self._room: Room | None = None

    def serves(self, recipe: Recipe) -> bool:
        """False when the stores leave no memory for this recipe's larger batches."""
        extra = self._working_bytes(recipe) - self._reserved
        return extra <= 0 or extra < free_on(self.device) / 2

    def has_room_for(self, job: Job) -> bool:
        """Whether memory holds a step of the job and, in a new group, all its activations."""
        room = Room.measure(self.device, self._working_bytes(job.recipe), self._neighbours)
        images = len(job.train.rows) + sum(len(part.rows) for part in job.evaluate.values())
        views = job.recipe.train_views * self.dtype.itemsize + job.recipe.test_views * 4  # bytes, at the most
        stores = 0 if self._stores else images * views * self.network.profile.activation_values
        return (room.device if self.device.type == "cuda" else room.host) > stores

    def claim_room(self) -> None:
        # Linux kills a process that takes too much, where it could have failed one run.
        if not self._room and self.device.type == "cpu" and self._reserved > (free := free_on(self.device)):
            raise MemoryError(f"a step needs about {byte_size(self._reserved)}, and {byte_size(free)} is free")
        self._room = self._room or Room.measure(self.device, self._reserved, self._neighbours)

    def for_training(self, split: str, recipe: Recipe, advance: Advance) -> Activations:
        if side := recipe.warp_source:
            pixels = self._pixels.pixels(split, Square(side, recipe.fit))
            return Activations(self.network.frozen, pixels, 1, self.dtype, self.device, warping=recipe)
        return self._store(split, recipe, recipe.train_views, self.dtype, partial(advance, FROZEN_LAYERS))

    def for_evaluation(self, split: str, recipe: Recipe, advance: Advance) -> Activations:
        advancing = partial(advance, scoring_phase(split))
        return self._store(split, recipe, recipe.test_views, torch.get_default_dtype(), advancing)

    def _store(
        self, split: str, recipe: Recipe, views: int, dtype: torch.dtype, advance: Callable[[float], None]
    ) -> Activations:
        if (split, views, dtype) not in self._stores:
            pixels = self._pixels.pixels(split, Square(recipe.resolution, recipe.fit))
            store = Activations(self.network.frozen, pixels, views, dtype, self.device)
            if recipe.freeze != "none":
                assert self._room
                store.fill(self._room, advance)
            self._stores[split, views, dtype] = store
        return self._stores[split, views, dtype]

    def _working_bytes(self, recipe: Recipe) -> int:
        return self.network.profile.working_bytes(recipe.batch_size, self.dtype.itemsize)
