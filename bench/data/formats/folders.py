"""`PATH/<class>/` or `PATH/<split>/<class>/`."""

from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from bench.data.classes import MOST_CLASSES
from bench.data.finder import as_text, is_picture, readable_files
from bench.data.formats.missing import missing_data
from bench.data.formats.roboflow import class_tables, read_roboflow
from bench.data.formats.subfolders import subfolder_groups
from bench.data.groups import join_ids
from bench.data.hints import names_diagnosis, split_called
from bench.data.id_columns import find_groups
from bench.data.labels import one_spelling
from bench.data.manifest import Manifest, combine
from bench.data.name_groups import name_groups
from bench.data.questions import question, some
from bench.data.sources import FileSource
from bench.data.split_names import given_splits, guess_splits
from bench.data.tables import CsvTable
from bench.errors import Refused
from bench.study import SourceSettings
from bench.study.data import SPLIT_NAMES
from bench.text import counted, plain


def read_folders(path: Path, settings: SourceSettings) -> Manifest:
    found = readable_files(path)
    if class_tables(found.files):
        return read_roboflow(path, found.files, settings)
    parts = {file: as_text(file).split("/") for file in found.files if is_picture(file)}
    if not parts:
        raise missing_data(path, "folders of images")
    _refuse_keys_of_tables(path, settings)
    notes = found.notes
    if skipped := sorted(as_text(file) for file in found.files if file not in parts):
        notes.append(f"Passed over {counted(len(skipped), 'file')} of other kinds, such as {skipped[0]}.")
    splits = _split_folders(path, list(parts.values()), settings)
    if settings.splits:
        count, parts = len(parts), {file: part for file, part in parts.items() if part[0] in splits}
        if count > len(parts):
            notes.append(f"Left out {counted(count - len(parts), 'image')} that data.splits puts in no split.")
    depth = 1 if splits else 0
    _require_labels(path, list(parts.values()), splits, settings)
    rows = pd.DataFrame(
        {
            "image": ["/".join(part) for part in parts.values()],
            "source": [FileSource(f"{path}/{file}") for file in parts],
            "label": one_spelling(pd.Series([part[depth] for part in parts.values()])),
            "split": [splits.get(part[0], "") for part in parts.values()],
        },
        dtype=object,
    )
    subfolders, subfolder_notes = subfolder_groups(path, list(parts.values()), depth + 1, rows, settings)
    table = CsvTable(path, rows[["image", "label"]], "image", has_header=True)
    groups, _, id_notes = find_groups(table, rows["label"], ["label"], settings, [path])
    rows = rows.join(groups)
    ids = pd.DataFrame({"id": rows["group"], "folder": subfolders})
    rows["group"] = join_ids(ids.loc[:, (ids != "").any()])
    rows["group"], name_notes = name_groups(rows, settings, with_folders=False)
    classes = tuple(sorted(set(rows["label"]), key=str.casefold))
    return Manifest(combine([rows]), classes, notes=(*notes, *subfolder_notes, *id_notes, *name_notes))


def _refuse_keys_of_tables(path: Path, settings: SourceSettings) -> None:
    given = {f"columns.{key}": getattr(settings.columns, key) for key in ("image", "label", "split")}
    for key, value in {**given, "where": settings.where, "on_missing": settings.on_missing == "drop"}.items():
        if value:
            raise Refused(f"data.{key} needs a table of labels, and {path} is read by its folders; remove that key")


