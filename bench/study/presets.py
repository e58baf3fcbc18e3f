"""A preset fills in the settings that a study leaves out. Each paper's is in that paper's file."""

from typing import Any

from bench.papers import PAPER_PRESETS
from bench.study.recipe import Recipe, without_tag


def modern(network: str, optimiser: str) -> dict[str, Any]:
    return {
        "colour_constancy": "shades-of-grey",
        "head_lr_factor": 10.0,
        "optimiser": "adamw",
        "learning_rate": 2e-4,
        "weight_decay": 0.05,
        "epochs": 3,
        "schedule": "cosine",
        "augmentation": "eight-views",
        "test_views": 8,
        "priors": "equal",
    }


PRESETS = {"modern": modern, **PAPER_PRESETS}


def complete(given: Recipe) -> Recipe:
    preset = PRESETS[given.preset](without_tag(given.architecture), given.optimiser)
    return given.model_copy(update={key: preset[key] for key in preset.keys() - given.model_fields_set})
