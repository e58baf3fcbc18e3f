"""One reader per `data.format`."""

from collections.abc import Callable
from pathlib import Path

from bench.data.formats.folders import read_folders
from bench.data.formats.layouts import LAYOUTS
from bench.data.formats.medmnist import read_medmnist
from bench.data.formats.public import read_public
from bench.data.formats.synthetic import read_synthetic
from bench.data.formats.table import read_table_format
from bench.data.manifest import Manifest
from bench.study import SourceSettings

READERS: dict[str, Callable[[Path, SourceSettings], Manifest]] = {
    **dict.fromkeys(LAYOUTS, read_public),
    "folders": read_folders,
    "table": read_table_format,
    "medmnist": read_medmnist,
}


def read_manifest(settings: SourceSettings, seed: int) -> Manifest:
    if settings.format == "synthetic":
        return read_synthetic(settings.count, seed)
    return READERS[settings.format](Path(str(settings.path)), settings)
