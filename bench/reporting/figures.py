"""The report's figures. They draw plain tables of numbers, and leave pyplot's global state alone."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.typing import ColorType

_INK, _GREY = "#1c2430", "#8a93a0"
# seaborn's palette for colour-blind readers
_PALETTE = (
    "#0173b2",
    "#de8f05",
    "#029e73",
    "#d55e00",
    "#cc78bc",
    "#ca9161",
    "#fbafe4",
    "#949494",
    "#ece133",
    "#56b4e9",
)
_BLUE, _ORANGE = _PALETTE[:2]
# Where they are installed, these supply the letters that the first font lacks.
_OTHER_FONTS = (
    *("DejaVu Sans", "Arial Unicode MS", "Noto Sans CJK JP", "Droid Sans Fallback"),
    *("Microsoft YaHei", "Malgun Gothic"),
)
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], _INK),
    "font.size": 10.5,
    "font.family": ["sans-serif", *(name for name in _OTHER_FONTS if name in fontManager.get_font_names())],
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titley": 1,  # or every drawing measures all the labels, to keep the title clear of them
    "grid.color": "#eceef1",
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "lesionbench",
    "text.parse_math": False,  # a $ in a class name is a dollar
}
# With no dates in them, equal figures are equal files.
_METADATA = {"png": {"Software": None}, "svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    area: str
    """As a legend prints it, such as "AUC 91.4"."""


def render(draw: Callable[[], Canvas]) -> dict[str, bytes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG keeps text, for the reader's fonts
        canvas, files = draw(), {}
        if layout := canvas.get_layout_engine():
            layout.execute(canvas)
        canvas.set_layout_engine(None)  # or each file would be drawn twice
        for suffix, metadata in _METADATA.items():
            buffer = io.BytesIO()
            canvas.savefig(buffer, format=suffix, dpi=200, metadata=metadata)
            files[suffix] = buffer.getvalue()
    return files


def _canvas(height: float, width: float = 5.8) -> tuple[Canvas, Axes]:
    canvas = Canvas((width, height), layout="constrained")
    return canvas, canvas.subplots()


def _colours(count: int) -> Sequence[ColorType]:
    if count <= len(_PALETTE):
        return _PALETTE[:count]
    return matplotlib.colormaps["turbo"](np.linspace(0, 1, count)).tolist()


def _wrapped(text: str, width: int) -> str:
    """A whole label on several lines. Names such as basal_cell_carcinoma break after an underscore."""
    text = " ".join(text.split())
    lines = textwrap.wrap(text.replace("_", "_\x1f "), width, break_on_hyphens=False) if len(text) > width else [text]
    return "\n".join(lines).replace("\x1f ", "").replace("\x1f", "")


def _line_count(labels: Iterable[str]) -> int:
    return max(label.count("\n") + 1 for label in labels)


def _longest_line(labels: Iterable[str]) -> int:
    return max(len(line) for label in labels for line in label.split("\n"))


def _legend(canvas: Canvas, entries: Sequence[tuple[Line2D, str]], columns: int = 4) -> None:
    """Under the axes, in as many columns as whole labels allow. The canvas grows to hold it."""
    room = int(12 * canvas.get_figwidth())  # in characters, of which a column's handle and padding take seven
    labels = [_wrapped(label, room - 7) for _, label in entries]
    columns = max(1, min(columns, room // (max(map(len, labels)) + 7)))
    lines = sum(label.count("\n") + 1 for label in labels)
    canvas.set_figheight(canvas.get_figheight() + 0.2 * math.ceil(lines / columns))
    # Explicit labels, because matplotlib would hide a name that begins with an underscore.
    canvas.legend([handle for handle, _ in entries], labels, loc="outside lower center", ncols=columns)


def _steps(axes: Axes, x: pd.Series, y: pd.Series) -> Line2D:
    return axes.plot(x, y, color=_INK, linewidth=1, drawstyle="steps-post", zorder=1.9)[0]


def axis_lines(points: pd.DataFrame, x_label: str, y_label: str) -> Canvas:
    """Columns: x, line, value, low, high, paper."""
    lines, places = points["line"].unique(), list(points["x"].unique())
    canvas, axes = _canvas(3.4)
    entries = []
    for index, (name, colour) in enumerate(zip(lines, _colours(len(lines)), strict=True)):
        line = points[points["line"] == name]
        x = line["x"].map(places.index) + (index - (len(lines) - 1) / 2) * min(0.06, 0.4 / len(lines))
        axes.vlines(x, line["low"], line["high"], color=colour, alpha=0.5)
        entries.append((axes.plot(x, line["value"], "o-", color=colour)[0], name))
        axes.plot(x, line["paper"], "s--", color=colour, markerfacecolor="white", linewidth=1)
    if points["paper"].notna().any():
        entries.append((Line2D([], [], color=_GREY, marker="s", linestyle="--", markerfacecolor="white"), "Paper"))
    _name_columns(axes, places, 60)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.4, len(places) - 0.6))
    _legend(canvas, entries)
    return canvas


def _name_columns(axes: Axes, names: Sequence[str], room: int) -> None:
    """Label x = 0, 1, 2 and so on, within `room` characters. Names that would break within a word stand upright."""
    width = max(room // len(names) - 1, 1)
    is_crowded = any(len(word) > width for name in names for word in name.replace("_", "_ ").split())
    labels = [_wrapped(name, width) for name in names]
    if is_crowded:  # a line of upright text is as wide as two characters
        attempts = ([_wrapped(name, length) for name in names] for length in itertools.count(24, 4))
        labels = next(each for each in attempts if _line_count(each) <= max(1, (width + 1) // 2))
    axes.set_xticks(range(len(names)), labels, rotation=90 if is_crowded else 0)
    if is_crowded and (canvas := axes.get_figure(root=True)):
        canvas.set_figheight(canvas.get_figheight() + 0.075 * _longest_line(labels))


def forest(rows: pd.DataFrame, x_label: str, margin: float) -> Canvas:
    """Columns: name, value, low, high."""
    names = [_wrapped(name, 36) for name in rows["name"]]
    canvas, axes = _canvas(1.0 + (0.11 + 0.17 * _line_count(names)) * len(rows))
    places = np.arange(len(rows))[::-1]
    axes.axvspan(-margin, margin, color="#eef1f5")
    axes.axvline(0, color=_INK, linewidth=0.8)
    axes.hlines(places, rows["low"], rows["high"], color=_BLUE)
    axes.plot(rows["value"], places, "o", color=_BLUE)
    axes.set_yticks(places, names)
    axes.set(xlabel=x_label, ylim=(-0.7, len(rows) - 0.3))
    axes.grid(False, axis="y")
    return canvas


def cost_against_score(points: pd.DataFrame, front: pd.DataFrame, y_label: str, front_label: str) -> Canvas:
    """Columns: seconds, value, kind, low, high. The headline's interval is drawn as a band."""
    canvas, axes = _canvas(3.8)
    size = _time_axis(axes, points["seconds"])
    looks = {"Single run": (_GREY, "o", 4), "Fusion": (_BLUE, "D", 5), "Headline": (_ORANGE, "*", 15)}
    headline, entries = points[points["kind"] == "Headline"].iloc[0], []
    if has_interval := pd.notna(headline["low"]):
        axes.axhspan(headline["low"], headline["high"], color=_ORANGE, alpha=0.1, linewidth=0)
    for kind, (colour, marker, marker_size) in looks.items():
        if len(some := points[points["kind"] == kind]):
            drawn = axes.plot(some["seconds"] / size, some["value"], marker, color=colour, markersize=marker_size)
            entries.append((drawn[0], f"{kind}, with its 95% CI" if kind == "Headline" and has_interval else kind))
    steps = _steps(axes, front["seconds"] / size, front["value"])
    axes.set(ylabel=y_label)
    _legend(canvas, [*entries, (steps, front_label)], 2)
    return canvas


