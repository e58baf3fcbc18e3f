"""What a study was when it ran: all that a report needs beside the runs themselves."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from bench.text import digest

# Raise this, and add a tested migration, when stored runs or snapshots change shape.
FORMAT_VERSION = 2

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
    is_external: bool = False
    """Whether the image is in an external set, and the other one is trained or chosen on."""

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
    """Whether the data names lesions or patients."""
    related: int | None = None
    """How many images share their content with another; None where that was not looked for."""
    people: dict[str, dict[str, tuple[int, int]]] = {}
    """For `patients` and `lesions`, where the data names them: by split, how many, and the images with no such id."""

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind not in ("near", "conflict")]


class Matches(Record):
    """Pairs of images that show the same skin, each by the hash of its file."""

    searched: tuple[str, ...] = ()
    """A digest of each set of images that was compared."""
    pairs: tuple[tuple[str, str], ...] = ()


class SplitRecord(Record):
    """What the next run needs beside the images' splits, to make the same split."""

    generated: tuple[str, ...] = ()
    """The splits that the data did not bring."""
    unused: tuple[tuple[str, str, str], ...] = ()
    """The name, content and split of images that were placed once, and are now left out or gone."""
    matches: Matches = Matches()


class Look(Record):
    """A version of the study, and the day on which its scores were first shown."""

    date: str
    is_sealed: bool
    headline: str
    """A digest of how the headline is fused."""
    design: str
    """A digest of the data settings and the headline's runs."""
    sample: tuple[str, ...]
    """The hashes of a few test images, which tell whether a later look is at the same ones."""
    external: tuple[str, ...] = ()
    """A digest of the images and labels of each external set."""
    is_one_recipe: bool = False
    """Whether the headline is the mean of one recipe's runs, and so the same model under any name."""


class ExpectedRun(Record):
    name: str
    settings: dict[str, Any]
    key: str
    evaluation_key: str
    weights: str
    """The identity of the starting weights: a hub tag, a file's hash, or `random`."""
    parent_key: str | None = None
    """The run whose trained network this one starts from."""

    @classmethod
    def of(
        cls, name: str, settings: dict[str, Any], key: str, evaluated: str, weights: str, parent_key: str | None = None
    ) -> "ExpectedRun":
        """`evaluated` is a digest of the evaluated images and their labels."""
        evaluation_key = digest([key, evaluated])
        return cls(
            name=name, settings=settings, key=key, evaluation_key=evaluation_key, weights=weights, parent_key=parent_key
        )

    def in_trial(self, number: int) -> "ExpectedRun":
        return self.model_copy(
            update={"name": f"trial {number}: {self.name}", "settings": {**self.settings, "trial": number}}
        )


class SearchRecord(Record):
    key: str
    """Names the search's log of trials."""
    evaluated: dict[int, str]
    """By fold (0 for none), a digest of the evaluated images: what a trial's runs must have been scored on."""


class OutsidePredictions(Record):
    """What a file of `report.predictions` holds for one set."""

    file: str
    """Its name, without folders."""
    rows: list[int]
    """The images' positions in the snapshot, in rising order."""
    probabilities: list[list[float]]
    decisions: list[int] | None = None
    """Positions among the classes, if the file has a column of decisions."""


class Snapshot(Record):
    format: int = FORMAT_VERSION
    study: dict[str, Any]
    task: Task
    audit: Audit
    runs: tuple[ExpectedRun, ...]
    images: dict[str, list[Any]]
    """Columns: image, split, label, group (a serial number), fold (0 for none), content (a hash), width and height."""
    metadata: dict[str, list[str]]
    """The columns that the study names, such as age and sex; empty where unknown."""
    split_record: SplitRecord = SplitRecord()
    files: dict[str, str] = {}
    """The hash of each file of weights or code, by its path."""
    run_id: str = Field(default="", exclude=True)
    """The MLflow run that it was read from."""
    listing: str = ""
    """A digest of the names, labels and splits as the data gave them; empty in format 1."""
    search: SearchRecord | None = None
    """A search's runs are not known in advance, so they come from its log of trials."""
    predictions: dict[str, dict[str, OutsidePredictions]] = {}
    """By the model's name, then by each set that it covers."""

    _sources: Mapping[str, bytes] = PrivateAttr(default_factory=dict)

    @property
    def sources(self) -> Mapping[str, bytes]:
        """The user's code, if they named the study's file. It is private, so that nothing stored can supply any."""
        return self._sources

    def with_sources(self, sources: Mapping[str, bytes]) -> "Snapshot":
        copy = self.model_copy()
        copy._sources = sources
        return copy

    @cached_property
    def manifest(self) -> pd.DataFrame:
        return pd.DataFrame(self.images)
