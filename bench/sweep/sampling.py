"""The Optuna side of a search: it proposes settings, and says when to prune."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

from bench.results import Trial
from bench.study import Study
from bench.sweep.journal import labels, new_study
from bench.text import digest

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_TRIALS_BEFORE_PRUNING = 4


class Sampler:
    def __init__(self, study: Study, metric: str, trials: Iterable[Trial], journal: Path | None = None) -> None:
        """`trials` are those of earlier starts, in order. The ones that were running are open again."""
        assert study.search
        self._seed, self._search = study.seed, study.search
        self.is_random = study.search.sampler == "random"
        self._labels = {key: labels(values) for key, values in study.sweep.items()}
        self._space: dict[str, BaseDistribution] = {k: CategoricalDistribution(v) for k, v in self._labels.items()}
        for key, span in study.search.ranges.items():
            self._space[key] = (
                IntDistribution(int(span.low), int(span.high), bool(span.log), span.step)
                if span.step
                else FloatDistribution(span.low, span.high, bool(span.log))
            )
        objectives = {metric: "maximize", **({"alone_seconds": "minimize"} if study.search.weighs_time else {})}
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING)
        self._study = new_study(journal, study.name, objectives, sampler=RandomSampler(), pruner=pruner)
        self._open: dict[int, optuna.Trial] = {}
        self._reported: set[tuple[int, int]] = set()
        for trial in trials:
            params = {key: self._labels[key][int(v)] if key in self._labels else v for key, v in trial.choices.items()}
            self._study.enqueue_trial(params)
            self._open[trial.number] = self._study.ask(self._space)
            for step, score in trial.curve.items():
                self._report(trial.number, step, score)
            if trial.state != "running":
                self.tell(trial)

    @property
    def combinations(self) -> float:
        spans = [(s.high - s.low) // s.step + 1 if s.step else math.inf for s in self._search.ranges.values()]
        return math.prod([*spans, *map(len, self._labels.values())])

    def ask(self, number: int) -> dict[str, Any]:
        # A seed for each trial makes a resumed search propose what an undisturbed one would.
        seed = int(digest([self._seed, number])[:8], 16)
        self._study.sampler = RandomSampler(seed) if self.is_random else TPESampler(seed=seed)
        self._open[number] = self._study.ask(self._space)
        params: Mapping[str, Any] = self._open[number].params
        return {key: self._labels[key].index(value) if key in self._labels else value for key, value in params.items()}

    def is_behind(self, number: int, step: int, score: float) -> bool:
        self._report(number, step, score)
        return self._search.prunes and self._open[number].should_prune()

    def tell(self, trial: Trial) -> None:
        values = [trial.score or 0.0, trial.train_seconds] if self._search.weighs_time else [trial.score or 0.0]
        self._study.tell(
            self._open.pop(trial.number), values if trial.state == "complete" else None, _STATES[trial.state]
        )

    def _report(self, number: int, step: int, score: float) -> None:
        # Optuna takes no curves with two objectives, and warns of a step that a resumed run repeats.
        if not self._search.weighs_time and (number, step) not in self._reported:
            self._reported.add((number, step))
            self._open[number].report(score, step)
