"""A Roboflow export with a `_classes.csv` in the folder of each split."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bench.data.finder import is_picture
from bench.data.formats.table import read_rows
from bench.data.manifest import Manifest
from bench.data.tables import CsvTable, load_table
from bench.errors import Refused
from bench.study import SourceSettings
from bench.text import plain

_FOLDER = "split folder"


def class_tables(files: Sequence[str]) -> list[str]:
    """Those at the top, or in a top folder, that have pictures beside them."""
    tables = [file for file in files if file.count("/") < 2 and file.rpartition("/")[2].lower() == "_classes.csv"]
    folders = {file.rpartition("/")[0] for file in files if is_picture(file)} if tables else ()
    return [file for file in tables if file.rpartition("/")[0] in folders]


def read_roboflow(path: Path, files: Sequence[str], settings: SourceSettings) -> Manifest:
    tables = {file.rpartition("/")[0]: file for file in class_tables(files)}
    tops = {file.partition("/")[0] for file in files if "/" in file and is_picture(file)}
    if not settings.splits and (bare := sorted(tops - tables.keys())):
        raise Refused(
            f"{path / bare[0]} holds images but no _classes.csv; restore it, or list the others in data.splits"
        )
    parts = []
    spellings: dict[str, str] = {}
    for folder, file in tables.items():
        table = load_table(path / file, settings.columns.image)
        names = {name: spellings.setdefault(plain(name), name) for name in table.other_columns([])}
        images = table.rows[table.image]
        rows = table.rows[list(names)].rename(columns=names)
        rows.insert(0, "filename", images.mask(images != "", f"{folder or '.'}/" + images))
        parts.append(rows.assign(**{_FOLDER: folder}).rename(index=f"{{}} of {file}".format))
    # A split's table has no column for a class that it lacks.
    table = CsvTable(path, pd.concat(parts).fillna("0").astype(object), "filename", has_header=True)
    columns = settings.columns
    flags = table.other_columns([_FOLDER, *columns.ignore, *columns.group, columns.split or ""])
    changes = {"label": columns.label or tuple(flags), "split": columns.split or (_FOLDER if any(tables) else None)}
    return read_rows(table, path, settings.model_copy(update={"columns": columns.model_copy(update=changes)}))
