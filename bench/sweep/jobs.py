"""From a planned run to a trainer's job, and from its outcome to the stored record."""

import json
import platform
from dataclasses import replace

import numpy as np
import pandas as pd

from bench.data.dataset import Dataset
from bench.metrics import Truth, summary
from bench.results import ID_COLUMNS, RunResult, StoredRun
from bench.results.sets import ImageSet
from bench.sweep.planning import PlannedRun, StudyPlan
from bench.text import digest, slug
from bench.tracking.reader import Reader
from bench.training.job import CalibrationSet, Images, Outcome, TrainJob


class JobBuilder:
    def __init__(self, dataset: Dataset, run: PlannedRun) -> None:
        self._dataset, self._run = dataset, run
        self._evaluated = dict(iter(dataset.evaluated_rows(run.cell.fold).groupby("split", sort=False)))
        self._digests = {split: dataset.evaluation_digest(run.cell.fold, split) for split in self._evaluated}

    @property
    def unchanged(self) -> set[str]:
        """The splits whose stored probabilities still hold. One is always scored, to time inference."""
        stored = self._run.stored
        known = stored.provenance if stored and self._run.is_trained and stored.evaluation_key else {}
        same = [split for split, now in self._digests.items() if known.get(ImageSet(split).digest_tag) == now]
        return set(same[: len(self._evaluated) - 1])

    def job(self) -> TrainJob:
        cell = self._run.cell
        calibrates = cell.recipe.kind.calibrated_on
        classes, rows = self._dataset.trained_classes, self._dataset.training_rows(cell.fold)
        unchanged = self.unchanged
        return TrainJob(
            recipe=cell.recipe,
            seed=self._run.seed,
            classes=len(classes),
            train=self._images(rows, "train"),
            labels=pd.Index(classes).get_indexer(rows["label"]),
            evaluate={
                name: self._images(rows, name) for name, rows in self._evaluated.items() if name not in unchanged
            },
            calibration=CalibrationSet(*self._dataset.calibration(calibrates, cell.fold)) if calibrates else None,
        )

    def provenance(self) -> dict[str, str]:
        cell = self._run.cell
        data_hash = self._dataset.training_digest(cell.fold)
        pool = data_hash if cell.fold is None else self._dataset.training_digest(None)
        return {
            "seed": str(self._run.seed),
            "data_hash": data_hash,
            "weight_tag": self._run.expected.weights,
            "classes": json.dumps(self._dataset.trained_classes, ensure_ascii=False),
            "shared_work": digest([cell.recipe.group_key, cell.recipe.train_views, pool])[:12],
            "version.python": platform.python_version(),
        }

    def curves(self, validation: np.ndarray) -> dict[str, float]:
        scores = self._scores("validation", self._widened(validation), per_class=False)
        return {f"epoch_{name}": value for name, value in scores.items()}

    def result(self, outcome: Outcome, earlier: pd.DataFrame | None = None) -> RunResult:
        """`earlier` is the stored table, for the splits that the outcome leaves out."""
        classes = list(self._dataset.task.classes)
        metrics = {**outcome.measurements, "decode_seconds": float(self._dataset.rows["decode_seconds"].sum())}
        tables = []
        for split, rows in self._evaluated.items():
            if earlier is not None and split not in outcome.probabilities:
                probabilities = earlier.loc[earlier["split"] == split, classes].to_numpy()
            else:
                probabilities = self._widened(outcome.probabilities[split])
            metrics.update(self._scores(split, probabilities, per_class=True))
            columns = pd.DataFrame(probabilities, rows.index, classes)
            tables.append(rows[ID_COLUMNS].join(columns))
        digests = {ImageSet(split).digest_tag: now for split, now in self._digests.items()}
        return RunResult(pd.concat(tables), metrics, outcome.provenance | digests, outcome.weights)

    def _images(self, rows: pd.DataFrame, name: str) -> Images:
        split = self._dataset.rows.loc[rows.index[0], "split"]  # a held-out fold lies among the training pixels
        is_trained_on = name != split and not self._run.cell.fold
        return Images(split, self._dataset.split(split).index.get_indexer(rows.index), is_trained_on)

    def _widened(self, probabilities: np.ndarray) -> np.ndarray:
        """A class with no training image gets probability 0."""
        classes = self._dataset.task.classes
        wide = np.zeros((len(probabilities), len(classes)), np.float32)
        wide[:, [classes.index(name) for name in self._dataset.trained_classes]] = probabilities
        return wide

    def _scores(self, split: str, probabilities: np.ndarray, per_class: bool) -> dict[str, float]:
        task, rows = self._dataset.task, self._evaluated[split]
        counts = ~rows["image"].isin(task.unscored_images).to_numpy()
        truth, probabilities = Truth.of(task, rows["label"][counts], ImageSet(split).is_external), probabilities[counts]
        scores = summary(truth, probabilities)
        if per_class:
            scores |= {f"auc_{slug(name)}": truth.class_auc(probabilities, k) for k, name in enumerate(task.classes)}
        return {f"{ImageSet(split).score_prefix}{name}": value for name, value in scores.items()}


def stored_metrics(study_plan: StudyPlan, run: PlannedRun, reader: Reader | None) -> dict[str, float]:
    """A finished run's. One that is older than the study's metric is scored from its stored probabilities."""
    assert run.stored
    wanted = study_plan.validation_metric
    if not reader or not wanted or wanted in run.stored.metrics:
        return run.stored.metrics
    scored = JobBuilder(study_plan.dataset, run).result(Outcome({}, {}), reader.probabilities(run.stored))
    return scored.metrics | run.stored.metrics


def with_cost_of(parent: StoredRun, result: RunResult) -> RunResult:
    """A run that starts from another's network costs that one too; `reused_seconds` lets a fusion count it once."""
    own, theirs = result.metrics, parent.metrics
    metrics = {name: own[name] + theirs[name] for name in ("train_seconds", "frozen_seconds", "alone_seconds")}
    metrics["reused_seconds"] = theirs["train_seconds"]
    origin = {"parent_key": parent.trained_as, "shared_work": parent.provenance["shared_work"]}
    return replace(result, metrics=own | metrics, provenance=result.provenance | origin)
