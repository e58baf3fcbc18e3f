"""The report's figures. They draw plain tables of numbers, and leave pyplot's global state alone."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

_INK, _GREY = "#1c2430", "#8a93a0"
_BLUE, _ORANGE = sns.color_palette("colorblind", 2)
_STYLE = {
    **sns.axes_style("ticks"),
    "font.size": 10.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "lesionbench",
    "text.parse_math": False,  # a $ in a class name is a dollar
}


def render(draw: Callable[[], Canvas]) -> dict[str, bytes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG keeps text, for the reader's fonts
        canvas, files = draw(), {}
        for suffix, metadata in (("png", {"Software": None}), ("svg", {"Date": None, "Creator": None})):
            buffer = io.BytesIO()
            canvas.savefig(buffer, format=suffix, dpi=200, metadata=metadata)
            canvas.set_layout_engine("none")
            files[suffix] = buffer.getvalue()
    return files


def _canvas(height: float, width: float = 5.8) -> tuple[Canvas, Axes]:
    canvas = Canvas((width, height), layout="constrained")
    return canvas, canvas.subplots()


def _colours(count: int) -> list[tuple[float, float, float]]:
    return list(sns.color_palette("colorblind" if count <= 10 else "husl", count))


def short(text: str, width: int = 36) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _legend(canvas: Canvas, entries: Sequence[tuple[Line2D, str]], columns: int) -> None:
    # Explicit labels, because matplotlib would hide a name that begins with an underscore.
    handles, labels = zip(*entries, strict=True)
    canvas.legend(handles, labels, loc="outside lower center", ncols=columns)


def _steps(axes: Axes, x: pd.Series, y: pd.Series) -> Line2D:
    return axes.plot(x, y, color=_INK, linewidth=1, drawstyle="steps-post", zorder=1.9)[0]


def axis_lines(points: pd.DataFrame, x_label: str, y_label: str) -> Canvas:
    """Columns: x, line, value, low, high, paper."""
    lines, places = points["line"].unique(), list(points["x"].unique())
    canvas, axes = _canvas(3.6 + 0.12 * len(lines))
    entries = []
    for index, (name, colour) in enumerate(zip(lines, _colours(len(lines)), strict=True)):
        line = points[points["line"] == name]
        x = line["x"].map(places.index) + (index - (len(lines) - 1) / 2) * min(0.06, 0.4 / len(lines))
        axes.vlines(x, line["low"], line["high"], color=colour, alpha=0.5)
        entries.append((axes.plot(x, line["value"], "o-", color=colour)[0], short(name)))
        axes.plot(x, line["paper"], "s--", color=colour, markerfacecolor="white", linewidth=1)
    if points["paper"].notna().any():
        entries.append((Line2D([], [], color=_GREY, marker="s", linestyle="--", markerfacecolor="white"), "Paper"))
    axes.set_xticks(range(len(places)), [textwrap.fill(place, 14) for place in places])
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.4, len(places) - 0.6))
    _legend(canvas, entries, 4 if max(len(label) for _, label in entries) < 14 else 2)
    return canvas


def forest(rows: pd.DataFrame, x_label: str, margin: float) -> Canvas:
    """Columns: name, value, low, high."""
    canvas, axes = _canvas(1.0 + 0.28 * len(rows))
    places = np.arange(len(rows))[::-1]
    axes.axvspan(-margin, margin, color="#eef1f5")
    axes.axvline(0, color=_INK, linewidth=0.8)
    axes.hlines(places, rows["low"], rows["high"], color=_BLUE)
    axes.plot(rows["value"], places, "o", color=_BLUE)
    axes.set_yticks(places, [short(name) for name in rows["name"]])
    axes.set(xlabel=x_label, ylim=(-0.7, len(rows) - 0.3))
    axes.grid(False, axis="y")
    return canvas


def cost_against_score(points: pd.DataFrame, front: pd.DataFrame, y_label: str, front_label: str) -> Canvas:
    """Columns: seconds, value, kind, low, high. The headline's interval is drawn as a band."""
    canvas, axes = _canvas(4.2)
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


def roc_curves(curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Canvas:
    canvas, axes = _canvas(4.3 + 0.1 * len(curves))
    axes.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=1)
    entries = [
        (axes.plot(*curve, color=colour)[0], name)
        for (name, curve), colour in zip(curves.items(), _colours(len(curves)), strict=True)
    ]
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01), aspect="equal")
    _legend(canvas, entries, 2 if max(map(len, curves)) < 36 else 1)
    return canvas


def confusion_matrix(counts: pd.DataFrame) -> Canvas:
    canvas, axes = _canvas(2.2 + 0.42 * len(counts), 4.6 if len(counts) < 4 else 5.8 if len(counts) < 10 else 8)
    _heatmap(axes, counts)
    return canvas


def confusion_matrices(tables: Mapping[str, pd.DataFrame]) -> Canvas:
    rows = math.ceil(len(tables) / 2)
    canvas = Canvas((5.8, 2.1 * rows), layout="constrained")
    for index, (name, counts) in enumerate(tables.items()):
        axes = canvas.add_subplot(rows, 2, index + 1)
        _heatmap(axes, counts)
        axes.set_title(textwrap.fill(short(name, 60), 28), fontsize=9.5)
    return canvas


def _heatmap(axes: Axes, counts: pd.DataFrame) -> None:
    shares = counts.to_numpy() / np.maximum(counts.sum(axis=1).to_numpy(), 1)[:, None]
    labels, width = counts.to_numpy(), 12 if len(counts) < 10 else 20
    sns.heatmap(shares, annot=labels, fmt="d", cmap="Blues", vmin=0, vmax=1, cbar=False, linewidths=1, ax=axes)
    names = [textwrap.fill(short(name, 28).replace("_", " "), width) for name in counts.columns]
    crowded = sum(min(len(name), 12) + 2 for name in names) > 52
    axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90 if crowded else 0)
    axes.set_yticks(np.arange(len(counts)) + 0.5, names[: len(counts)], rotation=0)
    axes.set(xlabel="Decision", ylabel="True class")
    axes.grid(False)


def reliability(bins: pd.DataFrame) -> Canvas:
    canvas, axes = _canvas(3.8, 4.6)
    axes.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=1)
    axes.plot(bins["confidence"], bins["accuracy"], color=_BLUE, linewidth=1)
    area = 12 + 200 * bins["images"] / bins["images"].max()
    sns.scatterplot(x=bins["confidence"], y=bins["accuracy"], s=area, color=_BLUE, ax=axes, clip_on=False, zorder=3)
    axes.set(xlabel="Confidence", ylabel="Share correct", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return canvas


def gallery(rows: Sequence[Sequence[tuple[np.ndarray, str]]], columns: int) -> Canvas:
    canvas = Canvas((1.6 * columns, 2.3 * len(rows)), layout="constrained")
    for cells, row in zip(canvas.subplots(len(rows), columns, squeeze=False), rows, strict=True):
        for axes in cells:
            axes.set_axis_off()
        for axes, (picture, caption) in zip(cells, row, strict=False):
            axes.imshow(picture)
            axes.set_title("\n".join(short(line, 27) for line in caption.splitlines()), fontsize=7.5)
    return canvas
