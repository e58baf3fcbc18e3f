"""Merge, rename and drop classes, and settle how they are scored."""

from dataclasses import replace

from bench.data.doubtful_classes import ask_about_classes
from bench.data.manifest import Manifest
from bench.errors import Refused, suggestion
from bench.results import ID_COLUMNS, Task
from bench.study import DataSettings
from bench.text import counted, plain

MOST_CLASSES = 100
_DISEASES = frozenset({"melanoma", "mel", "mm", "malignant", "cancer", "positive"})


def regroup(manifest: Manifest, settings: DataSettings) -> Manifest:
    names: dict[str, str | None] = {}
    requests = [*settings.classes.items(), (None, settings.drop)]
    for new, olds in requests:
        key = "data.classes" if new else "data.drop"
        for old in (_class_called(old, manifest.classes, key) for old in olds):
            if old in names:
                raise Refused(f'{key} uses the class "{old}" a second time; a class can go only one way')
            names[old] = new
    settled, names = names, {old: names.get(old, settings.rest or old) for old in manifest.classes}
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


def define_task(manifest: Manifest, settings: DataSettings) -> Task:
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
    return Task(classes=classes, scored=scored, metric=metric, unscored_images=manifest.unscored_images)


def _class_called(name: str, classes: tuple[str, ...], key: str) -> str:
    for known in sorted(classes, key=lambda known: known != name):
        if plain(known) == plain(name):
            return known
    raise Refused(f'{key} names the class "{name}", which the data does not have; {suggestion(name, classes)}')
