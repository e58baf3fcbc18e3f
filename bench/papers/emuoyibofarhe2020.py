"""Emuoyibofarhe et al.: three networks for a smartphone, with and without augmentation."""

from typing import Any

from bench.papers.record import Paper, Publication, PublishedResult, Setup

_SOURCE = Publication(
    citation="Emuoyibofarhe, Ajisafe, Babatunde and Meinel, IJIEEB 12(2), 2020, doi:10.5815/ijieeb.2020.02.04",
    authors="Emuoyibofarhe et al.",
    split="emuoyibofarhe2020-test",
    metric="accuracy",
    extra_data="none",
    hardware="one K80",
)
_TRAINING = "its training images"
_NOTE = "Paper: Tables 2 to 5 of Emuoyibofarhe et al., for context only: their split is unpublished."


def preset(network: str, optimiser: str) -> dict[str, Any]:
    if network == "cnn3":
        return {
            "weights": "random",
            "freeze": "none",
            "head_units": 64,
            "dropout": 0.5,
            "optimiser": "adam",
            "epochs": 20,
        }
    return {
        "freeze": {"vgg16": "features.23", "inception_v3": "Mixed_7a"}.get(network, "auto"),
        "head_units": 256,
        "dropout": 0.5,
        "head_epochs": 10,
        "learning_rate": 1e-4,
        "epochs": 50,
    }


def _row(
    table: int, network: str, accuracy: float, loss: float, sensitivity: float, precision: float, **rest: str
) -> PublishedResult:
    others = {"loss": loss, "sensitivity": sensitivity, "precision": precision}
    return _SOURCE.row(table=table, where={"architecture": network}, value=accuracy, others=others, note=_NOTE, **rest)


_TABLES = {
    "train": [
        _row(2, "cnn3", 96.5, 0.1, 94.86, 98.08, split=_TRAINING),
        _row(2, "vgg16", 96.14, 0.14, 94.42, 97.78, split=_TRAINING),
        _row(2, "inception_v3", 84.71, 0.35, 81.57, 87.04, split=_TRAINING),
    ],
    "test": [
        _row(3, "cnn3", 67.5, 2.38, 65.67, 68.17),
        _row(3, "vgg16", 73.82, 0.78, 76.01, 72.84),
        _row(3, "inception_v3", 76.48, 0.58, 72.0, 78.97),
    ],
    "train, augmented": [
        _row(4, "cnn3", 83.57, 0.37, 73.71, 91.81, split=_TRAINING),
        _row(4, "vgg16", 86.5, 0.25, 86.03, 86.92, split=_TRAINING),
        _row(4, "inception_v3", 90.0, 0.23, 89.51, 90.3, split=_TRAINING),
    ],
    "test, augmented": [
        _row(5, "cnn3", 71.17, 0.94, 67.67, 72.76, name="Three-layer CNN with augmentation"),
        _row(5, "vgg16", 76.67, 0.75, 78.0, 75.97, name="VGG16 with augmentation"),
        _row(5, "inception_v3", 81.0, 0.49, 84.33, 79.06, name="Inception v3 with augmentation"),
    ],
}
_SETUP = Setup(
    "Other images and another split: the paper's are unpublished.",
    values={"augmentation": ["none", "random-affine"]},
    unstated=["head_units", "dropout", "batch_size", "head_epochs"],
)
PAPER = Paper(_SOURCE, _TABLES, preset, _SETUP)
