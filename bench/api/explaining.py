"""`bench explain`"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bench.analysis.models import Model
from bench.analysis.predictions import Predictions
from bench.api.images import Images, find_images
from bench.api.studies import open_predictions
from bench.api.terminal import Bars, Terminal
from bench.deploy.choosing import find_model
from bench.deploy.explanation import MARK, Case, to_page
from bench.deploy.own_images import with_sources
from bench.errors import Refused
from bench.files import atomic_write
from bench.text import counted
from bench.tracking.location import Location
from bench.tracking.store import store_errors

_ERRORS_PER_CLASS = 4
_MOST_IMAGES = 200


@dataclass(frozen=True)
class Explanation:
    path: Path
    model: str
    images: list[str]
    heat_maps: list[np.ndarray]
    """For each image, (height, width) weights over the whole picture, which sum to 1."""


def explain(
    study: str | Path, *images: Images, model: str | None = None, output: str | Path | None = None, quiet: bool = False
) -> Explanation:
    """Write one page with each image, its heat map and its probabilities, by a model of `study`, a file or name.

    `images` are as for `predict`; by default, the most confident errors of each class among the reported images.
    `model` is a run or fusion as the report names it; by default, the headline. `output` is the page to write, by
    default explanation.html, and `quiet` prints nothing. The result has the page's `path`, the `model`, the names of
    the `images`, and their `heat_maps`. Raises `Refused` if the model has no network, the images cannot be found or are
    over 200, or `output` is another kind of file.

    >>> bench.explain("study.yaml", "photo.jpg").heat_maps[0].shape
    """
    path, location, terminal = Path(output or "explanation.html").expanduser(), Location.current(), Terminal(quiet)
    if path.exists() and not _is_our_page(path):
        raise Refused(f"{path} exists, and is not a page of bench explain; name another with --output")
    with store_errors(location), Bars(terminal) as bars:
        reader, predictions = open_predictions(study, location)
        chosen, classes = find_model(predictions, model), predictions.task.classes
        found = find_images(images, predictions.studies[0])
        if images and not found:
            raise Refused("name an image, or a folder of images")
        if len(found) > _MOST_IMAGES:
            raise Refused(f"{len(found):,} images are too many for one page; name at most {_MOST_IMAGES}")

        from bench.deploy import heat, prediction  # they import torch

        runs = heat.explained_runs(chosen)
        if images:
            named = [(name or f"image {number}", source) for number, (name, source) in enumerate(found)]
            rows, notes = pd.DataFrame(named, columns=["image", "source"]).assign(label=""), list[str]()
            _, scored, rows["warning"] = prediction.predict_images(
                predictions, model, rows["source"].tolist(), reader.weights, "auto", bars.show, terminal.warn
            )
            is_read = ~np.isnan(scored).any(1)
            rows, scored = rows[is_read], scored[is_read]
        else:
            rows, scored, notes = _surest_errors(predictions, chosen)
        called = scored.argmax(1).tolist()
        frames, maps = heat.heat_maps(predictions, chosen, reader.weights, rows["source"].tolist(), called, bars.show)
    if len(runs) < len(chosen.members):
        notes.append(f"The maps come from {len(runs)} of its {len(chosen.members)} members.")
    risks = pd.DataFrame(chosen.risks(scored), columns=list(classes)).to_dict("records")
    cases = [
        Case(Path(row.image).name, frames[at], maps[at], risks[at], classes[called[at]], row.label, row.warning)
        for at, row in enumerate(rows.itertuples())
    ]
    with atomic_write(path) as draft:
        draft.write_text(to_page(predictions.studies[0].name, chosen, notes, cases), encoding="utf-8")
    terminal.say(" ".join([f"Wrote {path}: {chosen.name} on {counted(len(cases), 'image')}.", *notes]))
    return Explanation(path, chosen.name, rows["image"].tolist(), maps)


def _surest_errors(predictions: Predictions, model: Model) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """Their rows, their stored probabilities, and a sentence on them."""
    split, name = predictions.reported, predictions.reported_split
    scored = model.probabilities[name]
    rows = split.rows.reset_index(drop=True).assign(warning="", truth=split.truth.labels, doubt=-scored.max(1))
    wrong = rows[scored.argmax(1) != rows["truth"]]
    if wrong.empty:
        raise Refused(f'"{model.name}" makes no error on the {name} images; name the images to explain')
    surest = wrong.sort_values("doubt", kind="stable").groupby("truth").head(_ERRORS_PER_CLASS).head(_MOST_IMAGES)
    if (rows := with_sources(predictions, surest.sort_values("truth", kind="stable"))).empty:
        raise Refused("the study's images are no longer at data.path; put them back, or name the images to explain")
    count = f"It is wrong on {len(wrong):,} of {counted(len(scored), f'{name} image')}"
    note = f"{count}, and these are its most confident errors in each class."
    gone = [f"Left out: {len(surest) - len(rows)} whose file is gone or changed."] if len(rows) < len(surest) else []
    return rows, scored[rows.index], [note, *gone]


def _is_our_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.read(200)
