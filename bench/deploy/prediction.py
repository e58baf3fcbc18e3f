"""Probabilities for new images, by the very code that scored the study's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bench.analysis.models import Model
from bench.analysis.predictions import Predictions
from bench.data.dataset import Dataset, wanted_resizes
from bench.data.pixels import Facts, inspect_each
from bench.data.sources import Source
from bench.deploy.choosing import as_trained, find_model
from bench.deploy.declining import CANNOT_DECLINE
from bench.deploy.table import in_place, report_unread
from bench.errors import Refused
from bench.results import Audit, StoredRun
from bench.training.job import Images, RunFailed, ScoreJob, Silence
from bench.training.memory import imports_set_aside
from bench.training.selection import Warn, choose_device
from bench.training.trainer import Trainer


@imports_set_aside()
def predict_images(
    predictions: Predictions,
    name: str | None,
    sources: Sequence[Source],
    weights_of: Callable[[StoredRun], bytes],
    device: str,
    advance: Callable[[str, float], None],
    warn: Warn,
    precision: str | None = None,
) -> tuple[Model, np.ndarray, list[str]]:
    """The model, its (image, class) probabilities as they are scored, and warnings. An unread image has NaN."""
    model = find_model(predictions, name)
    if model.rule.needs_metadata:
        raise Refused(f'"{model.name}" needs each image\'s metadata, which a file does not bring; choose another')
    recipes = as_trained(model, predictions.sources)
    if precision:
        recipes = {member: recipe.model_copy(update={"precision": precision}) for member, recipe in recipes.items()}
    seen, also = wanted_resizes(recipes.values())
    outcomes = inspect_each(sources, [*seen, *also], lambda done, total: advance("Decoding", done / total))
    readable = {index: facts for index, facts in enumerate(outcomes) if isinstance(facts, Facts)}
    report_unread([outcome for outcome in outcomes if isinstance(outcome, str)], len(sources), warn)
    rows = pd.DataFrame(readable.values(), columns=list(Facts._fields))
    rows = rows.assign(source=[sources[index] for index in readable], split="test")
    trainer = Trainer(Dataset(rows, predictions.task, Audit(), (*seen, *also), ()), choose_device(device, warn))

    images = Images("test", np.arange(len(rows)))
    found = {member: np.zeros((len(rows), len(predictions.task.classes))) for member in recipes}
    by_group = sorted(recipes, key=lambda member: str(recipes[member].group_key))
    work = [(member, run) for member in by_group for run in member.runs]
    distances: list[np.ndarray] = []
    try:
        for done, (member, run) in enumerate(work):
            advance(f"Model {done + 1} of {len(work)}", done / len(work))
            trained = member.class_counts > 0
            job = ScoreJob(recipes[member], int(trained.sum()), weights_of(run), {"test": images}, run.fingerprint)
            outcome = trainer.run(replace(job, wants_unfamiliarity=True), Silence())
            found[member][:, trained] += outcome.probabilities["test"] / len(member.runs)
            distances += outcome.unfamiliarity.values()
    except RunFailed as failure:
        raise Refused(f"{model.name} cannot predict: {failure}") from None
    finally:
        trainer.release()
    if not distances:
        warn(CANNOT_DECLINE)
    unfamiliarity = np.mean(distances, axis=0) if distances else np.zeros(len(rows))
    return model, *in_place(model.apply(found), unfamiliarity, list(readable), len(sources))
