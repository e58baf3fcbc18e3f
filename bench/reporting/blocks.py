"""What a report is made of. Text is plain everywhere; each renderer escapes it for its own format."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

Pictures = Callable[[list[str]], list[np.ndarray]]
"""From images' names to their pixels."""


@dataclass(frozen=True)
class Number:
    value: float | None
    text: str
    aside: str = ""
    """Shown smaller, or in brackets."""
    more: dict[str, float] = field(default_factory=dict)
    """The numbers in `aside`, which get columns of their own in CSV and JSON."""

    @property
    def defined(self) -> float | None:
        return None if self.value is None or math.isnan(self.value) else self.value

    def __str__(self) -> str:
        return f"{self.text} ({self.aside})" if self.aside else self.text


@dataclass(frozen=True)
class Link:
    text: str
    url: str

    def __str__(self) -> str:
        return self.text


TableCell = str | Number | Link
Row = dict[str, TableCell]


@dataclass(frozen=True)
class Paragraph:
    kind: ClassVar[str] = "paragraph"
    text: str
    lead: str = ""
    """A few bold words before the text."""


@dataclass(frozen=True)
class Bullets:
    kind: ClassVar[str] = "bullets"
    items: Sequence[str]


@dataclass(frozen=True)
class Listing:
    kind: ClassVar[str] = "listing"
    text: str


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    name: str
    title: str
    rows: Sequence[Row]
    note: str = ""
    most_shown: int = 300
    """Pages show this many rows, and the table's own files all of them."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The headings that pages and LaTeX print, where they are not the columns' names in CSV and JSON."""

    @cached_property
    def columns(self) -> list[str]:
        """A column with nothing in it is left out."""
        return [name for name in column_names(self.rows) if any(row.get(name, "") != "" for row in self.rows)]

    @property
    def headings(self) -> list[str]:
        return [self.renamed.get(name, name) for name in self.columns]

    @property
    def shown_note(self) -> str:
        if len(self.rows) <= self.most_shown:
            return self.note.strip()
        cut = f"The first {self.most_shown} of {len(self.rows):,} rows; tables/{self.name}.csv has them all."
        return f"{self.note} {cut}".strip()

    @property
    def numeric(self) -> list[bool]:
        return [any(isinstance(row.get(name), Number) for row in self.rows) for name in self.columns]

    @cached_property
    def grid(self) -> list[list[TableCell]]:
        return [[row.get(name, "") for name in self.columns] for row in self.rows]

    @property
    def shown_grid(self) -> list[list[TableCell]]:
        return self.grid[: self.most_shown]


@dataclass(frozen=True)
class Figure:
    kind: ClassVar[str] = "figure"
    name: str
    title: str
    draw: Callable[[], "Canvas"]
    note: str = ""


Block = Paragraph | Bullets | Listing | Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    warnings: Sequence[str]
    sections: Sequence[Section]

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in section.blocks]

    def label(self, block: Table | Figure) -> str:
        names = [other.name for other in self.blocks if isinstance(other, Table | Figure) and other.kind == block.kind]
        return f"{block.kind.capitalize()} {names.index(block.name) + 1}"


def column_names(rows: Iterable[Mapping[str, object]]) -> list[str]:
    """In the order of the fullest row."""
    return list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
