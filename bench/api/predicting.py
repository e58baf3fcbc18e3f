"""`bench predict`"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bench.analysis.models import Model
from bench.api.studies import open_predictions
from bench.api.terminal import Bars, Terminal
from bench.data.finder import as_text, is_picture, walk
from bench.data.reading import read_further
from bench.data.sources import FileSource, Source
from bench.errors import Refused
from bench.results import probabilities_to_csv
from bench.study import Study
from bench.study.loading import load_source
from bench.text import counted, spreadsheet_text
from bench.tracking.location import Location
from bench.tracking.store import store_errors

_MOST_CLASSES_SHOWN = 7
_MOST_ROWS_BESIDE_A_FILE = 20


def predict(
    study: str | Path,
    *images: str | Path | Mapping[str, Any],
    model: str | None = None,
    output: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> pd.DataFrame:
    """Classify `images` with a model of `study`, a file or name.

    Each of `images` is a file, a folder, the name of one of the study's external sets, or a source: the keys of a
    study's `data`, as a mapping or a YAML file.

    `model` is a run or fusion as the report names it; by default, the headline. `output` also writes a CSV, `device` is
    "auto", "cpu", "mps" or "cuda:N", and `quiet` prints nothing. Raises `Refused` if the study has no finished run, the
    model is unknown, there are no images, or `output` is another kind of file.

    The result has the column `image`, one per class, then `decision`; a file that cannot be read gets a row of NaN.
    Probabilities are at the training images' prevalence. A model with equal priors decides under those, so its
    decision need not be the most probable class.

    >>> table = bench.predict("study.yaml", "photos/")
    >>> table[["image", "decision"]]
    """
    if not images:
        raise Refused("name an image, or a folder of images")
    location, terminal = Location.current(), Terminal(quiet)
    output = Path(output).expanduser() if output else None
    with store_errors(location), Bars(terminal) as bars:
        reader, predictions = open_predictions(study, location)
        found = [each for given in images for each in _images(given, predictions.studies[0])]
        if "decision" in (classes := list(predictions.task.classes)):
            raise Refused('a class cannot be called "decision", a column of the predictions; rename it in data.classes')
        if output:
            _make_room(output, classes)

        from bench.deploy.prediction import predict_images  # it imports torch

        chosen, probabilities, warnings = predict_images(
            predictions, model, [source for _, source in found], reader.weights, device, bars.show, terminal.warn
        )
    table = pd.DataFrame(chosen.risks(probabilities), columns=classes)
    table["decision"] = pd.DataFrame(probabilities, columns=classes).dropna().idxmax(axis=1)
    table.insert(0, "image", [name for name, _ in found])
    _show(terminal, chosen, table.dropna().head(_MOST_ROWS_BESIDE_A_FILE if output else len(table)))
    table["warning"] = warnings
    if output:
        output.write_bytes(probabilities_to_csv(table).encode())
        terminal.say(f"Wrote {counted(len(table), 'row')} to {output}")
    return table


def _images(given: str | Path | Mapping[str, Any], study: Study) -> list[tuple[str, Source]]:
    """Each with its name: a source's own, so that the predictions can be scored against it, or else its path."""
    path = Path(str(given)).expanduser()
    if isinstance(given, str) and (external := study.data.external.get(given)):
        if path.exists() and path.absolute() not in [Path(str(external.path)), Path(str(external.path)).parent]:
            raise Refused(f'"{given}" is an external set, and also a file or folder here; write ./{given} for that')
        rows = read_further(external, None, study.seed, f"data.external.{given}").rows
    elif source := load_source(given):
        rows = read_further(source, None, 0, "source").rows
    elif paths := [path / name for name in walk(path) if is_picture(name)] if path.is_dir() else [path]:
        return [(as_text(str(path)), FileSource(str(path))) for path in paths]
    else:
        raise Refused(f"{path} holds no images")
    return list(zip(rows["image"], rows["source"], strict=True))


def _make_room(output: Path, classes: list[str]) -> None:
    """Earlier predictions may be replaced. A label file or an image named by mistake may not."""
    output.parent.mkdir(parents=True, exist_ok=True)
    if output.exists() and output.stat().st_size and not _holds_our_predictions(output, classes):
        raise Refused(f"{output} exists, and is not as bench predict left it for this study; name another file")


def _holds_our_predictions(path: Path, classes: list[str]) -> bool:
    """Labels can have the same header, but not our nine digits, which another program's saving also changes."""
    # Release 0.1.0 wrote no decision.
    endings: tuple[list[str], ...] = (["decision", "warning"], [])
    headers = [probabilities_to_csv(pd.DataFrame(columns=["image", *classes, *last])) for last in endings]
    with path.open("rb") as file:
        if file.readline(2**16).strip() not in [header.strip().encode() for header in headers]:
            return False
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, index_col=False)
        cells = [cell for cell in table.iloc[:, 1 : len(classes) + 1].to_numpy().ravel() if cell]
        has_our_decisions = set(table.get("decision", [])) <= {"", *map(spreadsheet_text, classes)}
        has_our_format = has_our_decisions and all(f"{float(cell):.9g}" == cell for cell in cells)
        return has_our_format and any(re.search(r"[1-9]\d{7}", cell) for cell in cells)
    except ValueError:
        return False


def _show(terminal: Terminal, model: Model, table: pd.DataFrame) -> None:
    shown = table.iloc[:, 1:-1]
    if shown.shape[1] > _MOST_CLASSES_SHOWN:
        shown = pd.DataFrame({"Its probability": [shown.at[row, name] for row, name in table["decision"].items()]})
    rows = zip(table["image"], table["decision"], shown.to_numpy(), strict=True)
    terminal.say(f"{model.name}. For research only: this is not a diagnosis.", "bold")
    terminal.say(f"{model.decision_rule} {model.risk_basis}")
    terminal.table(
        ["Image", "Decision", *(f"{column} %" for column in shown.columns)],
        ([Path(image).name, best, *(f"{100 * value:.1f}" for value in values)] for image, best, values in rows),
        left=2,
    )
