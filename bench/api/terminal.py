"""The console that the commands print to."""

import html
import re
from collections.abc import Iterable, Sequence
from time import monotonic
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

_SECONDS_OF_SILENCE = 60
_SECONDS_BETWEEN_DRAWINGS = 0.25


class Terminal(Console):
    """Text stays text: no markup, emoji codes or control characters, and paths are not broken across lines."""

    def __init__(self, quiet: bool = False, stderr: bool = False) -> None:
        self.is_notebook = Console().is_jupyter
        # A notebook shows plain lines as one block, where rich would make each an output of its own.
        plain: dict[str, Any] = {"force_jupyter": False, "force_terminal": False, "width": 110}
        options = plain if self.is_notebook else {}
        super().__init__(quiet=quiet, stderr=stderr, markup=False, emoji=False, highlight=False, **options)
        self.last_spoke = monotonic()

    def say(self, text: str = "", style: str = "") -> None:
        self.last_spoke = monotonic()
        self.print(printable(text), style=style, soft_wrap=True)

    def warn(self, text: str) -> None:
        self.say(text, "yellow")

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for index, column in enumerate(columns):
            table.add_column(printable(column), justify="left" if index < left else "right", overflow="fold")
        for row in rows:
            table.add_row(*map(printable, row))
        self.print(table)


class Bars:
    """Progress bars on a terminal or in a notebook. Anywhere else, a plain line after each minute of silence."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._bars = Progress(
            BarColumn(24),
            TextColumn("{task.description}", markup=False),
            console=terminal,
            transient=True,
            refresh_per_second=4,
            disable=not terminal.is_terminal,
        )
        self._tasks = [self._bars.add_task("", visible=False) for _ in range(2)]
        self._output: Any = None
        self._drawn_at = -_SECONDS_BETWEEN_DRAWINGS

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._bars.stop()
        if self._output:
            self._output.update({"text/html": "", "text/plain": ""}, raw=True)

    def show(self, text: str, fraction: float | None, overall: tuple[str, float] | None = None) -> None:
        bars = [(text, fraction), *filter(None, [overall])]
        for task, (words, part) in zip(self._tasks, bars, strict=False):
            self._bars.update(task, description=printable(words).plain, completed=part, total=1, visible=True)
        if self._terminal.is_notebook:
            self._draw_in_notebook(bars)
        elif not self._terminal.is_terminal and monotonic() - self._terminal.last_spoke > _SECONDS_OF_SILENCE:
            self._terminal.say(f"  {text}" + (f" ({overall[0]})" if overall else ""))

    def _draw_in_notebook(self, bars: Sequence[tuple[str, float | None]]) -> None:
        """As one output that is replaced, which needs no widgets."""
        if self._terminal.quiet or monotonic() - self._drawn_at < _SECONDS_BETWEEN_DRAWINGS:
            return
        from IPython.display import display

        self._drawn_at = monotonic()
        rows = [(printable(words).plain, part or 0) for words, part in bars]
        page = (f'<div><progress value="{part:.3f}"></progress> {html.escape(words)}</div>' for words, part in rows)
        content = {"text/html": "".join(page), "text/plain": "\n".join(words for words, _ in rows)}
        if self._output:
            self._output.update(content, raw=True)
        else:
            self._output = display(content, raw=True, display_id=True)


def printable(text: str) -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text))
