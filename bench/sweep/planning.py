"""Which runs a study asks for, and which of them MLflow already holds."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bench.data.dataset import Dataset, prepare, wanted_squares
from bench.data.pixels import Advance
from bench.data.sources import weights_identity
from bench.errors import Refused
from bench.results import ExpectedRun, Snapshot, StoredRun
from bench.study import Cell, Recipe, Study
from bench.text import digest

CALIBRATED_ON = {"fisher": "train", "finetune-fisher": "validation"}


@dataclass(frozen=True)
class PlannedRun:
    cell: Cell
    expected: ExpectedRun
    stored: StoredRun | None

    @property
    def is_done(self) -> bool:
        return self.stored is not None and self.stored.is_done(self.expected)

    @property
    def is_trained(self) -> bool:
        return self.stored is not None and self.stored.status == "FINISHED"


@dataclass(frozen=True)
class Design:
    """A study, its data, and the keys that these give each cell."""

    study: Study
    dataset: Dataset
    expected: list[ExpectedRun]

    @property
    def validation_metric(self) -> str | None:
        """The MLflow metric that runs may be compared by, if any images are held out for that."""
        held_out = self.study.data.folds or len(self.dataset.split("validation"))
        return f"validation_{self.dataset.task.metric.replace('-', '_')}" if held_out else None

    def plan(self, stored: Mapping[str, StoredRun]) -> list[PlannedRun]:
        """Every run, with those of a group next to each other, and parents before their children."""
        groups: dict[object, list[PlannedRun]] = {}
        for cell, expected in zip(self.study.cells, self.expected, strict=True):
            groups.setdefault(cell.recipe.group_key, []).append(PlannedRun(cell, expected, stored.get(expected.key)))
        runs = [run for group in groups.values() for run in group]
        return sorted(runs, key=lambda run: run.expected.parent_key is not None)

    def snapshot(self) -> Snapshot:
        return Snapshot(
            study=self.study.model_dump(mode="json"),
            task=self.dataset.task,
            audit=self.dataset.audit,
            runs=tuple(self.expected),
            **self.dataset.columns(),
        )


def design_study(study: Study, advance: Advance) -> Design:
    files = {file: weights_identity(Path(file)) for file in {recipe.weights_file for recipe in study.recipes} if file}
    architectures = {recipe.architecture: _tagged(recipe) for recipe in study.recipes}
    seen, also = wanted_squares(study.recipes)
    dataset = prepare(study.data, study.seed, seen, advance, also)
    training_digest = functools.cache(functools.partial(_training_digest, dataset))
    evaluation_digest = functools.cache(dataset.evaluation_digest)

    def starting_weights(recipe: Recipe) -> str:
        return {"pretrained": architectures[recipe.architecture], "random": "random", **files}[recipe.weights]

    def key_of(cell: Cell) -> str:
        data = training_digest(cell.recipe.method, cell.fold)
        return cell.training_key(
            architecture=architectures[cell.recipe.architecture],
            weights=starting_weights(cell.recipe),
            training_data=digest([data, key_of(cell.parent)]) if cell.parent else data,
            seed=study.seed,
        )

    expected: dict[str, ExpectedRun] = {}
    for cell in study.cells:
        if (key := key_of(cell)) in expected:
            raise Refused(f'"{study.run_name(cell)}" and "{expected[key].name}" are the same run; sweep only one')
        expected[key] = ExpectedRun(
            name=study.run_name(cell),
            settings=cell.settings,
            key=key,
            evaluation_key=digest([key, evaluation_digest(cell.fold)]),
            weights=starting_weights(cell.recipe),
            parent_key=key_of(cell.parent) if cell.parent else None,
        )
    return Design(study, dataset, list(expected.values()))


def _training_digest(dataset: Dataset, method: str, fold: int | None) -> str:
    """Images that calibrate a model are part of what made it."""
    if not (split := CALIBRATED_ON.get(method)):
        return dataset.training_digest(fold)
    validation = dataset.evaluated_rows(fold).query("split == 'validation'")["content"].tolist()
    if split == "validation" and not validation:
        raise Refused("finetune-fisher is calibrated on validation images, and too few could be held out")
    calibration = [part.tolist() for part in dataset.calibration(split, fold)]
    return digest([dataset.training_digest(fold), calibration, validation if split == "validation" else None])


def _tagged(recipe: Recipe) -> str:
    if "." in recipe.architecture:  # so a finished study is resumed without importing torch
        return recipe.architecture
    from bench.training.backbones import resolve_architecture

    return resolve_architecture(recipe.architecture)
