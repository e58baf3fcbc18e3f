"""A model's stored test probabilities as an ISIC submission file."""

import pandas as pd

from bench.analysis.predictions import Predictions
from bench.data.formats.isic import challenge_task
from bench.data.manifest import isic_ids
from bench.deploy.choosing import find_model
from bench.errors import Refused


def isic_submission(predictions: Predictions, name: str | None) -> tuple[str, str]:
    """The model's name and the file's text. `predictions` must keep ISIC 2018's unscored image, which it needs."""
    if predictions.is_sealed:
        raise Refused("a submission needs test predictions; remove data.score_test and run the study again")
    model, ids = find_model(predictions, name), isic_ids(predictions.reported.rows["image"])
    classes = list(predictions.task.classes)
    if not (task := challenge_task(classes)) or set(task.classes) != set(classes):
        raise Refused(f"a submission needs the classes of ISIC 2017 or 2018, not {', '.join(classes)}")
    if (ids == "").any() or ids.duplicated().any():
        raise Refused("a submission needs test images that each have an ISIC id of their own")
    table = pd.DataFrame(model.probabilities["test"].clip(0, 1), pd.Index(ids, name="image"), classes)
    return model.name, table[list(task.scored)].sort_index().to_csv(float_format="%.9f", lineterminator="\n")
