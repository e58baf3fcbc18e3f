"""`bench predict`"""

import re
from pathlib import Path

import pandas as pd

from bench.api.images import Images
from bench.api.loading import Classifier, load
from bench.api.terminal import Terminal
from bench.deploy.declining import UNFAMILIAR
from bench.deploy.table import UNREAD
from bench.errors import Refused
from bench.results import probabilities_to_csv
from bench.text import counted, spreadsheet_text

_MOST_CLASSES_SHOWN = 7
_MOST_ROWS_BESIDE_A_FILE = 20


def predict(
    study: str | Path,
    *images: Images,
    model: str | None = None,
    output: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> pd.DataFrame:
    """Classify `images` with a model of `study`: a file, a name, or the folder of an exported MLflow model.

    Each of `images` is a file, a folder, a file's bytes, a PIL image, an RGB array, or a list of these. It may also be
    the name of one of the study's external sets, or a source: the keys of a study's `data`, as a mapping or YAML file.

    `model` is a run or fusion as the report names it; by default, the headline. `output` also writes a CSV, `device` is
    "auto", "cpu", "mps" or "cuda:N", and `quiet` prints nothing. Raises `Refused` if the study has no finished run, the
    model is unknown, there are no images, or `output` is another kind of file.

    The result has the column `image`, one per class, `decision` and `warning`. The warning is empty for a usable
    picture. A file that cannot be read gets NaN. Probabilities are at the training images' prevalence. A model with
    equal priors decides under those, so its decision need not be the most probable class.

    >>> table = bench.predict("study.yaml", "photos/")
    >>> table[["image", "decision", "warning"]]
    """
    classifier, terminal = load(study, model=model, device=device), Terminal(quiet)
    output = Path(output).expanduser() if output else None
    if output:
        _make_room(output, classifier.classes)
    table = classifier.predict(images, quiet=quiet)
    _show(terminal, classifier, table.dropna().head(_MOST_ROWS_BESIDE_A_FILE if output else len(table)))
    if declined := int((table["warning"] == UNFAMILIAR).sum()):
        terminal.warn(f"Declined: {declined:,} of {counted(len(table), 'image')}. {UNFAMILIAR}")
    if output:
        output.write_bytes(probabilities_to_csv(table).encode())
        terminal.say(f"Wrote {counted(len(table), 'row')} to {output}")
    return table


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
        has_our_warnings = set(table.get("warning", [])) <= {"", UNFAMILIAR, UNREAD}
        has_our_format = has_our_decisions and has_our_warnings and all(f"{float(c):.9g}" == c for c in cells)
        return has_our_format and any(re.search(r"[1-9]\d{7}", cell) for cell in cells)
    except ValueError:
        return False


def _show(terminal: Terminal, classifier: Classifier, table: pd.DataFrame) -> None:
    shown = table[classifier.classes]
    if shown.shape[1] > _MOST_CLASSES_SHOWN:
        shown = pd.DataFrame({"Its probability": [shown.at[row, name] for row, name in table["decision"].items()]})
    rows = [
        [Path(image).name, *(["(declined)"] if warning else [best, *(f"{100 * value:.1f}" for value in values)])]
        for (image, best, warning), values in zip(
            table[["image", "decision", "warning"]].to_numpy(), shown.to_numpy(), strict=True
        )
    ]
    terminal.say(f"{classifier.name}. For research only: this is not a diagnosis.", "bold")
    terminal.say(classifier.reading)
    terminal.table(["Image", "Decision", *(f"{column} %" for column in shown.columns)], rows, left=2)
