"""`bench.load`. torch is imported as late as can be, and MLflow only for a study."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bench.api.images import Images, find_images
from bench.api.terminal import Bars, Terminal
from bench.data.sources import Source
from bench.deploy.declining import CANNOT_DECLINE
from bench.deploy.table import report_unread, require_free_columns, to_table
from bench.errors import Refused
from bench.study import Study


class Classifier(ABC):
    """A trained model, from a study or from an exported folder."""

    name: str
    classes: list[str]
    reading: str
    """How to read its decision and its probabilities."""
    _study: Study | None = None

    def predict(self, images: Images, *, quiet: bool = True) -> pd.DataFrame:
        """The table of `bench.predict`, for anything that it takes. Without `quiet`, progress is shown."""
        if not (found := find_images(images, self._study)):
            raise Refused("name an image, or a folder of images")
        with Bars(terminal := Terminal(quiet)) as bars:
            table = self._classify([source for _, source in found], bars, terminal)
        table.insert(0, "image", [name or f"image {number}" for number, (name, _) in enumerate(found)])
        return table

    @property
    @abstractmethod
    def module(self) -> Any:
        """A torch module with the inputs and outputs of the ONNX export. Raises `Refused` if that would."""

    @abstractmethod
    def _classify(self, sources: Sequence[Source], bars: Bars, terminal: Terminal) -> pd.DataFrame: ...

    def __repr__(self) -> str:
        return f"<Classifier {self.name!r} of {len(self.classes)} classes>"


def load(study: str | Path, *, model: str | None = None, device: str = "auto") -> Classifier:
    """A model of `study`: a file, a name, or the folder of an exported MLflow model.

    `model` and `device` are as for `predict`. The result has a `name`, `classes`, `predict(images)` and, for networks
    and their weighted means, a torch `module`. A folder's model stays in memory, so it answers repeated calls soonest.
    Raises `Refused` if there is no such study or model, or if a folder is given with a `model` or a GPU.

    >>> classifier = bench.load("model/")
    >>> classifier.predict(["one.jpg", "two.jpg"])
    """
    if not isinstance(study, str | Path) or not ((folder := Path(study).expanduser()) / "MLmodel").is_file():
        return _FromStudy(study, model, device)
    if model is not None or device not in ("auto", "cpu"):
        raise Refused(f"{folder} is one exported model, which runs on the CPU; to choose either, give the study")
    return _FromFolder(folder)


class _FromStudy(Classifier):
    def __init__(self, study: str | Path, model: str | None, device: str) -> None:
        from bench.api.studies import open_predictions
        from bench.deploy.choosing import find_model
        from bench.tracking.location import Location
        from bench.tracking.store import store_errors

        self._location, self._asked, self._device = Location.current(), model, device
        with store_errors(self._location):
            self._reader, self._predictions = open_predictions(study, self._location)
        self._model, self._study = find_model(self._predictions, model), self._predictions.studies[0]
        self.name, self.classes = self._model.name, list(self._predictions.task.classes)
        self.reading = f"{self._model.decision_rule} {self._model.risk_basis}"
        require_free_columns(self.classes)

    @cached_property
    def module(self) -> Any:
        from bench.deploy.ensemble import Ensemble

        return Ensemble(self._predictions, self._model, self._weights)

    def _classify(self, sources: Sequence[Source], bars: Bars, terminal: Terminal) -> pd.DataFrame:
        from bench.deploy.prediction import predict_images

        model, scored, warnings = predict_images(
            self._predictions, self._asked, sources, self._weights, self._device, bars.show, terminal.warn
        )
        return to_table(self.classes, scored, model.risks(scored), warnings)

    def _weights(self, run: Any) -> bytes:
        from bench.tracking.store import store_errors

        with store_errors(self._location):
            return self._reader.weights(run)


class _FromFolder(Classifier):
    def __init__(self, folder: Path) -> None:
        from bench.deploy.saved import DATA, SavedModel

        if not (folder / DATA).is_dir():
            raise Refused(f"{folder} is an MLflow model, but not one that `bench export` wrote")
        self._saved = SavedModel(folder / DATA)
        self.name, self.classes, self.reading = (self._saved.index[key] for key in ("model", "classes", "reading"))

    @cached_property
    def module(self) -> Any:
        return self._saved.module()

    def _classify(self, sources: Sequence[Source], bars: Bars, terminal: Terminal) -> pd.DataFrame:
        table, problems = self._saved.classify(sources, bars.show)
        report_unread(problems, len(sources), terminal.warn)
        if not self._saved.declining_runs:
            terminal.warn(CANNOT_DECLINE)
        return table
