"""What models cost. Frozen layers that several runs share are counted once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bench.results import StoredRun


@dataclass(frozen=True)
class Cost:
    train_seconds: float
    inference_seconds: float
    """Per image, with all its views."""
    peak_memory_bytes: float

    @classmethod
    def of(cls, runs: Iterable[StoredRun]) -> "Cost":
        distinct = {run.key: run for run in runs}.values()
        groups = {run.provenance["shared_work"]: run.metrics for run in distinct}.values()
        metrics = [run.metrics for run in distinct]
        return cls(
            sum(own["train_seconds"] for own in metrics) + sum(shared["frozen_seconds"] for shared in groups),
            sum(own["inference_seconds"] - own["inference_frozen_seconds"] for own in metrics)
            + sum(shared["inference_frozen_seconds"] for shared in groups),
            max(own["peak_memory_bytes"] for own in metrics),
        )


def pareto_front(costs: Sequence[float], scores: Sequence[float]) -> list[int]:
    """Positions of the points that beat everything cheaper, cheapest first."""
    front, best = [], float("-inf")
    for index in sorted(range(len(costs)), key=lambda index: (costs[index], -scores[index])):
        if scores[index] > best:
            front.append(index)
            best = scores[index]
    return front
