"""The leakage audit. Only an ISIC id, identical pixels or a declared group is certain."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bench.data.lookalikes import find_lookalikes
from bench.data.manifest import SPLITS, isic_ids, linked
from bench.data.pixels import THUMBNAIL
from bench.results import Audit, Finding
from bench.text import counted


def find_repeats(rows: pd.DataFrame) -> dict[int, Finding]:
    """By row position: images that certainly repeat one of a later split, or its lesion.

    Validation counts as earlier than test, because choices made on it would leak.
    """
    keys = _certain_keys(rows)
    keys["linked"] = pd.Series(linked(list(keys.values()))).astype(str)
    rank = rows["split"].map(SPLITS.index).to_numpy()
    latest_first = np.argsort(-rank, kind="stable")
    describe = _Describer(rows)
    found: dict[int, Finding] = {}
    for kind, key in keys.items():
        values = key.to_numpy()
        for row, other in _with_first_of_key(values, latest_first):
            if rank[row] < rank[other] and row not in found:
                found[row] = describe(kind, row, other, values[row] if kind == "group" else "")
    return dict(sorted(found.items()))


def find_conflicts(rows: pd.DataFrame) -> list[Finding]:
    """The same photograph under two labels."""
    keys = _certain_keys(rows)
    photographs = linked([key for kind, key in keys.items() if kind != "group"]).astype(str)
    labels, describe = rows["label"].to_numpy(), _Describer(rows)
    return [
        describe("conflict", row, other, f"{labels[row]} against {labels[other]}")
        for row, other in _with_first_of_key(photographs, np.arange(len(rows)))
        if labels[row] != labels[other]
    ]


def find_near_duplicates(rows: pd.DataFrame) -> list[Finding]:
    """Likely copies on two sides of a split or fold, other than the certain ones."""
    side = THUMBNAIL.resolution
    thumbnails = np.frombuffer(b"".join(rows["thumbnail"]), np.uint8).reshape(-1, side, side)
    sides = (rows["split"].map(SPLITS.index) * 1000 + rows["fold"]).to_numpy()
    certain, describe = linked(list(_certain_keys(rows).values())), _Describer(rows)
    found = []
    for later in np.unique(sides)[1:]:
        held, earlier = np.flatnonzero(sides == later), np.flatnonzero(sides < later)
        for query, other, similarity in find_lookalikes(thumbnails[held], thumbnails[earlier]):
            if certain[held[query]] != certain[earlier[other]]:
                found.append(describe("near", int(earlier[other]), int(held[query]), f"similarity {similarity:.2f}"))
    return found


def describe_audit(audit: Audit) -> list[str]:
    checked = "ISIC id, pixels, lesion or patient" if audit.has_groups else "ISIC id or pixels"
    lines = [f"No image shares its {checked} with one in another split."]
    if leaks := audit.leaks:
        action = "Left out" if leaks[0].dropped else "Kept, as the study asks"
        lines = [
            f"{action}: {counted(len(leaks), 'image')} with the {checked} of a held-out one. The test set is unchanged."
        ]
    if not audit.has_groups:
        lines.append("Other photographs of one lesion or patient are not checkable: the data names no groups.")
    if near := [finding for finding in audit.findings if finding.kind == "near"]:
        action = "Left out" if near[0].dropped else "Kept, but worth a look"
        lines.append(f"{action}: {counted(len(near), 'likely near-duplicate')} across splits or folds.")
    if conflicts := sum(finding.kind == "conflict" for finding in audit.findings):
        lines.append(f"Conflicting labels: {counted(conflicts, 'photograph')}.")
    return [*audit.notes, *lines]


def _certain_keys(rows: pd.DataFrame) -> dict[str, pd.Series]:
    return {"id": isic_ids(rows["image"]), **{kind: rows[kind] for kind in ("pixels", "group") if kind in rows}}


def _with_first_of_key(values: np.ndarray, order: np.ndarray) -> Iterator[tuple[int, int]]:
    firsts: dict[str, int] = {}
    for row in order.tolist():
        if values[row] and (first := firsts.setdefault(values[row], row)) != row:
            yield row, first


class _Describer:
    def __init__(self, rows: pd.DataFrame) -> None:
        self._images = rows["image"].tolist()
        folds = rows["fold"] if "fold" in rows else [0] * len(rows)
        self._sides = [f"fold {fold}" if fold else split for split, fold in zip(rows["split"], folds, strict=True)]

    def __call__(self, kind: Any, row: int, other: int, detail: str) -> Finding:
        images, sides = self._images, self._sides
        return Finding(
            kind=kind, image=images[row], split=sides[row], other=images[other], other_split=sides[other], detail=detail
        )
