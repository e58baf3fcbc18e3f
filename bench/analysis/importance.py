"""Which searched settings moved the validation score."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bench.results import Trial
from bench.study import Study

FEWEST_TRIALS = 8


def importances(study: Study, trials: Sequence[Trial]) -> dict[str, float]:
    """Each setting's share of what a random forest explains of the trials' ranks, largest first.

    Pruned and failed trials rank below the complete ones: leaving them out would hide the settings that do most harm.
    """
    ended = [trial for trial in trials if trial.state != "running"]
    scores = [(trial.state == "complete") + (trial.score or 0) for trial in ended]
    if len(ended) < FEWEST_TRIALS or len(set(scores)) < 2 or not study.search:
        return {}
    from sklearn.ensemble import RandomForestRegressor  # slow to import

    table = pd.DataFrame([trial.choices for trial in ended])
    parts = {
        name: pd.get_dummies(values) if name in study.sweep else values.rank().to_frame()
        for name, values in table.items()
        if values.nunique() > 1
    }
    if len(parts) < 2:  # a single setting's share would always be 100%
        return {}
    forest = RandomForestRegressor(200, min_samples_leaf=2, random_state=0)
    forest.fit(np.hstack(list(parts.values())), pd.Series(scores).rank())
    owners = [name for name, part in parts.items() for _ in part.columns]
    shares = pd.Series(forest.feature_importances_).groupby(owners).sum()
    return shares.sort_values(ascending=False).to_dict() if shares.any() else {}
