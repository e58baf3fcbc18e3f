"""A search's trials, and those of them that a report looks at."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from bench.results.snapshot import Record


class Trial(Record):
    number: int
    choices: dict[str, int | float]
    """A range's sampled value, or the position of a swept one."""
    keys: tuple[str, ...]
    """Of its runs: one per repeat and fold."""
    weights: str
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    score: float | None = None
    """Its runs' mean validation score or, if it was pruned, the last epoch's."""
    curve: dict[int, float] = Field(default_factory=dict)
    """Validation scores by epoch, counted across its runs."""
    train_seconds: float = 0
    """What its runs would take alone; known for complete trials."""
    ended_at: float = 0
    """Seconds of searching, over all resumptions."""
    reason: str = ""


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    """The complete trials, without those that repeat an earlier one's settings."""
    distinct = {trial.keys: trial for trial in reversed(trials) if trial.state == "complete"}
    return sorted(distinct.values(), key=lambda trial: (-(trial.score or 0), trial.number))


def pareto_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Those that beat every quicker one, quickest first."""
    ranked = best_first(trials)
    front = pareto_front([trial.train_seconds for trial in ranked], [trial.score or 0 for trial in ranked])
    return [ranked[index] for index in front]


def pareto_front(costs: Sequence[float], scores: Sequence[float]) -> list[int]:
    """Positions of the points that beat everything cheaper, cheapest first."""
    front, best = [], float("-inf")
    for index in sorted(range(len(costs)), key=lambda index: (costs[index], -scores[index])):
        if scores[index] > best:
            front.append(index)
            best = scores[index]
    return front
