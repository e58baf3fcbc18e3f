"""Run jobs one after another on one device."""

import timm
import torch

from bench.study.code import describe_fault
from bench.training.device import tuned
from bench.training.failures import diagnose
from bench.training.job import Diverged, Events, Job, Outcome, Pixels, ScoreJob, TrainJob
from bench.training.memory import release_memory
from bench.training.methods import Runner, runner_of
from bench.training.selection import describe

SECONDS_WORTH_KEEPING = 20


class Trainer:
    def __init__(self, pixels: Pixels, device: torch.device, neighbours: int = 1) -> None:
        """`neighbours` counts the trainers on this machine, which share its memory and disk."""
        self._pixels, self._device, self._neighbours = pixels, device, neighbours
        self._runner: Runner | None = None

    def run(self, job: Job, events: Events) -> Outcome:
        """Raises `RunFailed`. After `WorkerLost`, this process can no longer use the device."""
        kind = runner_of(job.recipe)
        try:
            if not self._runner or type(self._runner) is not kind:
                self.release()
                self._runner = kind(self._pixels, self._device, self._neighbours)
            with tuned(self._device):
                if isinstance(job, TrainJob):
                    return self._train(self._runner, job, events)
                return _score(self._runner, job, events)
        except Diverged as error:
            raise Diverged(f"diverged: {error}") from None
        except Exception as error:
            if not isinstance(error, MemoryError | RuntimeError | ValueError) and not describe_fault(error):
                raise
            failure = diagnose(error, self._device)
        self.release()  # out here the traceback, which holds the run's tensors, is gone
        raise failure

    def release(self) -> None:
        if self._runner:
            self._runner = None
            release_memory(self._device)

    def _train(self, runner: Runner, job: TrainJob, events: Events) -> Outcome:
        """Whatever stops the scoring, the next attempt need not train again."""
        trained = runner.train(job, events)
        seconds = trained.measurements["train_seconds"]
        costs = {
            "alone_seconds": seconds + trained.measurements["frozen_seconds"],
            "peak_memory_bytes": runner.peak.sample(),
        }
        trained = Outcome({}, costs, {"precision": "float32", **self._machine()}).updated(trained)
        if is_long := seconds > SECONDS_WORTH_KEEPING:  # a kill gives no chance to hand the weights over
            events.unscored(trained)
        try:
            scored = _score(runner, job.scoring(trained.weights or b""), events)
        except BaseException:
            if not is_long:
                events.unscored(trained)
            raise
        return trained.updated(scored).updated(Outcome({}, {"peak_memory_bytes": runner.peak.sample()}))

    def _machine(self) -> dict[str, str]:
        shared = f", one of {self._neighbours} workers on its machine" if self._neighbours > 1 else ""
        return {
            "device": describe(self._device) + shared,
            "version.torch": str(torch.__version__),  # its own class would make every receiver import torch
            "version.timm": timm.__version__,
        }


def _score(runner: Runner, job: ScoreJob, events: Events) -> Outcome:
    scored = runner.score(job, events)
    frozen = scored.measurements.get("inference_frozen_seconds", 0.0)
    own = scored.measurements["evaluation_seconds"] / sum(map(len, scored.probabilities.values()))
    return scored.updated(Outcome({}, {"inference_seconds": own + frozen, "inference_frozen_seconds": frozen}))
