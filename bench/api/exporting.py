"""`bench export`"""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.analysis.predictions import Predictions
from bench.api.studies import open_predictions
from bench.api.terminal import Bars, Terminal
from bench.deploy.choosing import find_model
from bench.deploy.declining import CANNOT_DECLINE
from bench.deploy.submission import isic_submission
from bench.errors import Refused, suggestion
from bench.files import atomic_write
from bench.results import StoredRun
from bench.text import byte_size, counted
from bench.tracking.location import Location
from bench.tracking.store import store_errors

_USUAL_NAMES = {
    "mlflow": "model",
    "onnx": "model.onnx",
    "litert": "model.tflite",
    "web": "app",
    "isic": "submission.csv",
}


@dataclass(frozen=True)
class Export:
    path: Path
    model: str
    size_bytes: int
    difference: float | None = None
    """The largest from PyTorch's probabilities."""
    seconds_per_image: float | None = None


def export(
    study: str | Path,
    format: str = "onnx",
    output: str | Path | None = None,
    *,
    model: str | None = None,
    quiet: bool = False,
) -> Export:
    """Write a model of `study`, a file or name, for use without lesionbench.

    `format` is "mlflow", "onnx", "litert", "web" (an app) or "isic" (a CSV).
    `model` is a run or fusion as the report names it; by default the headline or, for an app, the best model that
    suits a phone. `output` is the file or folder to make, and `quiet` prints nothing. The result has its `path`,
    `model`, `size_bytes` and, except for "isic", the largest `difference` from PyTorch's probabilities and
    `seconds_per_image`. Raises `Refused` if `output` exists, the model cannot take that format, or the format's extra
    is not installed.

    >>> exported = bench.export("study.yaml", "onnx", "model.onnx")
    >>> exported.size_bytes
    """
    if (format := format.lower()) not in _USUAL_NAMES:
        raise Refused(f'there is no format "{format}"; {suggestion(format, _USUAL_NAMES)}')
    path, location, terminal = Path(output or _USUAL_NAMES[format]).expanduser(), Location.current(), Terminal(quiet)
    if path.exists():
        raise Refused(f"{path} exists already; remove it, or name another with --output")
    with store_errors(location):
        reader, predictions = open_predictions(study, location, format == "isic")
        if format == "isic":
            name, text = isic_submission(predictions, model)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
            terminal.say(f"Wrote {path}: {name} on {counted(len(predictions.reported.rows), 'test image')}.")
            return Export(path, name, len(text))
        if format == "mlflow":
            return _write_mlflow(predictions, model, reader.weights, path, terminal)

        from bench.deploy import ensemble, runtimes, web  # they import torch

        if format == "web":
            with atomic_write(path) as draft, Bars(terminal) as bars:
                app, notes = web.write_web(predictions, model, reader.weights, draft, bars.show)
            size = _size(path)
            terminal.say("\n".join([f"Wrote {path}: {app.ensemble.name}, {byte_size(size)}.", *notes]))
            terminal.say(f"Try it with: python -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(path))}")
            return Export(path, app.ensemble.name, size, app.difference, app.seconds)
        module = ensemble.Ensemble(predictions, find_model(predictions, model), reader.weights)
    if not module.declining_runs:
        terminal.warn(CANNOT_DECLINE)
    terminal.say(f"Converting {module.name}...")
    write = {"onnx": runtimes.write_onnx, "litert": runtimes.write_litert}[format]
    with atomic_write(path) as draft:
        difference, seconds = runtimes.verify(module, write(module, draft))
    size = _size(path)
    speed = f"{1000 * seconds:.0f} ms per image on this CPU"
    terminal.say(f"Wrote {path}: {byte_size(size)}, {speed}, within {difference:.0e} of PyTorch.")
    return Export(path, module.name, size, difference, seconds)


def _size(path: Path) -> int:
    """In bytes, of a file or of all that a folder holds."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _write_mlflow(
    predictions: Predictions, name: str | None, weights_of: Callable[[StoredRun], bytes], path: Path, terminal: Terminal
) -> Export:
    model = find_model(predictions, name)

    from bench.deploy.mlflow_model import write_mlflow  # it imports torch

    with atomic_write(path) as draft, Bars(terminal) as bars:
        difference, seconds = write_mlflow(predictions, name, weights_of, draft, bars.show, terminal.warn)
    size = _size(path)
    terminal.say(f"Wrote {path}: {model.name}, {byte_size(size)}, {1000 * seconds:.0f} ms per image on this CPU.")
    terminal.say(f"Serve it with: mlflow models serve --env-manager local --model-uri {shlex.quote(str(path))}")
    return Export(path, model.name, size, difference, seconds)
