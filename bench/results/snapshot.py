"""What a study was when it ran: all that a report needs beside the runs themselves."""

from functools import cached_property
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, ConfigDict

_RELATIONS = {
    "id": "has the ISIC id of",
    "pixels": "has the pixels of",
    "group": "shares a lesion or patient with",
    "linked": "is tied through other images to",
    "near": "looks like",
    "conflict": "is labelled differently from its copy",
}


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Task(Record):
    """What is classified, and how it is scored."""

    classes: tuple[str, ...]
    scored: tuple[str, ...]
    """The classes whose one-against-rest AUCs make the mean."""
    metric: str = "auc"
    unscored_images: tuple[str, ...] = ()


class Finding(Record):
    kind: Literal["id", "pixels", "group", "linked", "near", "conflict"]
    image: str
    split: str
    other: str
    other_split: str
    detail: str = ""
    dropped: bool = False

    @property
    def relation(self) -> str:
        return _RELATIONS[self.kind]

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        return f"{self.image} [{self.split}] {self.relation} {self.other} [{self.other_split}]{detail}"


class Audit(Record):
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    has_groups: bool = False

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind not in ("near", "conflict")]


class ExpectedRun(Record):
    name: str
    settings: dict[str, Any]
    key: str
    evaluation_key: str
    weights: str
    """The identity of the starting weights: a hub tag, a file's hash, or `random`."""
    parent_key: str | None = None
    """The run whose trained network this one starts from."""


class Snapshot(Record):
    study: dict[str, Any]
    task: Task
    audit: Audit
    runs: tuple[ExpectedRun, ...]
    images: dict[str, list[Any]]
    """Columns: image, split, label, group, fold (0 for none), content (a hash), width and height."""
    metadata: dict[str, list[str]]
    """Further columns, such as age and sex; empty where unknown."""

    @cached_property
    def manifest(self) -> pd.DataFrame:
        return pd.DataFrame(self.images)
