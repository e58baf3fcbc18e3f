"""A MedMNIST `.npz` file, such as DermaMNIST."""

import threading
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bench.data.formats.missing import missing_data
from bench.data.manifest import Manifest, combine
from bench.data.sources import FileSource, as_bitmap
from bench.errors import Refused, first_line
from bench.study import SourceSettings

DERMAMNIST_CLASSES = ("AKIEC", "BCC", "BKL", "DF", "MEL", "NV", "VASC")
MOST_BYTES = 8 * 10**9

_PARTS = {"train": "train", "validation": "val", "test": "test"}


class Archive:
    """Unpacks an array only when an image is not in the cache."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamp = FileSource(str(path)).stamp()
        self._arrays: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Archive"], tuple[Path]]:
        """A worker process gets the path, not the lock and the arrays."""
        return Archive, (self.path,)

    def __getitem__(self, name: str) -> np.ndarray:
        with self._lock:
            if name not in self._arrays:
                try:
                    with zipfile.ZipFile(self.path) as archive, archive.open(f"{name}.npy") as member:
                        if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                            raise Refused(f"{self.path} unpacks to over the limit of 8 GB")
                        self._arrays[name] = np.lib.format.read_array(member)
                except (OSError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
                    raise Refused(f"{self.path} is not a whole MedMNIST file: {first_line(error)}") from None
            return self._arrays[name]


@dataclass(frozen=True, slots=True)
class ArraySource:
    archive: Archive
    part: str
    index: int

    def stamp(self) -> str:
        return f"{self.archive.stamp}|{self.part}|{self.index}"

    def read(self) -> bytes:
        images = self.archive[f"{self.part}_images"]
        if images.dtype != np.uint8 or images.ndim < 3 or images.shape[3:] not in ((), (3,)):
            raise Refused("it is not a grey or RGB picture of bytes")
        if self.index >= len(images):
            raise Refused("there are more labels than images")
        return as_bitmap(images[self.index])

    def __str__(self) -> str:
        return f"{self.archive.path}, {self.part}_images[{self.index}]"


def read_medmnist(path: Path, settings: SourceSettings) -> Manifest:
    files = sorted(path.glob("*.npz")) if path.is_dir() else [path] if path.is_file() else []
    if not files:
        size = path.stem.rpartition("_")[2]
        dataset = f"dermamnist --size {size}" if size in ("64", "128", "224") else "dermamnist"
        raise missing_data(path, ".npz file", dataset)
    if len(files) > 1:
        raise Refused(f"{path} holds {', '.join(file.name for file in files)}; let data.path name one")
    archive = Archive(files[0])
    labels = {split: archive[f"{part}_labels"] for split, part in _PARTS.items()}
    if any(array.size != len(array) for array in labels.values()):
        raise Refused(f"{files[0]} has several labels per image; only one class per image is supported")
    numbers = np.unique(np.concatenate([array.ravel() for array in labels.values()])).tolist()
    is_derma = files[0].name.lower().startswith("dermamnist") and set(numbers) <= set(range(7))
    names = dict(enumerate(DERMAMNIST_CLASSES)) if is_derma else {number: str(number) for number in numbers}
    parts = [
        pd.DataFrame(
            {
                "image": [f"{split}_{index:06}" for index in range(len(array))],
                "source": [ArraySource(archive, _PARTS[split], index) for index in range(len(array))],
                "label": [names[number] for number in array.ravel().tolist()],
                "split": split,
            }
        )
        for split, array in labels.items()
    ]
    note = "DermaMNIST's official split is known to share lesions between training and test, so scores are optimistic."
    return Manifest(combine(parts), tuple(names.values()), notes=(note,) if is_derma else ())
