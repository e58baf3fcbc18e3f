"""Stored runs as aligned arrays. A member is one model: a run, or the fold runs of one recipe and repeat."""

import copy
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from bench.analysis.importance import importances
from bench.analysis.support import case_numbers
from bench.data.manifest import isic_ids
from bench.errors import Refused
from bench.metrics import METRICS, Truth
from bench.results import ExpectedRun, Snapshot, StoredRun, StoredStudy, Task
from bench.results.sets import image_sets
from bench.study import Cell, DataSettings, Recipe, Study
from bench.study.cells import naming_settings, needs_tag, setting_text, value_text
from bench.study.code import Code
from bench.study.methods import METHODS
from bench.study.recipe import without_tag
from bench.study.schema import BASELINE

_USUAL_AXES = ("architecture", "resolution", "optimiser", "method")
_FAMILIES = {"resnet": "ResNet", "densenet": "DenseNet", "vgg": "VGG"}
_NETWORKS = {
    "cnn3": "3-layer CNN",
    "vgg16": "VGG16",
    "inception_v3": "Inception v3",
    "convnext_tiny": "ConvNeXt-T",
    "tf_efficientnetv2_s": "EfficientNetV2-S",
    "vit_small_patch14_dinov2": "DINOv2 ViT-S",
    "vit_base_patch14_dinov2": "DINOv2 ViT-B",
}
_OPTIMISERS = {"sgdm": "SGDM", "rmsprop": "RMSProp", "adam": "Adam", "adamw": "AdamW"}
_VALUE_NAMES = {"optimiser": _OPTIMISERS, "head_optimiser": _OPTIMISERS}


@dataclass(frozen=True)
class Split:
    rows: pd.DataFrame
    metadata: pd.DataFrame
    truth: Truth

    def only(self, kept: np.ndarray) -> "Split":
        return Split(self.rows[kept], self.metadata[kept], replace(self.truth, labels=self.truth.labels[kept]))

    @cached_property
    def cases(self) -> np.ndarray:
        return case_numbers(self.rows["group"])

    @cached_property
    def identity(self) -> list[tuple[str, str]]:
        """An ISIC id names a photograph in any copy of the data; other images are known by their bytes."""
        ids = isic_ids(self.rows["image"])
        return list(zip(ids.where(ids != "", self.rows["content"]), self.rows["label"], strict=True))


@dataclass(frozen=True, eq=False)
class Member:
    study: Study
    stored: StoredStudy
    settings: dict[str, Any]
    runs: tuple[StoredRun, ...]
    probabilities: dict[str, np.ndarray]
    """(image, class) by split; empty until all its runs are finished."""
    class_counts: np.ndarray
    """Of its study's training images."""

    @cached_property
    def recipe(self) -> Recipe:
        return Cell.of(self.settings).recipe

    @property
    def is_ablated(self) -> bool:
        return bool(self.settings["ablation"] != BASELINE)


