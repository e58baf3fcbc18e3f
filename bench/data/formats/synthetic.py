"""Drawn lesions, for trying the tool without a download.

Shape and colour overlap between the classes; the finest cue, texture, blurs away at low resolution.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.data.manifest import METADATA, Manifest, combine
from bench.data.sources import as_bitmap

SIZE = 128
# Raise this when the drawing changes, so that no stale cache entry is read.
_REVISION = 1


class Appearance(NamedTuple):
    ragged: float
    colour: tuple[int, int, int]
    waves: int
    """The texture is this many crossed waves: blotches, stripes or a net."""
    age: int


LOOKS = {
    "ragged": Appearance(0.11, (104, 68, 58), 6, 58),
    "striped": Appearance(0.06, (122, 88, 62), 1, 66),
    "netted": Appearance(0.04, (118, 76, 58), 2, 44),
}


@dataclass(frozen=True, slots=True)
class DrawnSource:
    seed: int
    index: int
    label: str

    def stamp(self) -> str:
        return f"{self!r}|{_REVISION}"

    def read(self) -> bytes:
        return as_bitmap(draw(LOOKS[self.label], np.random.default_rng([self.seed, self.index])))


def draw(look: Appearance, rng: np.random.Generator) -> np.ndarray:
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j] + rng.normal(0, 0.07, (2, 1, 1))
    angle, distance = np.arctan2(y, x), np.hypot(y, x)
    ragged = abs(rng.normal(look.ragged, 0.035))
    outline = 1 + sum(rng.normal(0, ragged) * np.cos(k * angle + rng.uniform(0, 7)) for k in range(2, 7))
    inside = 1 / (1 + np.exp((distance - rng.uniform(0.45, 0.7) * outline) * 25))
    turn, frequency = rng.uniform(0, np.pi), rng.uniform(45, 70)
    directions = turn + np.arange(look.waves) * np.pi / look.waves
    waves = sum(np.cos(frequency * (x * np.cos(a) + y * np.sin(a)) + rng.uniform(0, 7)) for a in directions)
    texture = 1 + rng.uniform(0, 0.2) * np.asarray(waves) / np.sqrt(look.waves)
    lesion = (np.array(look.colour) + rng.normal(0, 7, 3)) * rng.uniform(0.8, 1.2) * texture[..., None]
    skin = np.array([214, 170, 148]) * rng.uniform(0.85, 1.1)
    picture = (skin + (lesion - skin) * inside[..., None]) * rng.uniform(0.92, 1.08, 3)
    return np.clip(picture + rng.normal(0, 5, (SIZE, SIZE, 1)), 0, 255).astype(np.uint8)


def read_synthetic(count: int, seed: int) -> Manifest:
    rng = np.random.default_rng(seed)
    labels = [list(LOOKS)[index % len(LOOKS)] for index in range(count)]
    rows = pd.DataFrame(
        {
            "image": [f"synthetic_{index:06}" for index in range(count)],
            "source": [DrawnSource(seed, index, label) for index, label in enumerate(labels)],
            "label": labels,
            METADATA + "age": [str(int(np.clip(rng.normal(LOOKS[label].age, 16), 5, 90))) for label in labels],
            METADATA + "sex": rng.choice(["female", "male"], count).tolist(),
        }
    )
    return Manifest(combine([rows]), tuple(LOOKS))
