"""The report as GitHub-flavoured markdown."""

import html
import re

from bench.reporting.blocks import Block, Bullets, Document, Figure, Link, Listing, Paragraph, Table, TableCell

# An underscore between two letters is left alone: it is common in names, and markdown prints it as it is.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\w):(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    text = _MARKUP.sub(lambda match: "\\" + match[0], html.escape(" ".join(text.split()), quote=False))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)


def to_markdown(document: Document) -> str:
    parts = [f"# {escape(document.title)}", escape(document.subtitle)]
    parts += [f"> **Note.** {escape(warning)}" for warning in document.warnings]
    parts.append(" · ".join(f"[{section.title}](#{section.anchor})" for section in document.sections))
    for section in document.sections:
        parts += [f"## {section.title}", *(_block(block, document) for block in section.blocks)]
    return "\n\n".join(parts) + "\n"


def _block(block: Block, document: Document) -> str:
    match block:
        case Paragraph(text, lead):
            return f"**{escape(lead)}** {escape(text)}".strip() if lead else escape(text)
        case Bullets(items):
            return "\n".join(f"- {escape(item)}" for item in items)
        case Listing(text):
            fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
            return f"{fence}yaml\n{text}\n{fence}"
    caption = f"**{document.label(block)}. {escape(block.title)}**"
    if isinstance(block, Figure):
        return f"![{escape(block.title)}](figures/{block.name}.png)\n\n{caption}\n\n{escape(block.note)}".strip()
    return f"{caption}\n\n{_table(block)}\n\n{escape(block.shown_note)}".strip()


def _table(table: Table) -> str:
    def text(cell: TableCell) -> str:
        if isinstance(cell, Link):
            return f"[{escape(cell.text)}](<{cell.url}>)"
        return escape(str(cell)).removeprefix("\\") if str(cell)[:1] in "+-=" else escape(str(cell))

    rules = ["--:" if numeric else "---" for numeric in table.numeric]
    lines = [map(text, table.headings), rules, *(map(text, row) for row in table.shown_grid)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
