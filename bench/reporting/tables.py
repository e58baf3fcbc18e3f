"""Tables as files: CSV with the numbers in full, LaTeX with them as printed."""

import csv
import io
import math
from typing import Any

from bench.reporting.blocks import Number, Table, TableCell, column_names
from bench.text import spreadsheet_text

_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: "{" + character + "}" for character in "[]*"},  # they would be read as options of \\
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "×": r"$\times$",
        "\n": " ",
        "\r": " ",
    }
)


def records(table: Table) -> list[dict[str, Any]]:
    """Scores from 0 to 1, times in seconds, memory in bytes; None where undefined."""
    columns, rows = table.columns, []
    for cells in table.grid:
        row: dict[str, Any] = {}
        for column, cell in zip(columns, cells, strict=True):
            row[column] = cell.defined if isinstance(cell, Number) else str(cell) or None
            if isinstance(cell, Number):
                row |= {f"{column} {name}": None if math.isnan(value) else value for name, value in cell.more.items()}
        rows.append(row)
    return rows


def to_csv(table: Table) -> str:
    rows, buffer = records(table), io.StringIO()
    columns = column_names(rows)
    lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    quoted = ([spreadsheet_text(value) if isinstance(value, str) else value for value in line] for line in lines)
    csv.writer(buffer, lineterminator="\n").writerows(quoted)
    return buffer.getvalue()


def to_latex(table: Table) -> str:
    def line(cells: list[TableCell]) -> str:
        return "    " + " & ".join(str(cell).translate(_LATEX) for cell in cells) + r" \\"

    caption = f"{table.title.rstrip('?')}{'?' if table.title.endswith('?') else '.'} {table.note}".strip()
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    lines = [
        r"% Needs \usepackage{booktabs,adjustbox}",
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{caption.translate(_LATEX)}}}",
        rf"  \label{{tab:{table.name}}}",
        r"  \begin{adjustbox}{max width=\linewidth}",
        rf"  \begin{{tabular}}{{{alignment}}}",
        r"    \toprule",
        line(list(table.columns)),
        r"    \midrule",
        *map(line, table.grid),
        r"    \bottomrule",
        r"  \end{tabular}",
        r"  \end{adjustbox}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
