"""What is recorded of a paper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Percent = Annotated[float, Field(gt=1, le=100)]

# The report's tables that print a paper's figure beside ours. A row under "overall" is only ranked.
TABLE_KINDS = (
    *("overall", "optimiser", "level 1", "level 2", "level 3", "all networks", "time"),
    *("train", "test", "train, augmented", "test, augmented"),
)


class Publication(BaseModel):
    """What a source says of all its rows. A row can say otherwise."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    citation: str
    split: str
    metric: str
    authors: str = ""
    """The citation in short, for notes under tables."""
    extra_data: str = "not stated"
    hardware: str = "not stated"

    def row(self, **fields: Any) -> "PublishedResult":
        return PublishedResult.model_validate({**self.model_dump(), **fields})


class PublishedResult(Publication):
    name: str = ""
    """Rows with a name are listed against our headline."""
    table: str = ""
    where: dict[str, str] = Field(default_factory=dict)
    """The settings of the cell of `table` that this row is."""
    value: Percent | None = None
    classes: dict[str, Percent] = Field(default_factory=dict)
    others: dict[str, float] = Field(default_factory=dict)
    note: str = ""


@dataclass(frozen=True)
class Setup:
    """The paper's experiment beyond its preset. The report lists where a study departs from what is given here."""

    always: str = ""
    """A sentence on the departures that every study has."""
    grid: Mapping[str, Sequence[object]] = field(default_factory=dict)
    values: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """The paper's values of a setting, where they are not just the preset's."""
    unstated: Sequence[str] = ()
    """Settings whose values the paper does not give, so that none is a departure."""
    remarks: Mapping[str, str] = field(default_factory=dict)
    """By setting, how the preset's own value departs from the paper."""
    repeats: int | None = None
    training_images: int | None = None
    extra_melanomas: bool = False
    image_size: tuple[int, int] | None = None
    shortest_side: int | None = None
    weight_tag: str = ""


@dataclass(frozen=True)
class Paper:
    source: Publication
    tables: Mapping[str, Sequence[PublishedResult]]
    """Its rows, by one of `TABLE_KINDS`."""
    preset: Callable[[str, str], dict[str, Any]] | None = None
    """From a network's name without its weight tag, and the optimiser, to the paper's settings."""
    setup: Setup | None = None
    smallest_fused: int = 0
    """Runs of its preset below this resolution are left out of levels 2 and 3."""
    is_reference: bool = False
    """Whether every study of its task lists its departures, whatever the study's preset."""

    @property
    def rows(self) -> list[PublishedResult]:
        return [row for rows in self.tables.values() for row in rows]
