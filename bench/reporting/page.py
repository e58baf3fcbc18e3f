"""The report as one HTML file that asks the network for nothing."""

import base64
import hashlib
import math
import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

from bench.reporting.blocks import Document, Number, Table, TableCell

_TEMPLATES = Path(__file__).with_name("templates")
_SHORT = 15  # text of up to this many characters stays on one line
_CHARACTER = 0.6  # in em, on average, in a wide font such as DejaVu Sans


def to_html(document: Document, drawings: Mapping[str, bytes]) -> str:
    """`drawings` holds each figure's SVG by name."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    script = (_TEMPLATES / "sort.js").read_text(encoding="utf-8")
    return environment.get_template("report.html").render(
        document=document,
        images={name: base64.b64encode(svg).decode() for name, svg in drawings.items()},
        widths={block.name: _least_width(block) for block in document.blocks if isinstance(block, Table)},
        short=_SHORT,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _least_width(table: Table) -> int:
    """The room that a table needs under report.css, in em. It is rounded up, so that tables share their rules."""

    def characters(cell: TableCell) -> float:
        if isinstance(cell, Number):
            return max(len(cell.text), 0.75 * len(cell.aside))
        return min(len(cell), _SHORT) if isinstance(cell, str) else _SHORT

    bold = (1.05 * max(map(len, re.split("[ _]", name))) for name in table.headings)
    cells = (max(map(characters, column)) for column in zip(*table.shown_grid, strict=True))
    return 3 * math.ceil(sum(_CHARACTER * max(pair) + 1 for pair in zip(bold, cells, strict=True)) / 3)
