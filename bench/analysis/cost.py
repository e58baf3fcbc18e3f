"""What models cost. Frozen layers or a fine-tuned network that several runs share are counted once."""

from collections.abc import Iterable
from dataclasses import dataclass

from bench.analysis.predictions import Member, grouped
from bench.results import StoredRun


@dataclass(frozen=True)
class Cost:
    train_seconds: float
    inference_seconds: float
    """Per image, with all its views."""
    peak_memory_bytes: float

    @classmethod
    def of(cls, members: Iterable[Member]) -> "Cost":
        """Studies share no work, though equal recipes give their runs equal keys."""
        costs = [cls._of_study(run for m in own for run in m.runs) for _, own in grouped(members, ["study"])]
        return cls(
            sum(cost.train_seconds for cost in costs),
            sum(cost.inference_seconds for cost in costs),
            max(cost.peak_memory_bytes for cost in costs),
        )

    @classmethod
    def _of_study(cls, runs: Iterable[StoredRun]) -> "Cost":
        distinct = {run.key: run for run in runs}
        metrics = [run.metrics for run in distinct.values()]
        own_seconds = {
            run.trained_as: run.metrics["train_seconds"] - run.metrics.get("reused_seconds", 0)
            for run in distinct.values()
        }
        frozen, frozen_inference = {}, {}
        for run in distinct.values():
            frozen[run.provenance["shared_work"]] = run.metrics["frozen_seconds"]
            if parent := run.provenance.get("parent_key"):
                own_seconds[parent] = run.metrics["reused_seconds"]
            else:
                frozen_inference[run.provenance["shared_work"]] = run.metrics["inference_frozen_seconds"]
        return cls(
            sum(own_seconds.values()) + sum(frozen.values()),
            sum(own["inference_seconds"] - own["inference_frozen_seconds"] for own in metrics)
            + sum(frozen_inference.values()),
            max(own["peak_memory_bytes"] for own in metrics),
        )
