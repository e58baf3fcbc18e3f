"""Run jobs one after another on one device, keeping activations for the runs to come."""

import timm
import torch

from bench.errors import Refused
from bench.training.device import tuned
from bench.training.failures import diagnose
from bench.training.finetune import run_finetune
from bench.training.group import Group
from bench.training.job import Diverged, Events, Job, Outcome, Pixels, RunFailed
from bench.training.memory import release_memory
from bench.training.selection import describe


class Trainer:
    def __init__(self, pixels: Pixels, device: torch.device, neighbours: int = 1) -> None:
        """`neighbours` counts the trainers on this machine, which share its memory and disk."""
        self._pixels, self._device, self._neighbours = pixels, device, neighbours
        self._groups: dict[object, Group] = {}

    def run(self, job: Job, events: Events) -> Outcome:
        """Raises `RunFailed`. After `WorkerLost`, this process can no longer use the device."""
        try:
            with tuned(self._device, shapes_repeat=job.recipe.method == "finetune"):
                return self._run(job, events)
        except Diverged as error:
            raise Diverged(f"diverged: {error}") from None
        except (MemoryError, RuntimeError, ValueError) as error:
            failure = diagnose(error, self._device)
        # Out here the traceback, which holds the run's tensors, is gone.
        self._groups.clear()
        release_memory(self._device)
        raise failure

    def release(self) -> None:
        if self._groups:
            self._groups.clear()
            release_memory(self._device)

    def _run(self, job: Job, events: Events) -> Outcome:
        if job.recipe.method != "finetune":
            from bench.training.fisher.model import run_fisher  # scikit-learn takes a second to import

            self._groups.clear()
            release_memory(self._device)
            return run_fisher(job, self._pixels, self._device, events, self._machine())
        return run_finetune(job, self._group_for(job), events, self._machine())

    def _machine(self) -> dict[str, str]:
        shared = f", one of {self._neighbours} workers on its machine" if self._neighbours > 1 else ""
        return {
            "device": describe(self._device) + shared,
            "version.torch": str(torch.__version__),  # its own class would make every receiver import torch
            "version.timm": timm.__version__,
        }

    def _group_for(self, job: Job) -> Group:
        """A grid never returns to a group. A search does, so it keeps the recently used ones that fit."""
        key = job.recipe.group_key
        if key in self._groups and not self._groups[key].serves(job.recipe):
            self.release()
        if key not in self._groups and not job.is_trial:
            self.release()
        is_current = key == next(reversed(self._groups), None)
        try:
            group = self._groups.pop(key, None) or Group(
                job.recipe, self._pixels, self._device, self._neighbours, self._drop_idle_group
            )
        except Refused as refusal:  # a search can sample a size that its range's ends do not warn of
            raise RunFailed(str(refusal)) from None
        if self._groups and not is_current:
            release_memory(self._device)  # the last run's working memory would count as taken
            while self._groups and not group.has_room_for(job):
                del self._groups[next(iter(self._groups))]
                release_memory(self._device)
        group.move_in()
        self._groups[key] = group
        return group

    def _drop_idle_group(self) -> bool:
        """The one used longest ago. The last is the one at work."""
        return len(self._groups) > 1 and bool(self._groups.pop(next(iter(self._groups))))