def _time_axis(axes: Axes, seconds: pd.Series) -> int:
    """Make x a logarithmic axis of training time, and return its unit in seconds."""
    units = ((3600, "hours"), (60, "minutes"), (1, "seconds"))
    size, unit = next((pair for pair in units if seconds.max() > 3 * pair[0]), units[-1])
    axes.set(xscale="log", xlabel=f"Training time ({unit}, log scale)")
    decades = math.log10(seconds.max() / seconds.min())
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return size


def history(trials: pd.DataFrame, y_label: str) -> Canvas:
    """Columns: number, value, state."""
    canvas, axes = _canvas(3.6)
    complete, pruned = (trials[trials["state"] == state] for state in ("complete", "pruned"))
    entries = [(axes.plot(complete["number"], complete["value"], "o", color=_BLUE)[0], "Complete")]
    if len(pruned):
        entries.append((axes.plot(pruned["number"], pruned["value"], "x", color=_GREY)[0], "Pruned"))
    best = trials["value"].where(trials["state"] == "complete").cummax().ffill()
    steps = _steps(axes, trials["number"], best)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Trial", ylabel=y_label)
    _legend(canvas, [*entries, (steps, "Best so far")], 3)
    return canvas


def trial_front(trials: pd.DataFrame, front: pd.DataFrame, y_label: str) -> Canvas:
    """Columns: number, value, seconds."""
    canvas, axes = _canvas(3.6)
    size = _time_axis(axes, trials["seconds"])
    dots = axes.plot(trials["seconds"] / size, trials["value"], "o", color=_BLUE)
    steps = _steps(axes, front["seconds"] / size, front["value"])
    for trial in front.itertuples():
        place = trial.seconds / size, trial.value
        axes.annotate(str(trial.number), place, (0, 6), textcoords="offset points", ha="center", fontsize=9)
    axes.set(ylabel=y_label, ymargin=0.12)
    _legend(canvas, [(dots[0], "Complete trial"), (steps, "Pareto front, with trial numbers")], 2)
    return canvas


