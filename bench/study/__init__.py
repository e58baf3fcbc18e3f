"""The study file: YAML to frozen, typed settings, and the cells that it asks for."""

from bench.study.cells import Cell
from bench.study.data import DataSettings, SourceSettings
from bench.study.loading import load_study
from bench.study.recipe import Recipe
from bench.study.schema import FusionSettings, ReportSettings, Study
from bench.study.search import SearchSettings

__all__ = [
    "Cell",
    "DataSettings",
    "FusionSettings",
    "Recipe",
    "ReportSettings",
    "SearchSettings",
    "SourceSettings",
    "Study",
    "load_study",
]
