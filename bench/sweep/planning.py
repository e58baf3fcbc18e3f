"""Which runs a study asks for, and which of them MLflow already holds."""

import contextlib
import functools
import itertools
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path

from bench.analysis.outside import check_report
from bench.analysis.users_fusion import try_strategies
from bench.data.dataset import Dataset, named_metadata, wanted_resizes
from bench.data.manifest import METADATA
from bench.data.pixels import Advance
from bench.data.preparation import prepare
from bench.data.sources import file_identity
from bench.errors import Refused, suggestion
from bench.files import atomic_write
from bench.machine import cache_folder
from bench.results import ExpectedRun, SearchRecord, Snapshot, StoredRun, Trial
from bench.results.sets import ImageSet, Input, image_sets
from bench.study import Cell, Recipe, Study
from bench.text import digest, slug
from bench.tracking.reader import Reader


@dataclass(frozen=True)
class PlannedRun:
    cell: Cell
    expected: ExpectedRun
    stored: StoredRun | None
    seed: int
    twins: Mapping[str, Recipe] = field(default_factory=dict)
    """By key: runs whose weights it can use, because they train the same ones and are finished or come first."""

    @property
    def is_done(self) -> bool:
        return self.stored is not None and self.is_trained and self.stored.is_done(self.expected)

    @property
    def is_trained(self) -> bool:
        return self.stored is not None and self.stored.has_weights

    @property
    def only_scores(self) -> bool:
        return self.is_trained or bool(self.twins)


class StudyPlan:
    """A study, its data, and the keys that these give each cell."""

    def __init__(self, study: Study, reader: Reader | None, decoding: Advance, comparing: Advance) -> None:
        self.study = study
        for code in study.code:
            if code.file not in study.sources:
                raise Refused(f"the study names {code.label}, but there is no file {code.file}")
        self.files = {file: file_identity(Path(file)) for file in study.files}
        self._architectures = {recipe.architecture: _tagged(recipe) for recipe in study.recipes}
        seen, also = wanted_resizes(study.recipes)
        snapshots = reader.snapshots() if reader else iter(())
        self.previous = next(snapshots, None)
        earlier = itertools.chain(filter(None, [self.previous]), snapshots)
        self.dataset = prepare(
            study.data, study.seed, seen, also, earlier=earlier, decoding=decoding, comparing=comparing
        )
        if study.validates_out_of_fold:
            self.dataset = self.dataset.with_inner_folds()
        for name in study.report.subgroups:
            if not named_metadata(self.dataset.rows[:0], [name]):
                known = [column.removeprefix(METADATA) for column in self.dataset.rows if column.startswith(METADATA)]
                raise Refused(
                    f'report.subgroups names "{name}", which is no column of metadata; {suggestion(name, known)}'
                )
        try_strategies(study, len(self.dataset.task.classes))
        self._training_digest = functools.cache(functools.partial(_training_digest, self.dataset))
        self.input = functools.cache(self._input)
        self._expected = [self.expect(cell) for cell in study.cells]
        first: dict[str, ExpectedRun] = {}
        for run in self._expected:
            if first.setdefault(run.key, run) is not run:
                raise Refused(f'"{run.name}" and "{first[run.key].name}" are the same run; sweep only one')
        self._predictions = check_report(self._snapshot(), self.previous) if study.report.names_models else {}

    @functools.cached_property
    def validation_metric(self) -> str | None:
        """The MLflow metric that runs may be compared by, if any images are held out for that."""
        held_out = self.dataset.rows["fold"].any() or len(self.dataset.split("validation"))
        return ImageSet("validation").score_name(self.dataset.task.metric) if held_out else None

    @functools.cached_property
    def search_key(self) -> str:
        """A hash of all that steers a search, which no test image does."""
        assert self.study.search
        validation = [self.dataset.evaluation_digest(fold, "validation") for fold in self.folds]
        corners = [run.key for run in self._expected]
        return digest([self.study.search.method, list(self.study.grid), corners, validation, self.validation_metric])

    def expect(self, cell: Cell) -> ExpectedRun:
        return ExpectedRun.of(
            self.study.run_name(cell),
            cell.settings,
            self._key(cell),
            self.dataset.evaluation_digest(cell.fold),
            self._starting_weights(cell.recipe),
            self._key(cell.parent) if cell.parent else None,
        )

    def plan(self, stored: Mapping[str, StoredRun]) -> list[PlannedRun]:
        runs: dict[str, PlannedRun] = {}
        for cell, expected in zip(self.study.cells, self._expected, strict=True):
            run = PlannedRun(cell, expected, None, cell.seed(self.study.seed))
            runs[expected.key] = self.as_stored(run, stored, runs)
        return in_groups(runs.values())

    def plan_trial(self, number: int, choices: Mapping[str, float]) -> list[PlannedRun]:
        cells, seed = self.study.trial_cells(choices), self.study.seed
        return [PlannedRun(cell, self.expect(cell).in_trial(number), None, cell.seed(seed)) for cell in cells]

    def plan_complete_trials(self, trials: Iterable[Trial], stored: Mapping[str, StoredRun]) -> list[PlannedRun]:
        """Their runs may since have been deleted, or their test images changed."""
        runs: dict[str, PlannedRun] = {}
        for trial in trials:
            for run in self.plan_trial(trial.number, trial.choices) if trial.state == "complete" else ():
                runs.setdefault(run.expected.key, run)
        return in_groups(self.as_stored(run, stored) for run in runs.values())

    def as_stored(self, run: PlannedRun, stored: Mapping[str, StoredRun], earlier: Container[str] = ()) -> PlannedRun:
        """With its stored run or its twins. `earlier` has the keys of the runs that will be trained before it."""
        run = replace(run, stored=stored.get(run.expected.key))
        twins = {} if run.is_trained else {self._key(twin): twin.recipe for twin in run.cell.twins}
        usable = [key for key in twins if key in earlier or (key in stored and stored[key].has_weights)]
        return replace(run, twins={key: twins[key] for key in usable})

    def snapshot(self) -> Snapshot:
        return self._snapshot().model_copy(update={"predictions": self._predictions})

    def _snapshot(self) -> Snapshot:
        evaluated = {fold or 0: self.dataset.evaluation_digest(fold) for fold in self.folds}
        return Snapshot(
            study=self.study.model_dump(mode="json"),
            task=self.dataset.task,
            audit=self.dataset.audit,
            runs=() if self.study.search else tuple(self._expected),
            search=SearchRecord(key=self.search_key, evaluated=evaluated) if self.study.search else None,
            split_record=self.dataset.split_record,
            files=self.files,
            listing=self.dataset.listing,
            **self.dataset.columns(self.study.report.stored_columns),
        )

    @property
    def inputs(self) -> list[Input]:
        return [self.input(each.name, None) for each in image_sets(["train", *self.dataset.evaluated_sets])]

    def _input(self, name: str, fold: int | None) -> Input:
        data, dataset = self.study.data, self.dataset
        if name == "train":
            rows, identity, sources = dataset.training_rows(fold), dataset.training_digest(fold), [data, *data.also]
        else:
            rows, identity = dataset.evaluated_rows(fold, name), dataset.evaluation_digest(fold, name)
            sources = [data.external.get(name, data)]
        title = " + ".join(Path(source.path or source.format).name for source in sources)
        role = "training" if name == "train" else ImageSet(name).role
        counts = {str(label): int(count) for label, count in rows["label"].value_counts().items()}
        return Input(name if name in data.external else title, sources[0].path, role, identity, counts)

    @property
    def folds(self) -> list[int | None]:
        return list(dict.fromkeys(cell.fold for cell in self.study.cells))

    def _starting_weights(self, recipe: Recipe) -> str:
        built = "as built" if "architecture" in recipe.code else self._architectures[recipe.architecture]
        named = {"pretrained": built, "random": "random"}
        return {**named, **self.files}[recipe.weights]

    def _key(self, cell: Cell) -> str:
        data = self._training_digest(cell.recipe.kind.calibrated_on, cell.fold)
        return cell.training_key(
            architecture=self._architectures[cell.recipe.architecture],
            weights=self._starting_weights(cell.recipe),
            training_data=digest([data, self._key(cell.parent)]) if cell.parent else data,
            seed=self.study.seed,
        )


