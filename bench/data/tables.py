"""Read a table with one row per image, as people and spreadsheets really save it."""

import csv
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bench.data import workbooks
from bench.data.questions import question
from bench.errors import Refused, suggestion
from bench.text import plain, read_text

MOST_BYTES = 2**29
IMAGE_COLUMNS = (
    *("image", "image_id", "image_name", "isic_id", "image_path", "img", "img_id"),
    *("filename", "file_name", "filepath", "file_path", "file", "path", "id"),
    *("md5hash", "ddi_file"),
)

_UNKNOWN = re.compile(
    r"[\W_]*|<?n[./]?a\.?>?|nan|null|none|\\n|unknown|missing|unbekannt|inconnu|desconocido|desconhecido"
    r"|(?-i:#[A-Z/0]+[!?A])",
    re.IGNORECASE,
)
_WHOLE = re.compile(r"(\d+)([.,]0{1,2}|(\.0+)?[eE]\+00)")
_DELIMITERS = ",;\t|"
_HEADER_ROWS = 50
_IMAGE_CELL = re.compile(r"ISIC_\d{7}\w*|.+\.(jpe?g|png|tiff?|bmp|webp|hei[cf]|dcm)", re.IGNORECASE)
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\ufeff\u200b]")
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_TRUTHS = {"true": "1", "false": "0"}


def known(cell: str) -> str:
    """The cell, or "" if it is one of the usual ways to write that a value is missing."""
    return "" if _UNKNOWN.fullmatch(cell) and "+" not in cell else cell


def whole_number(cell: str) -> str:
    """Spreadsheets and pandas write the same whole number as 1, 1.0, 1,00 or 1.0E+00."""
    return whole[1] if (whole := _WHOLE.fullmatch(cell)) else cell


def each_distinct(cells: pd.Series, function: Callable[[str], str]) -> pd.Series:
    """`cells.map(function)`, with one call for each distinct value."""
    codes, values = pd.factorize(cells.to_numpy())
    return pd.Series(np.array([function(value) for value in values], object)[codes], cells.index, dtype=object)


@dataclass(frozen=True)
class CsvTable:
    path: Path
    rows: pd.DataFrame
    """Trimmed text, indexed by line number."""
    image: str
    has_header: bool
    unread: tuple[str, ...] = ()
    """Columns of the file that `rows` need not have."""

    @property
    def header(self) -> list[str]:
        return list(dict.fromkeys([*self.unread, *self.rows.columns]))

    def find(self, names: Sequence[str]) -> list[str]:
        """The table's columns among `names`, in the order of `names`."""
        columns = {plain(column): column for column in self.rows.columns}
        return [columns[plain(name)] for name in names if plain(name) in columns]

    def other_columns(self, taken: Iterable[str]) -> list[str]:
        """All but the image column and `taken`."""
        names = {plain(name) for name in (self.image, *taken)}
        return [column for column in self.rows.columns if plain(column) not in names]

    def require(self, name: str) -> str:
        if found := self.find([name]):
            return found[0]
        raise Refused(f'{self.path} has no column "{name}"; {suggestion(name, self.header)}')

    def require_images(self, kept: pd.Series | bool = True) -> None:
        self.refuse_rows((self.rows[self.image] == "") & kept, "names no image; complete or remove the row")

    def numbers(self, columns: Sequence[str]) -> pd.DataFrame:
        """NaN where a cell is no number. The numbers here are 0 to 1, so a comma is a decimal one."""
        cells = self.rows[list(columns)]
        codes, values = pd.factorize(cells.to_numpy().ravel())
        text = pd.Series([_TRUTHS.get(cell.lower(), cell.replace(",", ".")) for cell in values], dtype=object)
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(float)
        return pd.DataFrame(numbers[codes].reshape(cells.shape), cells.index, cells.columns)

    def refuse_rows(self, bad: pd.Series, problem: str) -> None:
        if bad.any():
            line = bad.idxmax()
            more = f" (and {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
            raise Refused(f'{self.path}, line {line}{more}: "{", ".join(self.rows.loc[line])[:120]}" {problem}')


def read_table(path: Path, image_column: str | None = None) -> CsvTable:
    table = load_table(path, image_column)
    table.require_images()
    return table


def load_table(
    path: Path, image_column: str | None = None, sheet: str | None = None, wants: Callable[[str], bool] | None = None
) -> CsvTable:
    """A table whose rows may still lack their image. `wants` says which columns to read beside the images'."""
    if path.suffix.lower() in workbooks.SUFFIXES:
        return _load_sheet(path, image_column, sheet)
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise Refused(f'{path} cannot be read; save it as .xlsx or "CSV UTF-8" and name that file')
    if sheet:
        raise Refused(f"{path} is no workbook; remove data.sheet")
    return parse_table(path, read_text(path, MOST_BYTES), image_column, wants=wants)


