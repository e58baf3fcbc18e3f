"""The ISIC challenges as they are downloaded. Files are found by name, at any depth."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from bench.data.finder import Finder
from bench.data.formats.missing import missing_data
from bench.data.formats.table import with_sources
from bench.data.groups import read_groups
from bench.data.labels import ISIC2017_CLASSES, read_labels, read_metadata
from bench.data.manifest import Manifest, combine, isic_ids
from bench.data.sources import MissingSource
from bench.data.tables import read_table
from bench.results import Task
from bench.study import SourceSettings

ISIC2018_CLASSES = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
# A submission has one column for each scored class.
ISIC2017 = Task(classes=ISIC2017_CLASSES, scored=ISIC2017_CLASSES[:2])
ISIC2018 = Task(
    classes=ISIC2018_CLASSES, scored=ISIC2018_CLASSES, metric="balanced-accuracy", unscored_images=("ISIC_0035068",)
)

_PARTS = {"train": "Training", "validation": "Validation", "test": "Test"}
_TABLE = r"(\.(csv|tab|tsv))?"


def challenge_task(classes: Iterable[str]) -> Task | None:
    """The rules of the challenge that has these classes, in any order or case."""
    names = set(map(str.lower, classes))
    return next((task for task in (ISIC2017, ISIC2018) if set(map(str.lower, task.classes)) == names), None)


def read_isic2016(path: Path, settings: SourceSettings) -> Manifest:
    finder, parts = Finder(path), []
    for split in ("train", "test"):
        name = f"ISBI2016_ISIC_Part3_{_PARTS[split]}_GroundTruth.csv"
        if not (labels := finder.named(name)):
            raise missing_data(path, name, "isic2016")
        table = read_table(labels)
        rows = read_labels(table)[0]
        rows["label"] = rows["label"].str.lower().replace({"0": "benign", "1": "malignant"})
        table.refuse_rows(~rows["label"].isin(["benign", "malignant"]), "is neither benign nor malignant, 0 nor 1")
        parts.append(with_sources(table, rows.assign(split=split), finder))
    return Manifest(combine(parts), ("benign", "malignant"))


def read_isic2017(path: Path, settings: SourceSettings) -> Manifest:
    finder, parts = Finder(path), []
    for split, part in _PARTS.items():
        name = "ISIC-2017_Test_v2" if split == "test" else f"ISIC-2017_{part}"
        if labels := finder.named(rf"{name}_Part3_GroundTruth\.csv"):
            rows = _labelled(labels, finder, split, ISIC2017_CLASSES)
            parts.append(_joined(rows, finder.named(rf"{name}_Data_metadata\.csv")))
        elif split == "train" or any(f"{name}_Data/" in file for file in finder.files):
            raise missing_data(path, f"{name}_Part3_GroundTruth.csv", "isic2017")
    rows = combine(parts)
    _require_images(rows, path, "isic2017")
    return Manifest(rows, ISIC2017.classes, ISIC2017.scored)


def read_isic2018(path: Path, settings: SourceSettings) -> Manifest:
    finder = Finder(path)
    ham10000 = finder.named("HAM10000_metadata" + _TABLE)
    parts, notes = [], []
    for split, part in _PARTS.items():
        labels = finder.named(f"ISIC2018_Task3_{part}_GroundTruth" + _TABLE)
        if split == "train":
            if not (labels := labels or ham10000):
                raise missing_data(path, "ISIC2018_Task3_Training_GroundTruth.csv or HAM10000_metadata", "isic2018")
            rows = _joined(_labelled(labels, finder, split, ISIC2018_CLASSES), ham10000)
            parts.append(_joined(rows, finder.named(r"ISIC2018_Task3_Training_LesionGroupings\.csv")))
        elif labels:
            rows = _labelled(labels, finder, split, ISIC2018_CLASSES)
            absent = rows["source"].map(lambda source: isinstance(source, MissingSource))
            if absent.all():
                notes.append(f"The official {split} labels are there but none of their images, so they are not used.")
            else:  # Dataverse's copy lacks the image that the challenge does not score.
                parts.append(rows[~(absent & rows["image"].isin(ISIC2018.unscored_images))])
    rows = combine(parts)
    _require_images(rows, path, "isic2018")
    return Manifest(
        rows, ISIC2018.classes, metric=ISIC2018.metric, unscored_images=ISIC2018.unscored_images, notes=tuple(notes)
    )


def _labelled(path: Path, finder: Finder, split: str, classes: tuple[str, ...]) -> pd.DataFrame:
    table = read_table(path)
    rows = read_labels(table)[0]
    rows["label"] = rows["label"].str.casefold().map({name.casefold(): name for name in classes})
    table.refuse_rows(rows["label"].isna(), f"is of none of the classes {', '.join(classes)}")
    return with_sources(table, rows.assign(split=split), finder)


def _joined(rows: pd.DataFrame, path: Path | None) -> pd.DataFrame:
    """Add the lesion ids and metadata of a second table."""
    if path is None:
        return rows
    table = read_table(path)
    lesions = table.find(["lesion_id"])
    known = read_metadata(table, lesions)
    if lesions:
        known["group"] = read_groups(table.rows[lesions])
    known.index = isic_ids(table.rows[table.image])
    known = known[~known.index.duplicated()].reindex(isic_ids(rows["image"])).set_axis(rows.index)
    return known.combine_first(rows)


def _require_images(rows: pd.DataFrame, path: Path, dataset: str) -> None:
    for split, sources in rows.groupby("split")["source"]:
        if all(isinstance(source, MissingSource) for source in sources):
            raise missing_data(path, f"{split} images, only their labels (are they still zipped?)", dataset)
