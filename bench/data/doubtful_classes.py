"""Ask about labels that are probably no classes: missing values, misspellings and mixed codings."""

import itertools
import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

import pandas as pd

from bench.data.hints import words
from bench.data.questions import question, some
from bench.data.tables import known
from bench.study import SourceSettings
from bench.text import counted

_UNLABELLED = re.compile(
    r"un(labell?ed|sorted|classified|assigned)|no label|not (available|known|labell?ed)|tbd|pending|n [dk]|k a"
)
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_RANK = re.compile(r"\d+|\b([a-z]|[ivx]+[abc]?)\b")


# Every pair of labels is compared, and there may be a million pairs.
_words = lru_cache(4096)(words)
_unranked = lru_cache(4096)(lambda text: _RANK.sub("", text).split())


def ask_about_classes(
    rows: pd.DataFrame, names: Mapping[str, str | None], settled: Mapping[str, str | None], settings: SourceSettings
) -> None:
    """`names` has each label's class, or None. The study file already names the labels in `settled`."""
    counts = {label: count for label, count in rows["label"].value_counts().items() if names[label]}
    if len(counts) < 3:  # with only two labels, both must be classes
        return
    open_labels = [label for label in counts if label not in settled]

    def moving(moves: Mapping[str, str | None]) -> dict[str, Any]:
        classes: dict[str, list[str]] = {}
        for label, name in {**settled, **moves}.items():
            if name:
                classes.setdefault(name, []).append(label)
        return {"classes": classes}

    def merging(pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
        return moving({label: names[into] for wrong, into in pairs for label in (into, wrong)})

    def ask(labels: list[str], problem: str, first: Mapping[str, Mapping[str, Any]] = {}) -> None:
        images = counted(sum(counts[label] for label in labels), "image")
        answers = {
            **first,
            "those images should be left out": {"drop": [*settings.drop, *labels]},
            "the labels are right as they are": moving({label: names[label] for label in labels}),
        }
        raise question(f"""{some([f'"{label}"' for label in labels])}, the label of {images}, {problem}""", answers)

    if missing := [label for label in open_labels if _is_missing(label, list(counts))]:
        ask(missing, "looks like a missing value and not like a class")
    for label, usual in itertools.product(open_labels, counts):
        if names[label] != names[usual] and _is_misspelt(label, usual, counts):
            ask([label], f'looks like another spelling of "{usual}"', {"it is": merging([(label, usual)])})
    numbers = sorted(label for label in counts if _NUMBER.fullmatch(label))
    texts = sorted(label for label in counts if not re.search(r"\d", label))
    rarer, others = sorted([numbers, texts], key=lambda labels: sum(counts[label] for label in labels))
    if rarer and not set(rarer) <= set(settled):
        pairings = itertools.permutations(others, len(rarer)) if len(others) == 2 else ()
        merges = [list(zip(rarer, pairing, strict=True)) for pairing in pairings]
        first = {" and ".join(f"{a} means {b}" for a, b in pairs): merging(pairs) for pairs in merges}
        ask(rarer, f"is written in another way than the other labels ({some(others)})", first)
    trained = set(rows.loc[rows["split"].isin(["train", ""]), "label"].map(names))
    for split, labels in rows[rows["label"].isin(counts)].groupby("split")["label"].unique().items():
        if trained and not any(names[label] in trained or label in settled for label in labels):
            ask(sorted(labels), f"is all that the {split} split has, and no training image has it")


def _is_missing(label: str, labels: list[str]) -> bool:
    if not known(label) or _UNLABELLED.fullmatch(words(label)):
        return True
    others = [other for other in labels if other != label]
    return bool(re.fullmatch(r"-\d+([.,]0+)?|9{2,}", label)) and all(re.fullmatch(r"\d|1\d|\D+", o) for o in others)


def _is_misspelt(label: str, usual: str, counts: Mapping[str, int]) -> bool:
    if (counts[label], label) >= (counts[usual], usual) or not _words(label):
        return False
    rare, common = _words(label), _words(usual)
    if re.search(r"[+<>=]", label + usual):  # "BRAF+" and "BRAF-"
        return False
    if _unranked(rare) == _unranked(common) and _RANK.search(f"{rare} {common}"):
        return False  # "grade 1" and "grade 2", or "type I" and "type II"
    rare, common = rare.replace(" ", ""), common.replace(" ", "")
    if rare == common:
        return True
    is_very_rare, length = counts[label] <= max(2, counts[usual] / 50), max(len(rare), len(common))
    if counts[label] > counts[usual] / 3 or abs(len(rare) - len(common)) > 2:
        return False
    if length < 4:  # BCC and SCC are both real
        return sorted(rare) == sorted(common)
    if (rare.endswith(common) or common.endswith(rare)) and not is_very_rare:  # "typical" and "atypical"
        return False
    if len(set(rare) ^ set(common)) > 4:  # more than two slips, and far quicker to tell
        return False
    slips = length - sum(block.size for block in SequenceMatcher(None, rare, common).get_matching_blocks())
    return slips <= (2 if is_very_rare and length >= 7 else 1)
