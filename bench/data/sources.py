"""Where an image's bytes come from, and what identifies a file."""

import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from bench.errors import Refused

MOST_FILE_BYTES = 2**30


class Source(Protocol):
    def stamp(self) -> str:
        """Cheap to get, and different whenever the bytes may be."""

    def read(self) -> bytes: ...


@dataclass(frozen=True, slots=True)
class FileSource:
    path: str

    def stamp(self) -> str:
        status = os.stat(self.path)  # noqa: PTH116 (a Path for each of 100,000 files is slow)
        # ctime catches an edit that restores the modification time.
        return f"{self.path}|{status.st_size}|{status.st_mtime_ns}|{status.st_ctime_ns}|{status.st_ino}"

    def read(self) -> bytes:
        path = Path(self.path)
        if path.stat().st_size > MOST_FILE_BYTES:
            raise Refused("the file is over the limit of 1 GB")
        return path.read_bytes()

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True, slots=True)
class MissingSource:
    """Stands for an image that was not found, so that it is named together with the unreadable ones."""

    name: str
    reason: str
    is_ambiguous: bool = False
    """Several files fit the name, so `data.on_missing` does not apply."""

    def stamp(self) -> str:
        raise Refused(self.reason)

    def read(self) -> bytes:
        raise Refused(self.reason)

    def __str__(self) -> str:
        return self.name


def is_absent(source: Source) -> bool:
    return isinstance(source, MissingSource) and not source.is_ambiguous


def file_identity(path: Path) -> str:
    if not path.is_file():
        raise Refused(f"recipe.weights: there is no file {path}; give a checkpoint's path, pretrained or random")
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def as_bitmap(pixels: np.ndarray) -> bytes:
    """Encode an array, so that it is decoded by the same code as a file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "BMP")
    return buffer.getvalue()
