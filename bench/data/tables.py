"""Read a table with one row per image, as people and spreadsheets really save it."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bench.data.questions import question
from bench.errors import Refused, suggestion
from bench.text import plain, read_text

MOST_BYTES = 2**28
IMAGE_COLUMNS = (
    *("image", "image_id", "image_name", "isic_id", "image_path", "img", "img_id"),
    *("filename", "file_name", "filepath", "file_path", "file", "path", "id"),
)

_UNKNOWN = re.compile(
    r"[\W_]*|<?n[./]?a\.?>?|nan|null|none|\\n|unknown|missing|unbekannt|inconnu|desconocido|desconhecido"
    r"|(?-i:#[A-Z/0]+[!?A])",
    re.IGNORECASE,
)
_WHOLE = re.compile(r"(\d+)[.,]0{1,2}")
_DELIMITERS = ",;\t|"
_HEADER_ROWS = 50
_IMAGE_CELL = re.compile(r"ISIC_\d{7}\w*|.+\.(jpe?g|png|tiff?|bmp|webp)", re.IGNORECASE)
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\ufeff\u200b]")
_TRUTHS = {"true": "1", "false": "0"}


def known(cell: str) -> str:
    """The cell, or "" if it is one of the usual ways to write that a value is missing."""
    return "" if _UNKNOWN.fullmatch(cell) and "+" not in cell else cell


def whole_number(cell: str) -> str:
    """Spreadsheets and pandas write the same whole number as 1, 1.0 or 1,00."""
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
        raise Refused(f'{self.path} has no column "{name}"; {suggestion(name, self.rows.columns)}')

    def numbers(self, columns: Sequence[str]) -> pd.DataFrame:
        """NaN where a cell is no number. The numbers here are 0 to 1, so a comma is a decimal one."""
        text = self.rows[list(columns)].map(lambda cell: _TRUTHS.get(cell.lower(), cell.replace(",", ".")))
        return text.apply(pd.to_numeric, errors="coerce").astype(float)

    def refuse_rows(self, bad: pd.Series, problem: str) -> None:
        if bad.any():
            line = bad.idxmax()
            more = f" (and {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
            raise Refused(f'{self.path}, line {line}{more}: "{", ".join(self.rows.loc[line])[:120]}" {problem}')


def read_table(path: Path, image_column: str | None = None) -> CsvTable:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise Refused(f'{path} is a workbook; save its sheet as "CSV UTF-8" and name that file')
    return parse_table(path, read_text(path, MOST_BYTES), image_column)


def parse_table(path: Path, text: str, image_column: str | None = None, strict: bool = True) -> CsvTable:
    """Find the delimiter and the header by the image column. With no header, columns are "1", "2", ...

    Unless `strict`, the table needs no image column, and rows that do not fit its header are passed over.
    """
    names = [plain(image_column)] if image_column else list(IMAGE_COLUMNS)
    delimiter, first_line, header, has_header = _layout(path, text, names, strict)
    body = {}
    for line, cells in _records(path, text, delimiter, strict):
        if line < first_line or (has_header and cells == header) or (not strict and len(cells) > len(header)):
            continue
        if len(cells) > len(header):
            raise Refused(
                f"{path}, line {line}: {len(cells)} values under {len(header)} columns; "
                f"quote any value that holds a {delimiter!r}"
            )
        body[line] = cells + [""] * (len(header) - len(cells))
    if not body:
        raise Refused(f"{path} has a header but no rows")
    rows = pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=object)
    rows = rows.loc[:, [bool(name) for name in header]]
    for name in rows.columns[rows.columns.map(plain).duplicated()]:
        raise Refused(f'{path}, line {first_line}: there are two columns called "{name}"; rename one')
    columns = {plain(column): column for column in rows.columns}
    image = next((columns[name] for name in names if name in columns), rows.columns[0])
    table = CsvTable(path, rows, image, has_header)
    if strict:
        table.refuse_rows(rows[table.image] == "", "names no image; complete or remove the row")
    return table


def _layout(path: Path, text: str, names: list[str], strict: bool) -> tuple[str, int, list[str], bool]:
    tops = [
        (line, -len(cells), delimiter, cells)
        for delimiter in _DELIMITERS
        for line, cells in itertools.islice(_records(path, text[: 2**16], delimiter), _HEADER_ROWS)
        if sum(map(bool, cells)) > 1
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
    first = next((line.strip() for line in text.splitlines() if line.strip()), "")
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
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            cells = [_trim(cell) for cell in record]
            while cells and not cells[-1]:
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