def grouped[HasSettings: Any](
    items: Iterable[HasSettings], axes: Sequence[str]
) -> list[tuple[dict[str, Any], list[HasSettings]]]:
    """Items with equal settings on `axes`, in order of appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[tuple(item.settings[axis] for axis in axes)].append(item)
    return [(dict(zip(axes, values, strict=True)), members) for values, members in groups.items()]


class Predictions:
    def __init__(self, stored: Sequence[StoredStudy]) -> None:
        self.stored = list(stored)
        self.studies = [Study.model_validate(each.snapshot.study) for each in stored]
        self.task = stored[0].snapshot.task
        self.scale = METRICS[self.task.metric].scale
        self.sources = {file: source for each in stored for file, source in each.snapshot.sources.items()}
        self.is_sealed = not all(study.data.score_test for study in self.studies)
        self.is_synthetic = any(study.data.format == "synthetic" for study in self.studies)
        self.is_joint = len(stored) > 1
        self.is_search = not self.is_joint and bool(self.studies[0].search)
        self.is_ablation = not self.is_joint and bool(self.studies[0].ablation)
        self.reported_split = reported = "validation" if self.is_sealed else "test"
        own = [_splits(each.snapshot, study.data, self.task) for study, each in zip(self.studies, stored, strict=True)]
        for study, each, splits in zip(self.studies, stored, own, strict=True):
            same_classes = set(each.snapshot.task.classes) == set(self.task.classes)
            if reported not in splits:
                raise Refused(f'"{study.name}" has no validation images, and another study keeps its test set sealed')
            if not same_classes or not _shared([own[0][reported], splits[reported]]):
                raise Refused(
                    f'"{self.studies[0].name}" and "{study.name}" have different {reported} images or labels, '
                    "so they cannot share a report; report them one by one"
                )
        self.splits = {name: split for name in own[0] if (split := _shared([each.get(name) for each in own]))}
        self.external = [name for name, split in self.splits.items() if split.truth.is_external]
        """The names of the external sets that are reported."""
        self.unshared = {
            name: most - (len(self.splits[name].rows) if name in self.splits else 0)
            for name in dict.fromkeys(name for each in own for name in each if each[name].truth.is_external)
            for most in [max(len(each[name].rows) for each in own if name in each)]
        }
        """By external set, the most images that one study scores and the report leaves out, since another does not."""
        self.members: list[Member] = []
        for study, each, splits in zip(self.studies, stored, own, strict=True):
            images = {name: _in_order_of(split, splits[name]) for name, split in self.splits.items()}
            self.members += _members(study, each, images, self.task)
        self.finished = [member for member in self.members if member.probabilities]
        self.values = cache(partial(_values, self.members))
        self.repeats = len(self.values("repeat"))

        recipes = [recipe for study in self.studies for recipe in study.recipes]
        self._architectures = {recipe.architecture for recipe in recipes}
        self._files = {str(value) for recipe in recipes for value in (recipe.weights, *recipe.code.values())}

    def as_planned(self) -> "Predictions":
        """As if every member were finished, but with no probabilities. It tells what the models will be called."""
        planned = copy.copy(self)
        planned.members = planned.finished = [replace(member, probabilities={}) for member in self.members]
        return planned

    @property
    def reported(self) -> Split:
        """The test images or, while those are sealed, the validation ones."""
        return self.splits[self.reported_split]

    @property
    def validation(self) -> Split | None:
        """What may be fitted and chosen on, which is never what is reported."""
        return None if self.is_sealed else self.splits.get("validation")

    @cached_property
    def axes(self) -> list[str]:
        """The settings that vary, without `repeat`."""
        swept = [axis for study in self.studies for axis in _axes(study)]
        # A preset may give each network its own optimiser. Within one study, only a swept setting is an axis.
        usual = [axis for axis in _USUAL_AXES if axis in swept or self.is_joint]
        return [axis for axis in dict.fromkeys(["study", *usual, *swept]) if len(self.values(axis)) > 1]

    @cached_property
    def importances(self) -> dict[str, float]:
        """Of a search's settings."""
        return importances(self.studies[0], self.stored[0].trials)

    def labelled(self, study: Study, text: str) -> str:
        """In a joint report, what belongs to one study is led by its name."""
        return f"{study.name}: {text}" if self.is_joint else text

    def text(self, axis: str, value: Any) -> str:
        if axis == "trial" and value is None:
            return ""
        if axis == "method":
            return METHODS[value].title
        if axis == "architecture" and not Code.parse(value):
            return value if needs_tag(value, self._architectures) else _as_printed(without_tag(value))
        return _VALUE_NAMES.get(axis, {}).get(value) or value_text(axis, value, self._files)

    def name(self, settings: Mapping[str, Any]) -> str:
        short = ("architecture", "optimiser", "method", "study", "ablation")
        return ", ".join(
            self.text(axis, value) if axis in short else setting_text(axis, value, self._files)
            for axis, value in settings.items()
            if axis != "trial" or value is not None
        )

    def member_name(self, member: Member) -> str:
        named = naming_settings(Cell(member.recipe), self.axes, self.repeats)
        study_first = sorted(named, key=lambda axis: axis != "study")
        return self.name({axis: member.settings[axis] for axis in study_first})


def _values(members: Sequence[Member], axis: str, **where: str) -> list[Any]:
    """Those that a setting has, among the members with the settings in `where`."""
    values = list(dict.fromkeys(m.settings[axis] for m in members if where.items() <= m.settings.items()))
    return sorted(values) if all(isinstance(value, int | float) for value in values) else values


