"""A study's last report is kept in the cache, and used again while nothing that made it has changed."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from bench.data.cache import Cache
from bench.reporting.blocks import Pictures
from bench.reporting.build import Built, build_report
from bench.results import StoredStudy
from bench.study import ReportSettings
from bench.text import content_digest

_LIBRARIES = ("anyascii", "jinja2", "matplotlib", "numpy", "pandas", "scikit-learn", "scipy")
_HEADLINE = "headline"


def current_report(stored: Sequence[StoredStudy], settings: ReportSettings, pictures: Pictures | None) -> Built:
    if pictures:  # only reading them shows whether the images are still there
        return build_report(stored, settings, pictures)
    cache, key = Cache(), f"report|{[each.snapshot.study['name'] for each in stored]}"
    if entry := cache.get(key):
        with zipfile.ZipFile(io.BytesIO(entry)) as archive:
            if archive.comment == _inputs(stored, settings):
                files = {name: archive.read(name) for name in archive.namelist()}
                headline = files.pop(_HEADLINE)
                return Built(files, json.loads(files["results.json"]), headline)
    built, buffer = build_report(stored, settings), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {**built.files, _HEADLINE: built.headline_probabilities}.items():
            archive.writestr(name, content)
        archive.comment = _inputs(stored, settings)  # now with what the user's own strategies gave
    cache.put(key, buffer.getvalue())
    return built


def _inputs(stored: Sequence[StoredStudy], settings: ReportSettings) -> bytes:
    """A digest of the studies, the settings and their files, and the code that reports on them."""
    package = Path(__file__).parents[1]
    code = [*sorted(package.rglob("*.py")), *sorted(package.glob("reporting/templates/*"))]
    files = [path.read_bytes() if path.is_file() else None for path in (*code, *map(Path, settings.baselines))]
    inputs = [stored, settings, files, [version(name) for name in _LIBRARIES]]
    return content_digest(json.dumps(inputs, default=_plain).encode()).encode()


def _plain(value: object) -> object:
    """Every field counts, so one that is added later cannot be forgotten. An unknown type raises TypeError."""
    match value:
        case bytes():
            return content_digest(value)
        case np.ndarray():
            return value.shape, value.tobytes()
        case pd.DataFrame():
            return list(value.columns), [_column(values) for _, values in value.items()]
        case BaseModel():
            return [getattr(value, name) for name in type(value).model_fields], value.__pydantic_private__
        case _ if is_dataclass(value):
            return [getattr(value, field.name) for field in fields(value)]
    raise TypeError(f"cannot tell whether a {type(value).__name__} has changed")


def _column(values: pd.Series) -> object:
    return values.to_numpy() if values.dtype.kind == "f" else json.dumps(values.tolist()).encode()
