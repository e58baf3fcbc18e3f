"""The page of `bench explain`: one HTML file that holds its pictures, and asks the network for nothing."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from matplotlib import colormaps
from PIL import Image

from bench.analysis.models import Model

MARK = '<meta name="generator" content="bench explain">'
_MOST_CLASSES_SHOWN = 7


@dataclass(frozen=True)
class Case:
    name: str
    frame: np.ndarray
    heat: np.ndarray
    risks: dict[str, float]
    decision: str
    label: str
    """Empty where it is unknown."""
    warning: str

    @property
    def likeliest(self) -> list[tuple[str, float]]:
        ranked = sorted(self.risks.items(), key=lambda each: -each[1])
        named = (self.decision, self.label)
        return [each for rank, each in enumerate(ranked) if rank < _MOST_CLASSES_SHOWN or each[0] in named]

    @property
    def overlay(self) -> np.ndarray:
        """The map in colour over the picture in grey. The square root undoes the map's squaring."""
        strength = np.sqrt(self.heat / (self.heat.max() or 1))
        colours, cover = colormaps["inferno"](strength, bytes=True)[..., :3], 0.3 + 0.6 * strength[..., None]
        return (cover * colours + (1 - cover) * 0.7 * self.frame.mean(2, keepdims=True)).astype(np.uint8)


def to_page(study: str, model: Model, notes: Sequence[str], cases: Sequence[Case]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["jpeg"] = _jpeg
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    return template.render(mark=MARK, study=study, model=model, notes=notes, cases=cases)


def _jpeg(pixels: np.ndarray) -> str:
    """Encoded anew, so that none of a file's metadata reaches the page."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
