"""Whatever a user gives as images, as named sources."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bench.data.finder import as_text, is_picture, walk
from bench.data.reading import read_further
from bench.data.sources import FileSource, Source
from bench.deploy.memory_source import MemorySource, from_array, from_image
from bench.errors import Refused
from bench.study import Study
from bench.study.loading import load_source

type Images = str | os.PathLike[str] | Mapping[str, Any] | bytes | Image.Image | np.ndarray | Iterable[Images]


def find_images(given: Any, study: Study | None) -> list[tuple[str, Source]]:
    """Each with its name, which is empty for one that is in no file."""
    if isinstance(given, str | os.PathLike | Mapping):
        return _named(given, study)
    if isinstance(given, bytes | bytearray):
        return [("", MemorySource(bytes(given)))]
    if isinstance(given, Image.Image):
        return [(as_text(os.fsdecode(getattr(given, "filename", ""))), from_image(given))]
    if isinstance(given, pd.DataFrame):
        if "image" not in given:
            raise Refused('a data frame of images needs the column "image"')
        return find_images(given["image"], study)
    if hasattr(given, "__array__") and (array := np.asarray(given)).dtype.kind not in "OUS":
        return [("", source) for source in from_array(array)]
    if hasattr(given, "read"):
        return find_images(given.read(), study)
    if not isinstance(given, Iterable):
        raise Refused(f"images are paths, bytes, PIL images, arrays or lists of them, not {type(given).__name__}")
    return [found for each in given for found in find_images(each, study)]


def _named(given: Any, study: Study | None) -> list[tuple[str, Source]]:
    """A source's images have its own names, so that the predictions can be scored against it. Others have paths."""
    path = Path(str(given)).expanduser()
    if study and isinstance(given, str) and (external := study.data.external.get(given)):
        if path.exists() and path.absolute() not in [Path(str(external.path)), Path(str(external.path)).parent]:
            raise Refused(f'"{given}" is an external set, and also a file or folder here; write ./{given} for that')
        rows = read_further(external, None, study.seed, f"data.external.{given}").rows
    elif source := load_source(given):
        rows = read_further(source, None, 0, "source").rows
    elif paths := [path / name for name in walk(path) if is_picture(name)] if path.is_dir() else [path]:
        return [(as_text(str(path)), FileSource(str(path))) for path in paths]
    else:
        raise Refused(f"{path} holds no images")
    return list(zip(rows["image"], rows["source"], strict=True))
