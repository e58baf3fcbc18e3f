"""How often the 95% intervals hold the truth, on simulated test sets: python -m perf.coverage [SETS [METRIC...]]

Each design has two models, whose true scores come from a very large sample of the same kind.
"""

import itertools
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from bench.analysis.uncertainty import Bootstrap
from bench.metrics import METRICS, Truth
from bench.results import Task

POSITIVES = (1, 2, 4, 5, 10, 20, 50, 200)
AUCS = (0.5, 0.8, 0.9, 0.98)
_POPULATION = 40_000
_MEASURED_AGAIN = 12


@dataclass(frozen=True)
class Design:
    kind: str
    cases: tuple[int, ...]
    """By class. The first is the positive one."""
    auc: float
    """The first model's, roughly. The second model is a little worse, and makes similar mistakes."""
    scored: int | None = None
    """How many classes are in the mean AUC; by default, all."""
    images: int = 1
    """Per case, on average. A case's images are nearly alike, and their number is geometric."""
    patients: bool = False
    """Each positive case is in one cluster with a case of the last class."""
    misses: bool = False
    """In place of normal scores: most cases are obvious, and the rest look like the last class."""
    unrelated: bool = False
    """The two models make their mistakes independently."""

    def outputs(self, labels: np.ndarray, case: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Each model's (image, class) scores."""
        shape = (case.max() + 1, len(self.cases))
        shared, hardness, outputs = rng.normal(size=shape), rng.random(shape[0])[case], []
        for auc in (self.auc, self.auc - 0.03):
            if self.unrelated:
                shared = rng.normal(size=shape)
            noise = (0.9 * shared + 0.4 * rng.normal(size=shape))[case] + 0.17 * rng.normal(size=(len(case), shape[1]))
            if self.misses:
                signal = 8 * np.eye(shape[1])[np.where(hardness < 2 * (1 - auc), shape[1] - 1, labels)]
            else:
                signal = NormalDist().inv_cdf(auc) * np.eye(shape[1])[labels]
            outputs.append((logits := signal + noise) - logits.mean(1, keepdims=True))
        return outputs


def coverage(
    design: Design, sets: int, resamples: int = 400, metrics: Iterable[str] = METRICS
) -> list[dict[str, object]]:
    """By metric: the share of sets with an interval, and of those, the shares that hold the true score and gap."""
    rng, classes = np.random.default_rng([sets, *design.cases]), tuple(map(str, range(len(design.cases))))
    scored = classes[:1] if len(classes) == 2 else classes[: design.scored]
    tasks = [Task(classes=classes, scored=scored, metric=metric) for metric in metrics]
    labels = np.repeat(np.arange(len(classes)), design.cases)
    many = np.tile(labels, _POPULATION * len(classes) // len(labels) + 1)
    population = design.outputs(many, np.arange(len(many)), rng)
    truths = [[Truth(task, many).score(outputs) for outputs in population] for task in tasks]
    cluster = np.arange(len(labels))
    if design.patients:
        cluster[-design.cases[0] :] = cluster[: design.cases[0]]
    held: list[list[tuple[bool, bool]]] = [[] for _ in tasks]
    for index in range(sets):
        if index % 20 == 0:  # drawing the resamples takes longer than scoring with them
            case = np.repeat(np.arange(len(labels)), rng.geometric(1 / design.images, len(labels)))
            drawn = Bootstrap(Truth(tasks[0], labels[case]), cluster[case].astype(str), resamples)
            bootstraps = [drawn.scoring(metric=task.metric) for task in tasks]
        outputs = design.outputs(labels[case], case, rng)
        for bootstrap, (first, second), results in zip(bootstraps, truths, held, strict=True):
            if bootstrap.support.is_enough:
                one, other = map(bootstrap.score, outputs)
                (low, high), gap = one.interval, bootstrap.difference(one, other)
                results.append((low <= first <= high, gap.low <= first - second <= gap.high))
    return [
        {"metric": task.metric, "stated": len(results) / sets, "score": score, "difference": difference}
        for task, results in zip(tasks, held, strict=True)
        for score, difference in [np.mean(results, axis=0) if results else (np.nan, np.nan)]
    ]


def designs() -> Iterator[Design]:
    for positives, auc in itertools.product(POSITIVES, AUCS):
        yield Design("two classes", (positives, 200), auc)
        yield Design("obvious or missed", (positives, 200), auc, misses=True)
        yield Design("clusters", (positives, 200), auc, images=2, patients=True)
        yield Design("small subgroup", (positives, 12), auc, unrelated=True)
        yield Design("three classes", (positives, 30, 120), auc, scored=2)
        yield Design("one class of three", (positives, 30, 120), auc, scored=1)
        yield Design("seven classes", (positives, 3, 8, 15, 21, 22, 123), auc, unrelated=auc in AUCS[::2])


def measured(some: Iterable[Design], sets: int, metrics: Iterable[str]) -> pd.DataFrame:
    rows = ((each, row) for each in some for row in coverage(each, sets, metrics=metrics))
    return pd.DataFrame({"design": each, **vars(each), **row} for each, row in rows)


if __name__ == "__main__":
    sets, shares = int(sys.argv[1]) if sys.argv[1:] else 200, ["score", "difference"]
    metrics = sys.argv[2:] or METRICS
    table = measured(designs(), sets, metrics)
    # The lowest of so many estimates are low partly by chance, so those designs are measured again, more exactly.
    lowest = list(table["design"][table[shares].min(axis=1).sort_values().index].drop_duplicates()[:_MEASURED_AGAIN])
    table = pd.concat([table[~table["design"].isin(lowest)], measured(lowest, 10 * sets, metrics)], ignore_index=True)
    print(f"Coverage in {table['design'].nunique()} designs:")
    for key in ("kind", "metric"):
        print(table.groupby(key, sort=False)[shares].agg(["min", "median"]).round(3), end="\n\n")
    stated = table[table["stated"] == 1].assign(positives=table["cases"].str[0])
    print(
        "Stated from this many positives on:", stated.groupby(["kind", "metric"])["positives"].min().unstack(), sep="\n"
    )
