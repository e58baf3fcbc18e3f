"""Run jobs one after another on one device, keeping the current group's activations."""

from dataclasses import replace

import timm
import torch

from bench.training.device import describe, release_memory, seeded, tuned
from bench.training.finetune import run_finetune
from bench.training.group import Group
from bench.training.job import Events, Job, Outcome, Pixels, RunFailed
from bench.training.loop import Diverged


class Trainer:
    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        self._pixels, self._device = pixels, device
        self._group: Group | None = None

    def run(self, job: Job, events: Events) -> Outcome:
        try:
            with tuned(self._device), seeded(job.seed, self._device):
                outcome = self._run(job, events)
            machine = {
                "device": describe(self._device),
                "version.torch": torch.__version__,
                "version.timm": timm.__version__,
            }
            return outcome if job.weights else replace(outcome, provenance={**outcome.provenance, **machine})
        except Diverged as error:
            raise RunFailed(f"diverged: {error}") from None
        except (MemoryError, RuntimeError, ValueError) as error:
            detail = " ".join(str(error).split())[:300]
        # Out here the traceback, which holds the run's tensors, is gone.
        self.release()
        if not detail or any(sign in detail.lower() for sign in ("memory", "allocate", "is free")):
            raise RunFailed(f"out of memory: {detail or 'on the host'}; try a smaller batch_size or resolution")
        raise RunFailed(detail)

    def release(self) -> None:
        if self._group:
            self._group = None
            release_memory(self._device)

    def _run(self, job: Job, events: Events) -> Outcome:
        if self._group and not self._group.serves(job.recipe):
            self.release()
        if job.recipe.method != "finetune":
            from bench.training.fisher.model import run_fisher  # scikit-learn takes a second to import

            release_memory(self._device)
            return run_fisher(job, self._pixels, self._device, events)
        self._group = self._group or Group(job.recipe, self._pixels, self._device)
        return run_finetune(job, self._group, events)
