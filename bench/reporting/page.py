"""The report as one HTML file that asks the network for nothing."""

import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path

import jinja2

from bench.reporting.blocks import Document

_TEMPLATES = Path(__file__).with_name("templates")


def to_html(document: Document, drawings: Mapping[str, bytes]) -> str:
    """`drawings` holds each figure's SVG by name."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    script = (_TEMPLATES / "sort.js").read_text(encoding="utf-8")
    return environment.get_template("report.html").render(
        document=document,
        images={name: base64.b64encode(svg).decode() for name, svg in drawings.items()},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
