"""Columns that may hold ids, from the other tables beside the labels."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd
import webencodings

from bench.data import workbooks
from bench.data.finder import folded, without_suffix
from bench.data.groups import read_ids
from bench.data.hints import names_lesion, names_metadata, names_patient
from bench.data.tables import IMAGE_COLUMNS, MOST_BYTES, CsvTable, parse_table
from bench.errors import Refused
from bench.text import plain

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_HEAD = 2**16
_MANY = 50


def side_columns(
    table: CsvTable,
    ids: pd.DataFrame,
    labels: pd.Series,
    folders: Sequence[Path],
    ignored: Collection[str],
    named: Collection[str],
) -> tuple[dict[str, pd.Series], dict[str, Path]]:
    """Columns aligned with `table`, joined by its images or by its `ids`, and the file that each came from."""
    columns: dict[str, pd.Series] = {}
    origins: dict[str, Path] = {}
    spelling = {plain(name): name for name in table.rows.columns}
    step = len(table.rows) // 50 + 1
    samples = {*_stems(_paths(table.rows[table.image][::step])), *map(folded, ids[::step].to_numpy().ravel())} - {""}
    complete = {*IMAGE_COLUMNS, *(plain(name) for name, values in ids.items() if (values != "").all())}
    for path, text in _texts(table, folders, samples):
        head = _parse(path, text[: max(text.find("\n", _HEAD), 0) or None])
        names = _possible_ids(head, ignored, named) if head else []
        if len(names) < 2 or complete.issuperset(map(plain, names)):
            continue
        if not (side := _parse(path, text)) or not (match := _match(table, ids, side, names)):
            continue
        key, rows = match
        if _is_other_data(rows, table, labels):
            continue
        for name in names:
            if name != key and plain(name) not in {*ignored, *complete}:
                ours = spelling.setdefault(plain(name), name)
                before = columns.get(ours, table.rows.get(ours, pd.Series("", table.rows.index, dtype=object)))
                after = before.where(read_ids(before) != "", rows[name].reindex(table.rows.index, fill_value=""))
                if not after.equals(before):
                    columns[ours], origins[ours] = after, origins.get(ours, path)
    return columns, origins


def _texts(table: CsvTable, folders: Sequence[Path], samples: set[str]) -> Iterator[tuple[Path, str]]:
    if table.path.suffix.lower() in workbooks.SUFFIXES:  # its other sheets may list the patients
        sheets = workbooks.read_sheets(table.path, MOST_BYTES)
        yield from ((table.path, text) for text in sheets.values() if len(sheets) > 1)
    for path in sorted({path for folder in set(folders) for path in _tables_in(folder)} - {table.path}):
        yield path, _text_with(samples, path)


def _tables_in(folder: Path, levels: int = 2) -> list[Path]:
    """Where files or subfolders are many, each is about one image or patient, so they are passed over."""
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".")]
        subfolders = [Path(entry.path) for entry in entries if levels > 1 and entry.is_dir()]
    except OSError:
        return []
    names = [[entry.name for entry in entries if entry.name.lower().endswith(suffix)] for suffix in _SUFFIXES]
    tables = [folder / name for alike in names if len(alike) <= _MANY for name in alike]
    return tables + [path for each in subfolders if len(subfolders) <= _MANY for path in _tables_in(each, levels - 1)]


def _text_with(samples: set[str], path: Path) -> str:
    """The file's text, or "" if it mentions none of the samples."""
    try:
        if not path.is_file() or path.stat().st_size > MOST_BYTES:
            return ""
        # A wrong encoding does no harm here, since escaped bytes keep different ids different.
        text: str = webencodings.decode(path.read_bytes(), "utf-8", errors="backslashreplace")[0]
    except OSError:
        return ""
    return text if any(map(folded(text).__contains__, samples)) else ""


def _parse(path: Path, text: str) -> CsvTable | None:
    try:
        return parse_table(path, text, strict=False)
    except Refused:
        return None


def _possible_ids(table: CsvTable, ignored: Collection[str], named: Collection[str]) -> list[str]:
    """The columns that may hold ids, including the one to join on."""
    return [
        name
        for name, cells in table.rows.items()
        if name == table.image
        or plain(name) in map(plain, named)
        or (
            plain(name) not in ignored
            and table.has_header
            and not names_metadata(name)
            and (names_patient(name) or names_lesion(name) or cells.nunique() >= 8)
            and cells[:100].str.fullmatch(r"-?\d\.\d*[1-9]\d*(e-?\d+)?").mean() < 0.5
        )
    ]


def _match(table: CsvTable, ids: pd.DataFrame, side: CsvTable, names: list[str]) -> tuple[str, pd.DataFrame] | None:
    """The side table's key column, and its rows under the line numbers of the rows that they describe."""
    for name, ours, theirs in _keys(table, ids, side, names):
        is_first = (~theirs.duplicated() & (theirs != "")).to_numpy()
        places = pd.Index(theirs[is_first], dtype=object).get_indexer(ours)
        found = places >= 0
        # A table may list only some images. But ISIC's ids recur in every other year's tables.
        is_whole = len(set(places[found])) > 0.9 * is_first.sum() and not ours[found].iloc[0].startswith("isic_")
        if found.mean() > 0.5 or is_whole:
            return name, side.rows[is_first].iloc[places[found]].set_axis(ours.index[found])
    return None


def _keys(
    table: CsvTable, ids: pd.DataFrame, side: CsvTable, names: list[str]
) -> Iterator[tuple[str, pd.Series, pd.Series]]:
    """The side table's columns that may be its key, each with our values and its own in one spelling."""
    paths = _paths(table.rows[table.image])
    for name in sorted(names, key=lambda name: name != side.image):
        cells = side.rows[name]
        # Bare numbers match by chance, so their column must have the right name.
        is_coded = not cells[:100].str.isdecimal().all()
        if is_coded or plain(name) in (*IMAGE_COLUMNS, plain(table.image)):
            theirs = _paths(cells)
            yield name, paths, theirs
            stems = _stems(paths)
            yield name, stems.mask(stems.duplicated(keep=False), ""), _stems(theirs)
        for own in ids.columns:
            if is_coded or plain(own) == plain(name):
                yield name, ids[own], read_ids(cells)


def _is_other_data(rows: pd.DataFrame, table: CsvTable, labels: pd.Series) -> bool:
    """Two data sets may both call their images 1, 2, 3, but then their labels disagree."""
    ours = labels[rows.index].str.casefold()
    theirs = [rows[name].str.casefold() for name in rows.columns if table.find([name])]
    return any(cells.isin(ours).mean() > 0.9 and (cells != ours).mean() > 0.2 for cells in theirs)


def _paths(images: pd.Series) -> pd.Series:
    paths = [folded(without_suffix(name.replace("\\", "/").removeprefix("./"))) for name in images.to_numpy()]
    return pd.Series([path.removesuffix("_downsampled") for path in paths], images.index, dtype=object)


def _stems(paths: pd.Series) -> pd.Series:
    return pd.Series([path.rpartition("/")[2] for path in paths.to_numpy()], paths.index, dtype=object)
