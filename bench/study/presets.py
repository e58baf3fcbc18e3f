"""Each preset is a function from the settings that a study gives to those that it leaves out."""

from collections.abc import Callable
from typing import Any

from bench.study.recipe import Recipe, without_tag

_MAHBOD_FREEZE = {"resnet18": "layer2", "resnet50": "layer3", "densenet121": "features.transition3"}


def modern(given: Recipe) -> dict[str, Any]:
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


def mahbod2020(given: Recipe) -> dict[str, Any]:
    return {
        "colour_constancy": "grey-world",
        "freeze": _MAHBOD_FREEZE.get(without_tag(given.architecture), "auto"),
        "head_units": 64,
        "head_lr_factor": 10.0,
        "learning_rate": 1e-3 if given.optimiser == "sgdm" else 1e-4,
        "weight_decay": 1e-4,
        "epochs": 15,
        "lr_drops": (0.333, 0.666),
        "augmentation": "eight-views",
        "test_views": 8,
    }


def pan2018(given: Recipe) -> dict[str, Any]:
    return {"freeze": "none", "epochs": 15, "lr_drops": (0.666,), "augmentation": "random-crop", "priors": "equal"}


def emuoyibofarhe2020(given: Recipe) -> dict[str, Any]:
    base = without_tag(given.architecture)
    if base == "cnn3":
        return {
            "weights": "random",
            "freeze": "none",
            "head_units": 64,
            "dropout": 0.5,
            "optimiser": "adam",
            "epochs": 20,
        }
    return {
        "freeze": {"vgg16": "features.23", "inception_v3": "Mixed_7a"}.get(base, "auto"),
        "head_units": 256,
        "dropout": 0.5,
        "head_epochs": 10,
        "learning_rate": 1e-4,
        "epochs": 50,
    }


PRESETS: dict[str, Callable[[Recipe], dict[str, Any]]] = {
    "modern": modern,
    "mahbod2020": mahbod2020,
    "pan2018": pan2018,
    "emuoyibofarhe2020": emuoyibofarhe2020,
}


def complete(given: Recipe) -> Recipe:
    preset = PRESETS[given.preset](given)
    return given.model_copy(update={key: preset[key] for key in preset.keys() - given.model_fields_set})