def by_group(runs: Iterable[PlannedRun]) -> dict[object, list[PlannedRun]]:
    groups: dict[object, list[PlannedRun]] = {}
    for run in runs:
        groups.setdefault(run.cell.recipe.group_key, []).append(run)
    return groups


def in_groups(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """With those of a group next to each other, and parents before their children."""
    return sorted(itertools.chain(*by_group(runs).values()), key=lambda run: bool(run.expected.parent_key))


def _training_digest(dataset: Dataset, split: str | None, fold: int | None) -> str:
    """Images that calibrate a model are part of what made it."""
    if not split:
        return dataset.training_digest(fold)
    validation = dataset.evaluated_rows(fold, split)["content"].tolist() if split == "validation" else None
    if validation == []:
        raise Refused("the method is calibrated on validation images, and too few could be held out")
    calibration = [part.tolist() for part in dataset.calibration(split, fold)]
    return digest([dataset.training_digest(fold), calibration, validation])


def _tagged(recipe: Recipe) -> str:
    """timm's answer is kept, since asking it imports torch, which a finished study does not need."""
    if "." in recipe.architecture:
        return recipe.architecture
    known = cache_folder() / f"timm-{metadata.version('timm')}" / slug(recipe.architecture)
    with contextlib.suppress(OSError):
        return known.read_text()
    from bench.training.backbones import resolve_architecture

    tagged = resolve_architecture(recipe.architecture)
    with contextlib.suppress(OSError), atomic_write(known) as draft:
        draft.write_text(tagged)
    return tagged
