"""Find a stored study's own images again."""

import pandas as pd

from bench.analysis.predictions import Predictions
from bench.data.formats import read_manifest
from bench.data.pixels import contents_of
from bench.errors import Refused


def with_sources(predictions: Predictions, rows: pd.DataFrame) -> pd.DataFrame:
    """Those of the stored `rows` whose file is still at `data.path`, unchanged, each with its `source`."""
    study = predictions.studies[0]
    try:
        found = read_manifest(study.data, study.seed).rows.drop_duplicates("image").set_index("image")["source"]
    except Refused:
        found = pd.Series()
    rows = rows.assign(source=rows["image"].map(found)).dropna(subset="source")
    return rows[rows["content"].to_numpy() == contents_of(rows["source"].tolist())]
