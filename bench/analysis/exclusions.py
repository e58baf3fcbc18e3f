"""What was left out of a study's data, and why."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from bench.results import Snapshot
from bench.results.sets import ImageSet
from bench.text import joined

# The readers record an exclusion as a note, such as "milk: Left out 3 rows with no diagnosis."
_EXCLUSION = re.compile(r"(?:(?P<source>.+?): )??Left out:? (?P<count>[\d,]+) (?P<what>.+)\.", re.DOTALL)
_EXAMPLE = re.compile(r", such as .*|(?<=on_missing) \(.*", re.DOTALL)
_COPIES = re.compile(r"(?P<source>also\[\d+\]) adds .* Left out: (?P<count>[\d,]+) images? that an earlier source.*")


class Exclusion(NamedTuple):
    source: str
    """A split, an entry of `also` or an external set. It is empty for the main source before it is split."""
    reason: str
    images: int


def is_exclusion(note: str) -> bool:
    return bool(_EXCLUSION.fullmatch(note))


def exclusions(snapshot: Snapshot) -> Iterator[Exclusion]:
    for note in snapshot.audit.notes:
        if found := _EXCLUSION.fullmatch(note):
            source, what = found["source"] or "", _EXAMPLE.sub("", found["what"])
            yield Exclusion(source, _with_condition(what, snapshot, source), _number(found["count"]))
        elif found := _COPIES.fullmatch(note):
            yield Exclusion(found["source"], "images that an earlier source has", _number(found["count"]))
    dropped = Counter((each.split, each.relation, each.is_external) for each in snapshot.audit.findings if each.dropped)
    for (split, relation, is_external), count in dropped.items():
        other = "a training or validation image" if is_external else "a held-out image"
        yield Exclusion(split, f"each {relation} {other}", count)
    rows = snapshot.manifest
    for split, count in rows["split"][rows["image"].isin(snapshot.task.unscored_images)].value_counts().items():
        if ImageSet(str(split)).role != "train":
            yield Exclusion(str(split), "not scored, by the challenge's rules", count)


def _with_condition(what: str, snapshot: Snapshot, source: str) -> str:
    """A reader of the table does not have the study file, so `where` is spelt out."""
    (rows, _, key), data = what.partition(", by data"), snapshot.study["data"]
    if not key.endswith(".where"):
        return what
    sources = {"": data, **{f"also[{n}]": each for n, each in enumerate(data["also"])}, **data["external"]}
    where = sources.get(source, {}).get("where", {})  # the file may have been edited since the note was made
    conditions = joined(
        [f"{column} is {' or '.join(v or 'blank' for v in values)}" for column, values in where.items()]
    )
    return f"{rows}, as only those whose {conditions} are used" if conditions else what


def _number(text: str) -> int:
    return int(text.replace(",", ""))
