"""Tables as LaTeX that pdflatex compiles, and that fits a page of one column or two."""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from anyascii import anyascii

from bench.reporting.blocks import Number, Table, TableCell

# Room in characters of \footnotesize, as in the article class with twocolumn. A column's padding takes two.
_COLUMN, _PAGE, _PADDING = 56, 116, 2
_MOST_LINES = 48
_MOST_WAITING_FLOATS = 10

# Only accents that LaTeX's default font encoding has, so that the user's preamble needs no fontenc.
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)
_GREEK = {
    letter: name.title() if letter.isupper() else name
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_LETTERS = {"ß": "ss", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ı": "i"}
_MATHS = {**_GREEK, "µ": "mu", "×": "times", "±": "pm", "≤": "leq", "≥": "geq", "≈": "approx", "→": "rightarrow"}
_COMMANDS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # they would be read as options of \\
    **{character: rf"$\{name}$" for character, name in _MATHS.items()},
    **{letter: rf"\{name}{{}}" for letter, name in _LETTERS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "“": "``",
    '"': "''",
    "−": "$-$",
    "–": "--",
    "°": r"\textdegree{}",
}


def escape(text: str) -> str:
    """The result is ASCII. pdflatex has no fonts for most scripts, so those are spelt in Latin letters."""
    text = re.sub(r'(?<![^\s(])"', "“", " ".join(text.split()))
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(character: str) -> str:
    if character in _COMMANDS:
        return _COMMANDS[character]
    if character.isascii():
        return character if character.isprintable() else ""
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{letter}}}"
    return "".join(map(_character, anyascii(character)))


def to_latex(table: Table) -> str:
    """A wide table spans both columns, and a long one goes on in further floats. Shrinking is the last resort."""
    for room, text_width, is_stacked in (
        (_COLUMN, 24, False),
        (_PAGE, 44, False),
        (_PAGE, 28, True),
        (_PAGE, 16, True),
    ):
        rows = [[_lines(cell, text_width, is_stacked) for cell in row] for row in table.grid]
        widths = [max(len(line) for cell in column for line in cell) for column in zip(*rows, strict=True)]
        head = [_lines(name, max(width, 10), False) for name, width in zip(table.headings, widths, strict=True)]
        if sum(max(width, *map(len, name)) + _PADDING for name, width in zip(head, widths, strict=True)) <= room:
            break
    lines, alignment = [r"% Needs \usepackage{booktabs,graphicx}"], ["r" if each else "l" for each in table.numeric]
    environment = "table" if room == _COLUMN else "table*"
    ends = itertools.accumulate(max(map(len, row)) for row in rows)
    parts = itertools.groupby(zip(ends, rows, strict=True), lambda pair: (pair[0] - 1) // _MOST_LINES)
    for number, part in parts:
        if number and not number % _MOST_WAITING_FLOATS:
            lines.append(r"\clearpage")
        lines += [rf"\begin{{{environment}}}[tp]", *_caption(table, is_first=not number)]
        lines += _tabular(head, [row for _, row in part], alignment)
        if table.note and not number:
            lines.append(rf"  \par\smallskip\parbox{{\linewidth}}{{\raggedright {escape(table.note)}}}")
        lines.append(rf"\end{{{environment}}}")
    return "\n".join(lines) + "\n"


def _lines(cell: TableCell, width: int, is_stacked: bool) -> list[str]:
    if not isinstance(cell, Number):
        return textwrap.wrap(str(cell), width, break_long_words=width > 20, break_on_hyphens=False) or [""]
    return [cell.text, f"({cell.aside})"] if is_stacked and cell.aside else [str(cell)]


def _caption(table: Table, is_first: bool) -> list[str]:
    title = escape(table.title)
    caption = rf"  \caption{{{title}{'' if title.endswith('?') else '.'}}}\label{{tab:{anyascii(table.name)}}}"
    further = rf"  \addtocounter{{table}}{{-1}}\caption[]{{{title} (continued).}}"
    return [caption if is_first else further, r"  \smallskip\centering\footnotesize\setlength{\tabcolsep}{4pt}"]


def _tabular(head: list[list[str]], rows: Sequence[list[list[str]]], alignment: list[str]) -> Iterator[str]:
    def row_text(cells: list[list[str]], edge: str) -> str:
        texts = (
            rf"\begin{{tabular}}[{edge}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if len(cell) > 1 else text
            for cell, side in zip(cells, alignment, strict=True)
            for text in [r"\\".join(map(escape, cell))]
        )
        return "    " + " & ".join(texts) + r" \\"

    yield r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield from (rf"  \begin{{tabular}}{{{''.join(alignment)}}}", r"    \toprule", row_text(head, "b"), r"    \midrule")
    yield from (row_text(row, "t") for row in rows)
    yield from (r"    \bottomrule", r"  \end{tabular}}")