def _split_folders(path: Path, parts: list[list[str]], settings: SourceSettings) -> dict[str, str]:
    """Each top folder's split, or nothing if the top folders are classes."""
    sizes = Counter(part[0] for part in parts if len(part) > 1)
    if settings.splits is not None:
        return given_splits(settings, list(sizes), str(path))
    splits = {top: split for top in sizes if (split := split_called(top))}
    usual = [top for top in sizes if plain(top).removesuffix("_set") in SPLIT_NAMES]
    are_distinct = "train" in splits.values() and len(set(splits.values())) == len(sizes)
    if len(usual) == len(sizes) or (are_distinct and len(splits) == len(sizes)):
        return splits
    inner = Counter((part[0], part[1].casefold()) for part in parts if len(part) > 2)
    if not usual:
        _refuse_nested_splits(path, parts, 1)
    answers: dict[str, dict[str, Any]] = {}
    if {top for top, name in inner if not split_called(name)} >= sizes.keys() - splits.keys():
        answers["they are splits like this"] = {"splits": guess_splits(sizes)}
    as_classes: dict[str, dict[str, Any]] = {"they are all classes": {"splits": {}}}
    if splits:
        named = sorted(usual or splits)
        problem = f"{path} has split folders ({some(named)})"
        if others := sorted(sizes.keys() - named):
            problem += f" beside others ({some(others)})"
            if any(splits[top] == "train" for top in named):
                answers["the others should be left out"] = {"splits": guess_splits({top: sizes[top] for top in named})}
            else:
                answers["only the others are classes"] = {"splits": {}, "drop": [*settings.drop, *named]}
        raise question(problem, answers | as_classes)
    holders = Counter(name for _, name in inner)
    shared = sorted(name for name, count in holders.items() if count > 1)
    are_alike = len(shared) > 1 and sum(size for (_, name), size in inner.items() if holders[name] > 1) > len(parts) / 2
    are_diagnoses = any(map(names_diagnosis, sizes)) and not any(map(names_diagnosis, shared))
    if are_alike and not are_diagnoses:
        answers["they are sources to pool and split anew"] = {"splits": {"train": sorted(sizes)}}
        problem = f"the folders {some(sorted(sizes))} in {path} hold the same subfolders ({some(shared)}), as splits do"
        raise question(problem, answers | as_classes)
    return {}


def _refuse_nested_splits(path: Path, parts: list[list[str]], level: int) -> None:
    for folder in sorted({tuple(part[: level + 1]) for part in parts if len(part) > level + 1}):
        if plain(folder[-1]) in SPLIT_NAMES or (level == 1 and split_called(folder[-1]) == "train"):
            raise Refused(
                f"{path} has the split folder {'/'.join(folder)} one level down; "
                "data.path must hold <split>/<class>/ or <class>/ directly"
            )


def _require_labels(path: Path, parts: list[list[str]], splits: dict[str, str], settings: SourceSettings) -> None:
    depth = 1 if splits else 0
    loose = ["/".join(part) for part in parts if len(part) < depth + 2]
    inner = {(part[0], part[1]) for part in parts if splits and len(part) > 2}
    if splits:
        _refuse_nested_splits(path, parts, 2)
    trained = {plain(name) for top, name in inner if splits[top] == "train"}
    classes = trained | settings.named_labels
    labelled = {top for top, name in inner if plain(name) in classes}
    if trained and (unlabelled := sorted(splits.keys() - labelled)):
        kept = {split: [top for top in sorted(labelled) if splits[top] == split] for split in splits.values()}
        answers = {
            "those images have no labels, and some training images should be held out in their place": {
                "splits": {split: tops for split, tops in kept.items() if tops}
            }
        }
        if names := sorted({name for top, name in inner if top in unlabelled})[:MOST_CLASSES]:
            answers["its folders are classes (or list them under the classes that they mean)"] = {
                "classes": {new: list(old) for new, old in settings.classes.items()} | {name: [name] for name in names}
            }
        problem = "are outside any class folder" if not names else "are in no folder of a class that is trained on"
        raise question(f"{path}: the images in {some(unlabelled)} {problem}, so they cannot be scored", answers)
    if loose:
        raise Refused(
            f"{path} has {counted(len(loose), 'image')} outside any class folder, such as {loose[0]}; "
            "put each image in a folder named after its class, or use the format table"
        )
