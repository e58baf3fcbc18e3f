"""What the runs of one group share: the frozen layers and their stored activations."""

from collections.abc import Callable
from functools import partial

import torch

from bench.data.decoding import Resize
from bench.errors import Refused
from bench.study import Recipe
from bench.text import byte_size
from bench.training.device import place, training_dtype
from bench.training.failures import retrying
from bench.training.graphs import may_replay
from bench.training.job import FROZEN_LAYERS, Job, Pixels, RunFailed, scoring_phase, trained_images
from bench.training.memory import MemoryBudget, free_on, own_tier, release_memory
from bench.training.network import checked_network
from bench.training.profile import pass_rows
from bench.training.store import Activations

type Advance = Callable[[str, float], None]


class Group:
    def __init__(
        self, recipe: Recipe, pixels: Pixels, device: torch.device, neighbours: int, drop_another: Callable[[], bool]
    ) -> None:
        """`drop_another` frees the memory of another group, and says whether there was one."""
        self.device, self._neighbours, self._drop_another = device, neighbours, drop_another
        self.dtype = training_dtype(recipe.precision, device)
        self.network = checked_network(recipe)
        self._pixels = pixels
        self._stores: dict[tuple[str, int, torch.dtype], Activations] = {}
        self._reserved = self._working_bytes(recipe)
        self._pass_rows = pass_rows(recipe.resolution, device)
        self._budget: MemoryBudget | None = None

    def serves(self, recipe: Recipe) -> bool:
        """False when the stores leave no memory for this recipe's larger batches."""
        extra = self._working_bytes(recipe) - self._reserved
        return extra <= 0 or extra < free_on(self.device) / 2

    def has_room_for(self, job: Job) -> bool:
        """Whether memory holds a step of the job and, in a new group, all its activations."""
        budget = MemoryBudget.measure(self.device, self._working_bytes(job.recipe), self._neighbours)
        images = trained_images(job) + sum(len(part.rows) for part in job.evaluate.values())
        views = job.recipe.train_views * self.dtype.itemsize + job.recipe.test_views * 4  # bytes, at the most
        stores = 0 if self._stores else images * views * self.network.profile.activation_values
        return getattr(budget, own_tier(self.device)) > stores

    def move_in(self) -> None:
        """Put the frozen layers on the device, and see what memory is left for the stores."""
        if self._budget:
            return
        # Linux kills a process that takes too much, where it could have failed one run.
        if self.device.type == "cpu" and self._reserved > (free := free_on(self.device)):
            raise MemoryError(f"a step needs about {byte_size(self._reserved)}, and {byte_size(free)} is free")
        place(self.network.frozen, self.device)
        self._budget = MemoryBudget.measure(self.device, self._reserved, self._neighbours)

    def for_training(self, split: str, recipe: Recipe, advance: Advance) -> Activations:
        if side := recipe.warp_source:
            pixels = self._pixels.pixels(split, Resize(side, recipe.fit))
            source = Activations(self.network.frozen, pixels, 1, self.dtype, self.device, recipe, self._pass_rows)
            if self.replays(recipe):
                source.replay()
            return source
        return self._store(split, recipe, recipe.train_views, self.dtype, partial(advance, FROZEN_LAYERS))

    def unwarped(self, split: str, recipe: Recipe) -> Activations:
        """The training images, whose first view is as a new image's would be. Nothing more is stored for it."""
        if not recipe.warp_source:
            return self._stores[split, recipe.train_views, self.dtype]
        pixels = self._pixels.pixels(split, Resize(recipe.resolution, recipe.fit))
        return Activations(self.network.frozen, pixels, 1, self.dtype, self.device, None, self._pass_rows)

    def for_evaluation(self, split: str, recipe: Recipe, advance: Advance) -> Activations:
        advancing = partial(advance, scoring_phase(split))
        return self._store(split, recipe, recipe.test_views, torch.get_default_dtype(), advancing)

    def replays(self, recipe: Recipe) -> bool:
        return may_replay(recipe, self.device, self._working_bytes(recipe))

    def retrying[Result](self, work: Callable[[], Result]) -> Result:
        """Do the work. Each time that it runs out of memory, free some and begin it again."""
        return retrying(work, self._free_some, self.device)

    def _free_some(self) -> bool:
        """Give up another group, else a store's rows, else half of each pass without gradients."""
        if self._drop_another():
            return True
        tier = own_tier(self.device)
        had_room = self._budget is not None and getattr(self._budget, tier) > 0
        self._budget = MemoryBudget.measure(self.device, 0, self._neighbours)
        setattr(self._budget, tier, 0)
        if any(store.give_up_rows(self._budget) for store in reversed(self._stores.values())) or had_room:
            return True
        if self._pass_rows == 1:
            return False
        self._pass_rows //= 2
        for store in self._stores.values():
            store.pass_rows = self._pass_rows
        return True

    def _store(
        self, split: str, recipe: Recipe, views: int, dtype: torch.dtype, advance: Callable[[float], None]
    ) -> Activations:
        if (split, views, dtype) not in self._stores:
            pixels = self._pixels.pixels(split, Resize(recipe.resolution, recipe.fit))
            store = Activations(self.network.frozen, pixels, views, dtype, self.device, None, self._pass_rows)
            if recipe.freeze != "none":
                assert self._budget
                store.fill(self._budget, advance)
            self._stores[split, views, dtype] = store
        return self._stores[split, views, dtype]

    def _working_bytes(self, recipe: Recipe) -> int:
        return self.network.profile.working_bytes(recipe.batch_size, self.dtype.itemsize, self.device)


class Groups:
    """A grid never returns to a group. A search does, so it keeps the recently used ones that fit."""

    def __init__(self, pixels: Pixels, device: torch.device, neighbours: int) -> None:
        self._pixels, self._device, self._neighbours = pixels, device, neighbours
        self._groups: dict[object, Group] = {}

    def for_job(self, job: Job) -> Group:
        key, groups = job.recipe.group_key, self._groups
        if groups and not (groups[key].serves(job.recipe) if key in groups else job.is_trial):
            groups.clear()
            release_memory(self._device)
        is_current = key == next(reversed(groups), None)
        try:
            group = groups.pop(key, None) or Group(
                job.recipe, self._pixels, self._device, self._neighbours, self._drop_idle
            )
        except Refused as refusal:  # a search can sample a size that its range's ends do not warn of
            raise RunFailed(str(refusal)) from None
        if groups and not is_current:
            release_memory(self._device)  # the last run's working memory would count as taken
            while groups and not group.has_room_for(job):
                del groups[next(iter(groups))]
                release_memory(self._device)
        group.move_in()
        groups[key] = group
        return group

    def _drop_idle(self) -> bool:
        """The one used longest ago. The last is the one at work."""
        return len(self._groups) > 1 and bool(self._groups.pop(next(iter(self._groups))))
