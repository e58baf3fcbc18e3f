"""Patients and lesions that only the images' paths name, as in `patient_7/IMG_1.jpg` or `PAT_114_910_52.png`."""

import re
from collections.abc import Iterator

import pandas as pd

from bench.data.finder import without_suffix
from bench.data.questions import question
from bench.study import SourceSettings

# Up to the first or the second word with a digit, where more text follows.
_PREFIXES = [re.compile(rf"((?:\D*+\d[^\W_]*+){{{count}}})[\W_]++[^\W_]") for count in (1, 2)]
_DATE = re.compile(r"(?<!\d)(19|20)\d\d[\W_]?[01]\d([\W_]?[0-3]\d)?(?!\d)")
_ISIC_ID = re.compile(r"ISIC[\W_]?\d+$", re.IGNORECASE)
_LARGE_NUMBER = re.compile(r"[1-9]\d{3}")
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]{32}\.\w+")
_SAMPLE = 2000


def name_groups(rows: pd.DataFrame, settings: SourceSettings, with_folders: bool) -> tuple[pd.Series, list[str]]:
    """Each row's group, and notes. The groups must be many and small, so that a wrong guess costs a split nothing."""
    if settings.names == "ignore" or (rows["group"] != "").mean() > 0.9:
        return rows["group"], []
    for what, values in _candidates(rows, with_folders):
        keys = pd.Series(values, rows.index, dtype=object)
        if not _look_like_ids(keys, rows["label"], is_asked_for=settings.names == "ids"):
            continue
        sides = rows["split"].groupby(keys).nunique().drop("", errors="ignore")
        held_out = keys[rows["split"].isin(["validation", "test"]) & (keys != "")].unique()
        # Ask first, because grouping across a given split would drop training images.
        if settings.names is None and len(held_out) and (sides[held_out] > 1).mean() > 0.2:
            raise question(
                f"images on both sides of the split share {what}, such as {sides.idxmax()}",
                {"that is a patient or a lesion": {"names": "ids"}, "it means nothing": {"names": "ignore"}},
            )
        groups = rows["group"].mask((rows["group"] == "") & (keys != ""), "name " + keys)
        return groups, [f"Images that share {what} stay together, as a patient's or a lesion's."]
    return _roboflow_copies(rows)


def _roboflow_copies(rows: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Roboflow names each altered copy by its photograph and a hash. Two classes may both have had a `1.jpg`."""
    stems = [found[1] if (found := _ROBOFLOW.fullmatch(image)) else "" for image in rows["image"]]
    keys = pd.DataFrame({"stem": stems, "label": rows["label"]}, rows.index, dtype=object)
    is_copy = (keys["stem"] != "") & keys.duplicated(keep=False) & (rows["group"] == "")
    if not is_copy.any():
        return rows["group"], []
    groups = rows["group"].mask(is_copy, "name " + keys["label"] + " " + keys["stem"])
    return groups, ["Roboflow's copies of one photograph stay together."]


def _candidates(rows: pd.DataFrame, with_folders: bool) -> Iterator[tuple[str, list[str]]]:
    """The coarsest first, so a patient before a lesion."""
    paths = [image.split("/") for image in rows["image"]]
    for depth in range(1, max(map(len, paths)) if with_folders else 0):
        yield "a folder", [path[depth - 1] if len(path) > depth else "" for path in paths]
    stems = [without_suffix(path[-1]) for path in paths]
    for prefix in _PREFIXES:
        if any(map(prefix.match, stems[:: len(stems) // _SAMPLE + 1])):
            yield "the start of their names", [found[1] if (found := prefix.match(stem)) else "" for stem in stems]
    if len(set(stems)) < len(stems):  # small numbers restart in each folder
        named = zip(rows["split"], rows["label"], stems, strict=True)
        yield "a file name", ["/".join(parts) if _LARGE_NUMBER.search(parts[2]) else "" for parts in named]


def _look_like_ids(keys: pd.Series, labels: pd.Series, is_asked_for: bool) -> bool:
    counts = keys[keys != ""].value_counts()
    if counts.empty or counts.iloc[0] == 1:
        return False
    sample = counts.index[:_SAMPLE]
    if sum(bool(_DATE.search(key) or _ISIC_ID.search(key)) for key in sample) > len(sample) / 2:
        return False
    is_many = len(counts) >= max(8, 3 * labels.nunique()) and counts.iloc[0] <= len(keys) / 8
    is_small = len(counts) ** 2 >= counts.sum() and counts[counts > 1].sum() >= len(keys) / 10
    return bool(is_many and (is_small or is_asked_for))
