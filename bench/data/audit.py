"""The leakage audit. Only an ISIC id, identical pixels or a declared group is certain."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pandas as pd

from bench.data.manifest import isic_ids, linked
from bench.errors import Refused, listing
from bench.results import Audit, Finding, Matches
from bench.study import DataSettings
from bench.text import counted


def repeats_to_drop(
    rows: pd.DataFrame, matches: Matches, settings: DataSettings, gone: Container[int] = ()
) -> dict[int, Finding]:
    """By row position. The rows in `gone` are left out anyway, and only tie others together."""
    leaks = {row: finding for row, finding in find_repeats(rows).items() if row not in gone}
    if leaks and settings.on_leak == "refuse":
        headline = f"data.on_leak is refuse, and the audit found {counted(len(leaks), 'leak')}:"
        raise Refused(listing(headline, map(str, leaks.values())))
    dropped = {
        **(leaks if settings.on_leak == "drop" else {}),
        **(find_near_duplicates(rows, matches) if settings.on_near_duplicate == "drop" else {}),
    }
    return {row: finding.model_copy(update={"dropped": True}) for row, finding in dropped.items() if row not in gone}


def kept_repeats(used: pd.DataFrame, matches: Matches, settings: DataSettings) -> list[Finding]:
    return [
        *(find_repeats(used).values() if settings.on_leak == "keep" else []),
        *(find_near_duplicates(used, matches).values() if settings.on_near_duplicate == "keep" else []),
    ]


def find_repeats(rows: pd.DataFrame) -> dict[int, Finding]:
    """By row position: images that certainly repeat one of a higher `rank`, or its lesion."""
    keys = _certain_keys(rows)
    keys["linked"] = pd.Series(linked(list(keys.values()))).astype(str)
    rank = rows["rank"].to_numpy(int)
    latest_first = np.argsort(-rank, kind="stable")
    describe = _Describer(rows)
    found: dict[int, Finding] = {}
    for kind, key in keys.items():
        for row, other in _with_first_of_key(key.to_numpy(), latest_first):
            if rank[row] < rank[other] and row not in found:
                found[row] = describe(kind, row, other, "")
    return dict(sorted(found.items()))


def find_conflicts(rows: pd.DataFrame) -> list[Finding]:
    """The same photograph under two labels."""
    labels, describe = rows["label"].to_numpy(), _Describer(rows)
    return [
        describe("conflict", row, other, f"{labels[row]} against {labels[other]}")
        for row, other in _with_first_of_key(_photographs(rows), np.arange(len(rows)))
        if labels[row] != labels[other]
    ]


def find_copies(rows: pd.DataFrame) -> set[int]:
    """By row position: training images that an earlier source has too. The rows are in the order of their sources."""
    trained, origins = np.flatnonzero(rows["split"] == "train"), rows["origin"].tolist()
    return {row for row, first in _with_first_of_key(_photographs(rows), trained) if origins[row] != origins[first]}


def find_near_duplicates(rows: pd.DataFrame, matches: Matches) -> dict[int, Finding]:
    """By row position: images that only their content ties to one of a higher `rank` or a later fold."""
    keys = list(_certain_keys(rows).values())
    sides = (rows["rank"] * 1000 + rows["fold"]).to_numpy(int)
    certain, related = linked(keys), linked([*keys, rows["family"]])
    is_certain = sides < pd.Series(sides).groupby(certain).transform("max").to_numpy()
    latest_first = np.argsort(-sides, kind="stable")
    row_of = dict(zip(rows["content"].to_numpy()[latest_first[::-1]], latest_first[::-1].tolist(), strict=True))
    partners = {
        one: row_of[other]
        for pair in matches.pairs
        for one, other in (pair, pair[::-1])
        if one in row_of and other in row_of and sides[row_of[one]] < sides[row_of[other]]
    }
    describe, contents, found = _Describer(rows), rows["content"].tolist(), {}
    for row, other in _with_first_of_key(related.astype(str), latest_first):
        if sides[row] < sides[other] and not is_certain[row]:
            partner = partners.get(contents[row], other)
            found[row] = describe("near", row, partner, "" if contents[row] in partners else "through other images")
    return dict(sorted(found.items()))


def describe_audit(audit: Audit) -> list[str]:
    checked = "ISIC id, pixels, lesion or patient" if audit.has_groups else "ISIC id or pixels"
    lines = [f"No image shares its {checked} with one in another split."]
    if leaks := [finding for finding in audit.leaks if not finding.is_external]:
        lines = [f"{_action(leaks)}: {counted(len(leaks), 'image')} with the {checked} of a held-out one."]
    if near := [finding for finding in audit.findings if finding.kind == "near" and not finding.is_external]:
        what = "as a copy or as another photograph"
        lines.append(f"{_action(near)}: {counted(len(near), 'image')} with the lesion of a held-out one, {what}.")
    if leaks or near:
        lines.append("No test image is left out for being a repeat.")
    if not audit.has_groups:
        unseen = (
            "Other photographs of one lesion or patient" if audit.related is None else "Other lesions of one patient"
        )
        lines.append(f"{unseen} are not checkable: the data gives no ids.")
    if conflicts := sum(finding.kind == "conflict" for finding in audit.findings):
        lines.append(f"Conflicting labels: {counted(conflicts, 'photograph')}.")
    return [*audit.notes, *lines]


def _action(findings: list[Finding]) -> str:
    return "Left out" if findings[0].dropped else "Kept"


def related_groups(rows: pd.DataFrame, by_content: bool) -> pd.Series:
    """A serial number for each set of related images, and "" for a lone one. It tells nothing of the data's ids."""
    keys = list(_certain_keys(rows).values())
    sets = pd.Series(linked([*keys, rows["family"]] if by_content else keys), rows.index)
    shared = sets[sets.duplicated(keep=False)]
    return pd.Series(pd.factorize(shared)[0] + 1, shared.index).astype(str).reindex(rows.index, fill_value="")


def _certain_keys(rows: pd.DataFrame) -> dict[str, pd.Series]:
    return {"id": isic_ids(rows["image"]), "pixels": rows["pixels"], "group": rows["group"]}


def _photographs(rows: pd.DataFrame) -> np.ndarray:
    return linked([key for kind, key in _certain_keys(rows).items() if kind != "group"]).astype(str)


def _with_first_of_key(values: np.ndarray, order: np.ndarray) -> Iterator[tuple[int, int]]:
    firsts: dict[str, int] = {}
    for row in order.tolist():
        if values[row] and (first := firsts.setdefault(values[row], row)) != row:
            yield row, first


class _Describer:
    def __init__(self, rows: pd.DataFrame) -> None:
        self._images = rows["image"].tolist()
        places = rows[["origin", "fold", "split"]].to_numpy().tolist()
        self._sides = [origin or (f"fold {fold}" if fold else split) for origin, fold, split in places]

    def __call__(self, kind: Any, row: int, other: int, detail: str) -> Finding:
        images, sides = self._images, self._sides
        return Finding(
            kind=kind, image=images[row], split=sides[row], other=images[other], other_split=sides[other], detail=detail
        )
