"""A model's stored test probabilities as an ISIC submission file."""

import pandas as pd

from bench.analysis.predictions import Predictions
from bench.data.formats.isic import ISIC2018_CLASSES
from bench.data.labels import ISIC2017_CLASSES
from bench.data.manifest import isic_ids
from bench.deploy.choosing import find_model
from bench.errors import Refused

_COLUMNS = {frozenset(ISIC2017_CLASSES): ISIC2017_CLASSES[:2], frozenset(ISIC2018_CLASSES): ISIC2018_CLASSES}


def isic_submission(predictions: Predictions, name: str | None) -> tuple[str, str]:
    """The model's name and the text. `predictions` must keep the image that ISIC 2018 asks for but does not score."""
    if predictions.is_sealed:
        raise Refused("a submission needs test predictions; remove data.score_test and run the study again")
    model, ids = find_model(predictions, name), isic_ids(predictions.reported.rows["image"])
    if not (columns := _COLUMNS.get(frozenset(predictions.task.classes))):
        raise Refused(f"a submission needs the classes of ISIC 2017 or 2018, not {', '.join(predictions.task.classes)}")
    if (ids == "").any() or ids.duplicated().any():
        raise Refused("a submission needs test images that each have an ISIC id of their own")
    table = pd.DataFrame(
        model.probabilities["test"].clip(0, 1), pd.Index(ids, name="image"), list(predictions.task.classes)
    )
    return model.name, table[list(columns)].sort_index().to_csv(float_format="%.9f", lineterminator="\n")
