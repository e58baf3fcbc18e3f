"""The two tables that open a clinical paper: who is in each partition, and what was left out."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bench.analysis.clinical import in_years
from bench.analysis.exclusions import exclusions
from bench.analysis.predictions import Predictions
from bench.metrics import PERCENT
from bench.reporting import wording
from bench.reporting.blocks import Number, Row, Table, TableCell
from bench.results import Snapshot
from bench.results.sets import image_sets
from bench.text import joined

_MOST_VALUES = 12
_GROUPS = "Groups of related images"


def participants(predictions: Predictions) -> Table:
    rows: list[Row] = []
    for study, stored in zip(predictions.studies, predictions.stored, strict=True):
        which = {"Study": study.name} if predictions.is_joint else {}
        rows += [{**which, "Characteristic": name, **cells} for name, cells in _characteristics(stored.snapshot)]
    names = {str(row["Characteristic"]).partition(":")[0] for row in rows}
    notes = ["Percentages are of a partition's images."]
    if _GROUPS in names:
        notes.append("A group is one image, or all those that share a patient, a lesion or their content.")
    if unknown := [name.lower() for name in ("Patients", "Lesions", "Age", "Sex") if name not in names]:
        notes.append(f"The study has no record of {joined(unknown)}.")
    if any(stored.snapshot.manifest["fold"].any() for stored in predictions.stored):
        notes.append("The folds divide the training images.")
    if any(study.data.also for study in predictions.studies):
        notes.append("The training images include those of the further sources.")
    return Table("participants", "Patients, lesions and images in each partition", rows, " ".join(notes))


def _characteristics(snapshot: Snapshot) -> Iterator[tuple[str, Row]]:
    images = snapshot.manifest.assign(**{name: snapshot.metadata.get(name, "") for name in ("age", "sex")})
    sets = image_sets(images["split"].unique())
    parts = {wording.set_title(each.name): images[images["split"] == each.name] for each in sets}
    for kind, by_split in snapshot.audit.people.items():
        yield kind.capitalize(), {wording.set_title(each.name): _ids(*by_split[each.name]) for each in sets}
    if (images["group"] != "").any():
        yield _GROUPS, {title: wording.count(_groups(part["group"])) for title, part in parts.items()}
    yield "Images", {title: wording.count(len(part)) for title, part in parts.items()}
    if (ages := in_years(images["age"])) is not None:
        yield "Age: median (quartiles)", {title: _median(ages[part.index]) for title, part in parts.items()}
        if ages.isna().any():
            yield "Age: unknown", {title: _share(ages[part.index].isna()) for title, part in parts.items()}
    for column, name in (("age", "Age"), ("sex", "Sex"), ("label", "Class")):
        found = sorted(images[column].unique(), key=lambda value: (not value, value))
        values = snapshot.task.classes if column == "label" else found
        if any(values) and len(values) <= _MOST_VALUES and not (column == "age" and ages is not None):
            for value in values:
                yield f"{name}: {value or 'unknown'}", {t: _share(part[column] == value) for t, part in parts.items()}


def _ids(distinct: int, images_without: int) -> TableCell:
    if not distinct:
        return Number(None, "unknown")
    if not images_without:
        return wording.count(distinct)
    return Number(distinct, f"{distinct:,}", f"{images_without:,} without an id", {"without an id": images_without})


def _groups(groups: pd.Series) -> int:
    return groups[groups != ""].nunique() + int((groups == "").sum())


def _median(ages: pd.Series) -> Number:
    if ages.isna().all():
        return Number(None, "unknown")
    low, median, high = np.nanpercentile(ages, [25, 50, 75]).tolist()
    quartiles = {"first quartile": low, "third quartile": high}
    return Number(median, f"{median:.3g}", f"{low:.3g} to {high:.3g}", quartiles)


def _share(flags: pd.Series) -> Number:
    share = float(flags.mean())
    return Number(int(flags.sum()), f"{flags.sum():,}", f"{PERCENT.text(share)}%", {"share": share})


def left_out(predictions: Predictions) -> Table:
    rows: list[Row] = [
        {
            "Study": study.name if predictions.is_joint else "",
            "From": wording.set_title(each.source) if each.source else "The main source",
            "Left out": wording.count(each.images),
            "Which, and why": wording.capital(each.reason),
        }
        for study, stored in zip(predictions.studies, predictions.stored, strict=True)
        for each in exclusions(stored.snapshot)
    ]
    return Table("exclusions", "What was left out, and why", rows)