def roc_curves(curves: Mapping[str, Curve]) -> Canvas:
    canvas, axes = _curves(curves, "1 − specificity", "Sensitivity", "default")
    _diagonal(axes)
    return canvas


def paired_roc_curves(panels: Mapping[str, Sequence[Curve]], names: Sequence[str]) -> Canvas:
    """A panel for each class, with the curves of the two models that are named. They differ in print too."""
    across = 1 if len(panels) == 1 else 2 if len(panels) in (2, 4) else 3
    down, width = math.ceil(len(panels) / across), (4.2, 5.8, 7.0)[across - 1]
    canvas = Canvas((width, down * (width / across + 0.25)), layout="constrained")
    for place, (title, (first, second)) in enumerate(panels.items()):
        axes = canvas.add_subplot(down, across, place + 1)
        _diagonal(axes)
        lines = axes.plot(first.x, first.y, color=_BLUE) + axes.plot(second.x, second.y, "--", color=_PALETTE[3])
        axes.legend(lines, [first.area, second.area], loc="lower right")
        axes.set_title(_wrapped(title, 66 // across), fontsize=10.5)
        axes.set(xlim=(-0.01, 1), ylim=(0, 1.01), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
        axes.set(xlabel="1 − specificity", ylabel="" if place % across else "Sensitivity")
    _legend(canvas, list(zip(lines, names, strict=True)), 1)
    return canvas


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=1)


def precision_recall_curves(curves: Mapping[str, Curve], shares: Sequence[float]) -> Canvas:
    """`shares` is each class's share of the images, which is the precision of chance."""
    canvas, axes = _curves(curves, "Sensitivity (recall)", "PPV (precision)", "steps-pre")
    axes.hlines(shares, 0, 1, _colours(len(curves)), ":", linewidth=1)
    return canvas


def _curves(curves: Mapping[str, Curve], x_label: str, y_label: str, style: str) -> tuple[Canvas, Axes]:
    canvas, axes = _canvas(4.1, 4.6)
    entries = [
        (axes.plot(curve.x, curve.y, color=colour, drawstyle=style)[0], f"{name} ({curve.area})")
        for (name, curve), colour in zip(curves.items(), _colours(len(curves)), strict=True)
    ]
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.01, 1), ylim=(0, 1.01), aspect="equal")
    _legend(canvas, entries)
    return canvas, axes


