"""Decode a source's images, and find which of them show the same skin."""

from dataclasses import dataclass

import pandas as pd

from bench.data.decoding import Resize
from bench.data.pixels import Advance, Facts, inspect_images
from bench.data.related import KEYPOINTS, find_related
from bench.results import Matches
from bench.study import SourceSettings
from bench.text import counted


@dataclass(frozen=True)
class Inspector:
    resizes: tuple[Resize, ...]
    decoding: Advance
    comparing: Advance

    def inspect(
        self, rows: pd.DataFrame, source: SourceSettings, known: Matches, others: pd.DataFrame | None = None
    ) -> tuple[pd.DataFrame, Matches, list[str]]:
        """The rows with their `Facts` and without masks, the matches among them and with `others`, and notes."""
        is_searched, notes = source.format != "synthetic", []  # synthetic images are never related
        facts = inspect_images(rows["source"].tolist(), self.resizes, self.decoding, [KEYPOINTS] if is_searched else [])
        rows = rows.reset_index(drop=True).join(pd.DataFrame(facts, columns=list(Facts._fields))).assign(fold=0)
        if 0 < len(masks := rows[rows["is_mask"]]) < len(rows):
            kinds = counted(len(masks), "mask or blank picture", "masks or blank pictures")
            notes.append(f"Left out: {kinds}, such as {masks['image'].min()}.")
            rows = rows[~rows["is_mask"]].reset_index(drop=True)
        if is_searched:
            known = find_related(rows, known, self.comparing)
        if is_searched and others is not None:
            known = find_related(rows, known, self.comparing, others)
        return rows, known, notes
