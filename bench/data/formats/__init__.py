"""One reader per `data.format`."""

from collections.abc import Callable
from pathlib import Path

from bench.data.formats.folders import read_folders
from bench.data.formats.isic import read_isic2016, read_isic2017, read_isic2018
from bench.data.formats.medmnist import read_medmnist
from bench.data.formats.synthetic import read_synthetic
from bench.data.formats.table import read_table_format
from bench.data.manifest import Manifest
from bench.study import SourceSettings

READERS: dict[str, Callable[[Path, SourceSettings], Manifest]] = {
    "isic2016": read_isic2016,
    "isic2017": read_isic2017,
    "isic2018": read_isic2018,
    "folders": read_folders,
    "table": read_table_format,
    "medmnist": read_medmnist,
}


def read_manifest(settings: SourceSettings, seed: int) -> Manifest:
    if settings.format == "synthetic":
        return read_synthetic(settings.count, seed)
    return READERS[settings.format](Path(str(settings.path)), settings)