def _load_sheet(path: Path, image_column: str | None, sheet: str | None) -> CsvTable:
    """The sheet that is named, or the only one that lists images."""
    sheets = workbooks.read_sheets(path, MOST_BYTES)
    if sheet:
        names = [name for name in sheets if name == sheet] or [name for name in sheets if plain(name) == plain(sheet)]
        if not names:
            raise Refused(f'data.sheet is "{sheet}", which {path} does not have; {suggestion(sheet, sheets)}')
    else:
        names = [name for name, text in sheets.items() if _lists_images(path, text, image_column)]
        names = names or [name for name, text in sheets.items() if text.strip('",\r\n')]
    if len(names) > 1:
        answers = {f'the labels are on "{name}"': {"sheet": name} for name in names}
        raise question(f"{path} has several sheets, and only one is read", answers)
    return parse_table(path, sheets[names[0]] if names else "", image_column)


def _lists_images(path: Path, text: str, image_column: str | None) -> bool:
    names = [plain(image_column)] if image_column else IMAGE_COLUMNS
    top = itertools.islice(_records(path, text, ","), _HEADER_ROWS)
    return any(plain(cell) in names or _IMAGE_CELL.fullmatch(cell) for _, cells in top for cell in map(_trim, cells))


def parse_table(
    path: Path,
    text: str,
    image_column: str | None = None,
    strict: bool = True,
    wants: Callable[[str], bool] | None = None,
) -> CsvTable:
    """Find the delimiter and the header by the image column. With no header, columns are "1", "2", ...

    Unless `strict`, the table needs no image column, and rows that do not fit its header are passed over.
    """
    names = [plain(image_column)] if image_column else list(IMAGE_COLUMNS)
    delimiter, first_line, header, has_header = _layout(path, text, names, strict)
    named = pd.Index([name for name in header if name], dtype=object)
    for name in named[named.map(plain).duplicated()]:
        raise Refused(f'{path}, line {first_line}: there are two columns called "{name}"; rename one')
    columns = {plain(column): column for column in named}
    image = next((columns[name] for name in names if name in columns), named[0])
    places = [place for place, name in enumerate(header) if name and (name == image or not wants or wants(name))]
    read, body = [header[place] for place in places], {}
    for line, cells in _records(path, text, delimiter, strict):
        if line < first_line or (not strict and len(cells) > len(header)):
            continue
        if len(cells) > len(header):
            raise Refused(
                f"{path}, line {line}: {len(cells)} values under {len(header)} columns; "
                f"quote any value that holds a {delimiter!r}"
            )
        cells += [""] * (len(header) - len(cells))
        # Most values repeat, and interning keeps one copy of each.
        row = [sys.intern(_trim(cells[place])) for place in places]
        if not has_header or row != read:
            body[line] = row
    if not body:
        raise Refused(f"{path} has a header but no rows")
    rows = pd.DataFrame(list(body.values()), index=list(body), columns=read, dtype=object)
    return CsvTable(path, rows, image, has_header, tuple(named) if wants else ())


def _layout(path: Path, text: str, names: list[str], strict: bool) -> tuple[str, int, list[str], bool]:
    tops = [
        (line, -len(cells), delimiter, trimmed)
        for delimiter in _DELIMITERS
        for line, cells in itertools.islice(_records(path, text[: 2**16], delimiter), _HEADER_ROWS)
        if sum(map(bool, trimmed := [_trim(cell) for cell in cells])) > 1
    ]
    above: dict[str, list[str]] = {}
    for line, _, delimiter, cells in sorted(tops):
        if any(plain(cell) in names for cell in cells):
            return delimiter, line, cells, True
        if _IMAGE_CELL.fullmatch(cells[0]):
            if len(above.get(delimiter, [])) == len(cells):  # the row above is a header that names no image column
                break
            return delimiter, line, [str(number + 1) for number in range(len(cells))], False
        above[delimiter] = cells
    if tops and not strict:
        line, _, delimiter, cells = min(tops, key=lambda top: (top[1], top[0]))
        return delimiter, line, cells, True
    first = next((line.strip() for line in text[: 2**16].splitlines() if line.strip()), "")
    for (_, _, delimiter, header), (_, _, other, cells) in itertools.pairwise(sorted(tops, key=lambda top: top[2::-2])):
        files = [name for name, cell in zip(header, cells, strict=False) if _IMAGE_CELL.fullmatch(cell)]
        if delimiter == other and files:
            answers = {f'they are under "{name}"': {"columns": {"image": name}} for name in files}
            raise question(f'{path} has no column "{names[0]}", so it is not clear where its images are', answers)
    raise Refused(
        f'{path} has no header with a column "{names[0]}" beside its labels (it begins "{first[:80]}"); '
        "rename the column of images, or name it under data.columns.image"
    )


def _records(path: Path, text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its first line's number and without trailing empty cells."""
    # Spaces after a closing quote are harmless, but a strict reader stops at them.
    text = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)
    lines = (found[0] for found in _LINE.finditer(text))  # a StringIO would take four bytes for each letter
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            while cells and not _trim(cells[-1]):
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise Refused(f"{path}, line {line}: a quote is not closed properly ({error})") from None


def _trim(cell: str) -> str:
    cell = (cell if cell.isprintable() else _INVISIBLE.sub("", cell)).strip()
    # Spreadsheet exports keep leading zeros by writing ="007".
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell
