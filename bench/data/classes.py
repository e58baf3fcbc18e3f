"""Merge, rename and drop classes, and settle how they are scored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench.data.doubtful_classes import ask_about_classes
from bench.data.manifest import Manifest
from bench.data.questions import question, some
from bench.errors import Refused, suggestion
from bench.metrics import lacks_positive
from bench.results import ID_COLUMNS, Task
from bench.study import DataSettings, SourceSettings
from bench.study.data import TaskSettings
from bench.text import counted, plain

MOST_CLASSES = 1000
_DISEASES = frozenset({"melanoma", "mel", "mm", "malignant", "cancer", "positive"})


def regroup(manifest: Manifest, settings: DataSettings) -> Manifest:
    """The main source's labels make the study's classes."""
    settled = _named(manifest, settings)
    names = {old: settled.get(old, settings.rest or old) for old in manifest.classes}
    if settings.format in ("table", "folders") and len(set(names.values())) <= 2 * MOST_CLASSES:
        ask_about_classes(manifest.rows, names, settled, settings)
    rows = manifest.rows.assign(label=manifest.rows["label"].map(names)).dropna(subset="label")
    present = set(rows["label"])
    classes = tuple(dict.fromkeys(new for new in names.values() if new and new in present))
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise Refused(
            f"the data has {len(classes):,} classes ({', '.join(classes[:5])}), and 2 to {MOST_CLASSES} are "
            "needed; check data.path, and any data.columns, data.classes or data.drop"
        )
    for name in set(classes) & set(ID_COLUMNS):
        raise Refused(f'a class cannot be called "{name}", a column of probabilities.csv; rename it in data.classes')
    merged = len(classes) < len(manifest.classes)
    scored = () if merged else tuple(str(names[old]) for old in manifest.scored)
    dropped = len(manifest.rows) - len(rows)
    notes = [f"Left out {counted(dropped, 'image')} of the classes under data.drop."] if dropped else []
    return replace(manifest.with_rows(rows, *notes), classes=classes, scored=scored)


def relabel(manifest: Manifest, settings: SourceSettings, classes: Sequence[str] | None) -> Manifest:
    """A further source's labels as some of the study's `classes`. What its own `classes` does not name is left out."""
    settled, present = _named(manifest, settings), set(manifest.rows["label"].unique())
    names = {old: settled.get(old, settings.rest or (None if settings.classes else old)) for old in manifest.classes}
    if classes is not None:
        spelt = {plain(name): name for name in classes} | {name: name for name in classes}
        for new in (*settings.classes, *filter(None, [settings.rest])):
            if plain(new) not in spelt:
                raise Refused(
                    f'data.classes or data.rest has "{new}", which the study lacks; {suggestion(new, classes)}'
                )
        if unknown := [old for old, new in names.items() if new and old in present and plain(new) not in spelt]:
            kept = {name: [old for old in names if plain(old) == plain(name)] or ["LABEL"] for name in classes[:12]}
            answers: dict[str, dict[str, Any]] = {
                "they are other names for its classes (put yours for each LABEL, or remove that class)": {
                    "classes": kept
                }
            }
            if len(unknown) < len(present):
                answers["those images should be left out"] = {"drop": [*settings.drop, *unknown]}
            raise question(f"the labels {some(unknown)} are not among the study's classes", answers)
        names = {old: new and spelt.get(new, spelt.get(plain(new))) for old, new in names.items()}
    labels = manifest.rows["label"].map(names)
    if labels.isna().all():
        raise Refused("no image is left; check data.classes, data.drop and data.where")
    left = manifest.rows["label"][labels.isna()]
    notes = [f"Left out: {counted(len(left), 'image')} labelled {some(sorted(left.unique()))}."] if len(left) else []
    kept_classes = tuple(dict.fromkeys(filter(None, names.values())))
    scored = tuple(str(names[old]) for old in manifest.scored) if len(kept_classes) == len(names) else ()
    rows = manifest.rows.assign(label=labels).dropna(subset="label")
    return replace(manifest.with_rows(rows, *notes), classes=kept_classes, scored=scored)


def define_task(manifest: Manifest, settings: TaskSettings) -> Task:
    classes, scored = manifest.classes, manifest.scored or manifest.classes
    if settings.positive:
        if len(classes) != 2:
            raise Refused(
                f"data.positive needs two classes, and there are {len(classes)}; "
                "merge them with data.classes and data.rest"
            )
        scored = (_class_called(settings.positive, classes, "data.positive"),)
    elif len(classes) == 2:
        scored = tuple(name for name in classes if plain(name) in _DISEASES) or classes
    metric = settings.metric or manifest.metric
    task = Task(classes=classes, scored=scored, metric=metric, unscored_images=manifest.unscored_images)
    require_positive(task)
    return task


def require_positive(task: Task) -> None:
    if lacks_positive(task, task.metric):
        choices = " or ".join(task.classes)
        raise Refused(f"the metric {task.metric} depends on which class is the disease; set data.positive to {choices}")


def _named(manifest: Manifest, settings: SourceSettings) -> dict[str, str | None]:
    """Each label that `classes` or `drop` names, with its class or None."""
    names: dict[str, str | None] = {}
    for new, olds in [*settings.classes.items(), (None, settings.drop)]:
        key = "data.classes" if new else "data.drop"
        for old in (_class_called(old, manifest.classes, key) for old in olds):
            if old in names:
                raise Refused(f'{key} uses the class "{old}" a second time; a class can go only one way')
            names[old] = new
    return names


def _class_called(name: str, classes: tuple[str, ...], key: str) -> str:
    for known in sorted(classes, key=lambda known: known != name):
        if plain(known) == plain(name):
            return known
    raise Refused(f'{key} names the class "{name}", which the data does not have; {suggestion(name, classes)}')