def confusion_matrix(counts: pd.DataFrame) -> Canvas:
    names = [_wrapped(name, 22 if len(counts) > 3 else 12) for name in counts.index]
    width = 4.6 if len(counts) < 4 else 5.8 if len(counts) < 10 else 8
    canvas, axes = _canvas(1.2 + max(0.42, 0.18 * _line_count(names), 1.8 / len(counts)) * len(counts), width)
    _heatmap(axes, counts, names, int(12 * width) - _longest_line(names) - 8)
    return canvas


def confusion_matrices(tables: Mapping[str, pd.DataFrame]) -> Canvas:
    titles, rows = [_wrapped(name, 26) for name in tables], math.ceil(len(tables) / 2)
    canvas = Canvas((5.8, (1.9 + 0.17 * _line_count(titles)) * rows), layout="constrained")
    for index, (title, counts) in enumerate(zip(titles, tables.values(), strict=True)):
        axes = canvas.add_subplot(rows, 2, index + 1)
        _heatmap(axes, counts, [_wrapped(name, 12) for name in counts.index], 22)
        axes.set_title(title, fontsize=9.5)
    return canvas


def _heatmap(axes: Axes, counts: pd.DataFrame, row_names: Sequence[str], room: int) -> None:
    values = counts.to_numpy()
    shares, edges = values / np.maximum(values.sum(1, keepdims=True), 1), [np.arange(n + 1) - 0.5 for n in values.shape]
    axes.pcolormesh(*edges[::-1], shares, cmap="Blues", vmin=0, vmax=1, edgecolor="white", linewidth=1)
    for (row, column), count in np.ndenumerate(values):
        colour = "white" if shares[row, column] > 0.6 else _INK
        axes.text(column, row, f"{count:,}", color=colour, ha="center", va="center", in_layout=False)
    _name_columns(axes, list(counts.columns), room)
    axes.set_yticks(range(len(row_names)), row_names)
    axes.set(xlabel="The model's decision", ylabel="True class", ylim=(len(values) - 0.5, -0.5), frame_on=False)
    axes.grid(False)


def reliability(bins: pd.DataFrame) -> Canvas:
    canvas, axes = _canvas(3.8, 4.6)
    _diagonal(axes)
    axes.plot(bins["confidence"], bins["accuracy"], color=_BLUE, linewidth=1)
    area = 12 + 200 * bins["images"] / bins["images"].max()
    axes.scatter(bins["confidence"], bins["accuracy"], area, color=_BLUE, edgecolor="white", clip_on=False, zorder=3)
    axes.set(xlabel="Probability of the most probable class", ylabel="Share of images that are that class")
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return canvas


def gallery(rows: Sequence[Sequence[tuple[np.ndarray, str]]], columns: int) -> Canvas:
    titles = [["\n".join(_wrapped(line, 26) for line in caption.splitlines()) for _, caption in row] for row in rows]
    canvas = Canvas((1.6 * columns, sum(1.75 + 0.135 * _line_count(row) for row in titles)), layout="constrained")
    for cells, row, names in zip(canvas.subplots(len(rows), columns, squeeze=False), rows, titles, strict=True):
        for axes in cells:
            axes.set_axis_off()
        for axes, (picture, _), title in zip(cells, row, names, strict=False):
            axes.imshow(picture)
            axes.set_title(title, fontsize=7.5)
    return canvas
