"""Probabilities for new images, by the very code that scored the study's own."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bench.analysis.metrics import Truth
from bench.analysis.models import Model, Models
from bench.analysis.pool import Member, Pool, Split
from bench.data.dataset import Dataset, wanted_squares
from bench.data.pixels import Facts, inspect_images
from bench.data.sources import FileSource, weights_identity
from bench.errors import Refused, suggestion
from bench.results import Audit, StoredRun
from bench.study import Recipe, ReportSettings
from bench.training.device import choose_device
from bench.training.job import Images, Job, RunFailed, Silence
from bench.training.trainer import Trainer

_NEW = "new"


def predict_images(
    pool: Pool,
    settings: ReportSettings,
    name: str | None,
    paths: Sequence[Path],
    weights_of: Callable[[StoredRun], bytes],
    device: str,
    advance: Callable[[str, float], None],
) -> tuple[str, np.ndarray]:
    """The model's name, and its (image, class) probabilities."""
    model = _find(Models(pool, settings), name)
    if model.strategy == "stacking-metadata":
        raise Refused(f'"{model.name}" needs each image\'s metadata, which a file does not bring; choose another')
    recipes = {member: _as_trained(member) for member in model.members}
    seen, also = wanted_squares(recipes.values())
    sources = [FileSource(str(path)) for path in paths]
    facts = inspect_images(sources, [*seen, *also], lambda done, total: advance("Decoding", done / total))
    rows = pd.DataFrame(facts, columns=list(Facts._fields)).assign(source=sources, split=_NEW)
    trainer = Trainer(Dataset(rows, pool.task, Audit(), (*seen, *also), False), choose_device(device))

    # The new images become one more split, so that fusing them is the report's fusion. Unused members get a blank.
    images, shape = Images(_NEW, np.arange(len(rows))), (len(rows), len(pool.task.classes))
    blank = pd.DataFrame("", rows.index, pool.test.metadata.columns)
    pool.splits[_NEW] = Split(rows, blank, Truth(pool.task, np.zeros(0, int)))
    for member in pool.finished:
        member.probabilities[_NEW] = np.zeros(shape) if member in recipes else np.full(shape, 1 / shape[1])
    by_group = sorted(model.members, key=lambda member: str(recipes[member].group_key))
    work = list(itertools.chain.from_iterable(((member, run) for run in member.runs) for member in by_group))
    try:
        for done, (member, run) in enumerate(work):
            advance(f"Model {done + 1} of {len(work)}", done / len(work))
            trained = member.class_counts > 0
            job = Job(recipes[member], 0, int(trained.sum()), images, np.zeros(0, int), {_NEW: images}, weights_of(run))
            member.probabilities[_NEW][:, trained] += trainer.run(job, Silence()).probabilities[_NEW] / len(member.runs)
    except RunFailed as failure:
        raise Refused(f"{model.name} cannot predict: {failure}") from None
    finally:
        trainer.release()
    return model.name, _find(Models(pool, settings), name).probabilities[_NEW]


def _find(models: Models, name: str | None) -> Model:
    if name is None:
        return models.headline
    known = {model.name: model for model in (*models.fusions, *models.level1, *models.level2, *models.runs)}
    for candidate, model in known.items():
        if candidate.casefold() == name.casefold():
            return model
    raise Refused(f'the report has no run or fusion "{name}"; {suggestion(name, known, 4)}')


def _as_trained(member: Member) -> Recipe:
    """The frozen layers are not stored, so they must come from the same weights as in training."""
    recipe, known = member.recipe, member.runs[0].provenance
    changes = {"freeze": known.get("frozen_through", recipe.freeze)}
    if recipe.weights == "pretrained":
        changes["architecture"] = known["weight_tag"]
    if recipe.weights_file and weights_identity(Path(recipe.weights_file)) != known["weight_tag"]:
        raise Refused(f"{recipe.weights_file} has changed since the study ran; put the old file back, or run it again")
    return recipe.model_copy(update=changes)
