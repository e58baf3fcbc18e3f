"""Whether the subfolders inside class folders are patients or lesions."""

import re
from pathlib import Path

import pandas as pd

from bench.data.hints import names_diagnosis, names_metadata, words
from bench.data.questions import question, some
from bench.study import SourceSettings
from bench.text import counted

_BATCH = re.compile(r"(batch|part|set|export|upload|disk) \d+")


def subfolder_groups(
    root: Path, parts: list[list[str]], depth: int, rows: pd.DataFrame, settings: SourceSettings
) -> tuple[pd.Series, list[str]]:
    """Each image's group, and notes. `depth` is the place of the first subfolder in each path's `parts`."""
    nothing = pd.Series("", rows.index, dtype=object)
    levels = range(depth, max(map(len, parts)) - 1)
    if settings.subfolders == "ignore" or not levels:
        return nothing, []
    candidates = (_folders_at(level, parts, depth, rows) for level in levels)
    inside = next(filter(_may_be_cases, candidates), None)
    if settings.subfolders:
        inside = _folders_at(depth, parts, depth, rows) if inside is None else inside
    elif inside is None:
        return nothing, ["The subfolders inside the class folders are not taken for patients or lesions."]
    elif inside["name"].is_unique:
        return nothing, []
    else:
        _ask_if_unclear(root, inside)
    groups = inside["path" if settings.subfolders == "by-path" else "name"]
    count = counted(groups.nunique(), "subfolder")
    note = f"The class folders have {count}, and the images of each stay together as a patient's or a lesion's."
    return groups.reindex(rows.index, fill_value=""), [note]


def _folders_at(level: int, parts: list[list[str]], depth: int, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that lie so deep, with their folder's path, and its name within the class folder."""
    deep = [part[: level + 1] for part in parts if len(part) > level + 1]
    inside = rows[[len(part) > level + 1 for part in parts]]
    return inside.assign(path=["/".join(part) for part in deep], name=["/".join(part[depth:]) for part in deep])


def _own_names(inside: pd.DataFrame) -> list[str]:
    return [name.rpartition("/")[2] for name in inside["name"].unique()]


def _may_be_cases(inside: pd.DataFrame) -> bool:
    names = _own_names(inside)
    if len(names) <= 12 and all(re.fullmatch(r"(19|20)\d\d( \d\d)?", words(name)) for name in names):  # years
        return False
    # With fewer than three in each class, they could not be dealt out to the splits.
    return inside.groupby("label")["name"].nunique().max() >= 3 and sum(map(_names_kind, names)) < len(names) / 2


def _names_kind(name: str) -> bool:
    """A diagnosis, a site or a batch. "melanoma_017" is a case all the same."""
    is_numbered = bool(re.search(r"\d\d", name))
    return bool(_BATCH.fullmatch(words(name))) or (not is_numbered and (names_diagnosis(name) or names_metadata(name)))


def _ask_if_unclear(root: Path, inside: pd.DataFrame) -> None:
    names = _own_names(inside)
    is_numbered = sum(bool(re.search(r"\d", name)) for name in names) > 0.8 * len(names)
    count = inside["path"].nunique()
    are_cases = count >= 8 and (count**2 >= len(inside) if is_numbered else count >= max(12, len(inside) / 6))
    splits = inside.groupby("name")["split"]
    held_out = inside.loc[inside["split"].isin(["validation", "test"]), "name"].unique()
    # Either numbers restart in each split, or the split ignores patients.
    do_recur = len(held_out) and (splits.nunique()[held_out] > 1).mean() > 0.5
    if do_recur or not are_cases:
        raise question(
            f"{root} has subfolders inside its class folders ({some(names)}), whose images may belong together",
            {
                "each is a patient or a lesion, and one name is the same one everywhere": {"subfolders": "by-name"},
                "each is a patient or a lesion, but their names are used again for others": {"subfolders": "by-path"},
                "they are something else, such as batches or subtypes": {"subfolders": "ignore"},
            },
        )