def _axes(study: Study) -> list[str]:
    """A search's trials and an ablation's changes each set several settings at once."""
    return ["trial"] if study.search else ["ablation"] if study.ablation else study.axes


def _as_printed(network: str) -> str:
    """A timm name as papers print it."""
    parts = re.fullmatch(rf"({'|'.join(_FAMILIES)})(\d+)", network)
    return _NETWORKS.get(network) or (f"{_FAMILIES[parts[1]]}-{parts[2]}" if parts else network)


def rows_by_set(snapshot: Snapshot, task: Task) -> dict[str, pd.DataFrame]:
    """The images that can be scored. Those that a fold holds out count as validation."""
    rows = snapshot.manifest[~snapshot.manifest["image"].isin(task.unscored_images)]
    return {str(name): each for name, each in rows.groupby(rows["split"].mask(rows["fold"] > 0, "validation"))}


def _splits(snapshot: Snapshot, data: DataSettings, task: Task) -> dict[str, Split]:
    metadata = pd.DataFrame(snapshot.metadata, index=snapshot.manifest.index, dtype=object)
    sets, splits = rows_by_set(snapshot, task), {}
    for each in reversed(image_sets(sets)):
        if data.scores(each.role):
            rows = sets[each.name]
            splits[each.name] = Split(rows, metadata.loc[rows.index], Truth.of(task, rows["label"], each.is_external))
    for name in [name for name in data.external if name in splits]:
        splits[name] = splits.pop(name)  # so external sets come last, in the study file's order
    return splits


def _shared(splits: Sequence[Split | None]) -> Split | None:
    """The first study's split, if all have it.

    Each study leaves the repeats of its own training images out of an external set, so there the rest is shared.
    """
    first = splits[0]
    if not first or all(split is first for split in splits):
        return first
    counts = [Counter(split.identity if split else []) for split in splits]
    if not first.truth.is_external:
        return first if all(count == counts[0] for count in counts) else None
    common = reduce(operator.and_, counts)
    kept = np.zeros(len(first.rows), bool)
    for index, identity in enumerate(first.identity):
        kept[index] = common[identity] > 0
        common[identity] -= 1
    return first.only(kept) if kept.any() else None


def _in_order_of(reference: Split, own: Split) -> pd.Index:
    """A study's own names for the images, in the first study's order."""
    if own is reference:
        return pd.Index(own.rows["image"])
    names = defaultdict(list)
    for identity, name in zip(own.identity, own.rows["image"], strict=True):
        names[identity].append(name)
    return pd.Index([names[identity].pop(0) for identity in reference.identity])


def _members(study: Study, stored: StoredStudy, images: dict[str, pd.Index], task: Task) -> list[Member]:
    folds: dict[tuple[Any, ...], list[ExpectedRun]] = defaultdict(list)
    for run in stored.snapshot.runs:
        cell = Cell.of(run.settings)
        place = {"trial": run.settings.get("trial"), "ablation": study.arm_of(cell.recipe)}
        settings = {"study": study.name, **cell.settings, **place}.items()
        folds[tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in settings if k != "fold")].append(run)
    rows, members = stored.snapshot.manifest, []
    counts = rows["label"][rows["split"] == "train"].value_counts().reindex(task.classes, fill_value=0).to_numpy()
    for items, runs in folds.items():
        if not all(run.key in stored.probabilities for run in runs):
            members.append(Member(study, stored, dict(items), (), {}, counts))
            continue
        table = pd.concat([stored.probabilities[run.key] for run in runs])
        values, splits = table[list(task.classes)].to_numpy(float), table["split"].to_numpy()
        probabilities = {}
        for split, names in images.items():
            # Folds share the test images, whose probabilities are averaged, and divide the validation ones.
            places = names.get_indexer(table["image"])
            wanted = (splits == split) & (places >= 0)
            total = np.zeros((len(names), len(task.classes)))
            np.add.at(total, places[wanted], values[wanted])
            probabilities[split] = total / np.bincount(places[wanted], minlength=len(names))[:, None]
        finished = tuple(stored.runs[run.key] for run in runs)
        members.append(Member(study, stored, dict(items), finished, probabilities, counts))
    return members
