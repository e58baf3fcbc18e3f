"""`bench report`"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from bench.analysis.models import Models
from bench.analysis.named_models import HEADLINE, NamedModels
from bench.analysis.predictions import Predictions
from bench.api.nesting import arrange
from bench.api.studies import GivenStudy, open_stored
from bench.api.terminal import Terminal
from bench.data.decoding import Resize
from bench.data.formats import read_manifest
from bench.data.pixels import load_pixels
from bench.data.sources import MissingSource
from bench.errors import Refused, suggestion
from bench.metrics import METRICS
from bench.reporting.blocks import Pictures
from bench.reporting.build import Built, probabilities_table, write_report
from bench.reporting.reuse import current_report
from bench.results import Snapshot, StoredStudy
from bench.study import Study
from bench.text import slug
from bench.tracking import layout
from bench.tracking.browsing import mark_superseded
from bench.tracking.history import record_look
from bench.tracking.location import Location
from bench.tracking.store import store_errors
from bench.tracking.writer import Writer

_GALLERY_SIZE = Resize(256)


@dataclass(frozen=True, repr=False)
class Report:
    folder: Path
    results: dict[str, Any]
    """The content of `results.json`."""
    _stored: Sequence[StoredStudy] = field(compare=False)

    @property
    def html(self) -> Path:
        return self.folder / "report.html"

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The report's tables by name, with the numbers in full."""
        return {name: pd.DataFrame(rows) for name, rows in self.results["tables"].items()}

    def probabilities(self, model: str = HEADLINE) -> pd.DataFrame:
        """Those that a run or fusion was scored on, by its name in the report: image, split, label and each class."""
        predictions, named = self._named_models
        if not (found := named.find(model)):
            known = [HEADLINE, *(each["name"] for each in self.results["models"])]
            raise Refused(f'the report has no run or fusion "{model}"; {suggestion(model, known)}')
        return probabilities_table(predictions, found)

    @cached_property
    def _named_models(self) -> tuple[Predictions, NamedModels]:
        if not (predictions := Predictions(self._stored)).finished:
            raise Refused("the study has no finished run")
        settings = predictions.studies[0].report
        return predictions, NamedModels(predictions, Models(predictions, settings), settings)

    def __repr__(self) -> str:
        score = "no score"
        if (headline := self.results["headline"]) and headline["value"] is not None:
            metric = METRICS[headline["metric"]]
            score = f"{self.results['scored_on']} {metric.name} {metric.scale.text(headline['value'])}"
        return f"<Report of {self.results['study']}: {score}, in {self.html}>"


def report(*studies: GivenStudy | Study, quiet: bool = False) -> Report:
    """Rebuild a report from MLflow, under `reports/`. Several `studies` on the same test images give one report.

    Each is a study's file, dict or name, and `quiet` prints nothing. The result has the `folder`, its `html` file,
    `results` (the content of `results.json`), and `tables` and `probabilities()` as data frames. Raises `Refused` if a
    study has not run, or they cannot share a report.

    >>> report = bench.report("study.yaml")
    >>> report.results["headline"]["value"]
    """
    if not studies:
        raise Refused("name a study file to report on")
    location = Location.current()
    with store_errors(location):
        opened = [open_stored(study, location) for study in studies]
        settings = [Study.model_validate(snapshot.study) for _, snapshot in opened]
        if len({study.name for study in settings}) < len(settings):
            raise Refused("two of these studies have the same name; give each once")
        writers = [Writer.of(reader) for reader, _ in opened]
        stored = [arrange(writer, each) for writer, (_, each) in zip(writers, opened, strict=True)]
        stored = [
            replace(each, looks=record_look(writer, each.snapshot)) if each.probabilities else each
            for each, writer in zip(stored, writers, strict=True)
        ]
        snapshot, first = opened[0][1], settings[0]
        built = current_report(stored, first.report, _pictures(first, snapshot) if first.report.gallery else None)
        folder = Path("reports", "+".join(slug(study.name) for study in settings)[:200]).absolute()
        for path in write_report(built, folder):
            Terminal(quiet).warn(f"A file of yours had a name that the report needs, so it is now {path}")
        if len(studies) == 1:
            _log(writers[0], _keep_predictions(writers[0], stored[0]), built)
    _announce(Terminal(quiet), built, folder)
    return Report(folder, built.results, stored)


def _pictures(study: Study, snapshot: Snapshot) -> Pictures:
    own = snapshot.manifest[~snapshot.manifest["split"].isin(list(study.data.external))]
    contents = dict(zip(own["image"], own["content"], strict=True))

    @cache
    def sources() -> dict[str, Any]:
        rows = read_manifest(study.data, study.seed).rows
        pairs = zip(rows["image"], rows["source"], strict=True)
        return {name: source for name, source in pairs if not isinstance(source, MissingSource)}

    def pictures(names: Sequence[str]) -> list[np.ndarray]:
        if not sources().keys() >= set(names):
            raise Refused("images are missing")
        return list(load_pixels([sources()[name] for name in names], [contents[name] for name in names], _GALLERY_SIZE))

    return pictures


def _keep_predictions(writer: Writer, stored: StoredStudy) -> StoredStudy:
    """Files that were named or changed since the study last ran are stored as another `bench run` would store them."""
    now = stored.snapshot
    if not now.predictions or not (last := writer.snapshot()):
        return stored
    has_same_runs = now.run_id == last.run_id and [run.key for run in now.runs] == [run.key for run in last.runs]
    if has_same_runs and now.predictions != last.predictions:
        mark_superseded(writer, now := writer.log_snapshot(now))
    return replace(stored, snapshot=now)


def _log(writer: Writer, stored: StoredStudy, built: Built) -> None:
    files = {name: built.files[name] for name in ("report.html", "results.json")}
    if stored.fused:
        files[layout.FUSED] = safetensors.numpy.save({key: each.copy("C") for key, each in stored.fused.items()})
    metrics = {}
    if headline := built.results["headline"]:
        files["headline-probabilities.csv"] = built.headline_probabilities
    if headline and built.results["scored_on"] == "test":
        scored = [model for model in built.results["models"] if model["kind"] != "run" and model["test"]]
        scores = {model["name"]: model["test"]["value"] for model in scored}
        values = {f"fusion/{slug(name)}": value for name, value in {**scores, "headline": headline["value"]}.items()}
        values |= {f"external/{slug(name)}": each["value"] for name, each in built.results["external"].items()}
        metrics = {f"{key}/{headline['metric']}": np.nan if value is None else value for key, value in values.items()}
    writer.log_report(stored.snapshot.run_id, files, metrics)


def _announce(terminal: Terminal, built: Built, folder: Path) -> None:
    terminal.say()
    for warning in built.results["warnings"]:
        terminal.warn(warning)
    for sentence in built.results["summary"][: 2 if built.results["external"] else 1]:
        terminal.say(sentence.removeprefix("Result. "), "bold")
    terminal.say(f"Report: {folder / 'report.html'}")
