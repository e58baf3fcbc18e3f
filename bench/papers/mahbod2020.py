"""Mahbod et al.: the effect of image size, and a fusion in three levels, on ISIC 2017."""

from typing import Any

from bench.papers.record import Paper, Publication, PublishedResult, Setup

_SOURCE = Publication(
    citation="Mahbod, Schaefer, Wang, Ecker, Dorffner and Ellinger, ICPR 2020, arXiv 2006.14715",
    authors="Mahbod et al.",
    split="isic2017-test",
    metric="auc",
    extra_data="187 images",
    hardware="one GTX 1070",
)
_FREEZE = {"resnet18": "layer2", "resnet50": "layer3", "densenet121": "features.transition3"}
_REPEATED_ROW = (
    "The 768 px row is as printed. It repeats the ResNet-50 row of Table II, and the paper's text says 92.52."
)
_TIMES_NOTE = (
    "Paper: Table VI of Mahbod et al., on one GTX 1070, with MATLAB, 15 epochs and 2,187 images. "
    "A ratio between the two mixes hardware, software and any departure from the recipe."
)


def preset(network: str, optimiser: str) -> dict[str, Any]:
    return {
        "colour_constancy": "grey-world",
        "freeze": _FREEZE.get(network, "auto"),
        "head_units": 64,
        "head_lr_factor": 10.0,
        "learning_rate": 1e-3 if optimiser == "sgdm" else 1e-4,
        "weight_decay": 1e-4,
        "epochs": 15,
        "lr_drops": (0.333, 0.666),
        "augmentation": "eight-views",
        "test_views": 8,
    }


def _cell(table: str, where: dict[str, object], **fields: object) -> PublishedResult:
    return _SOURCE.row(table=table, where={"method": "finetune", **where}, **fields)


def _row(
    table: str, mean: float, melanoma: float, keratosis: float, name: str = "", note: str = "", **where: object
) -> PublishedResult:
    classes = {"melanoma": melanoma, "seborrheic_keratosis": keratosis}
    return _cell(table, where, value=mean, classes=classes, name=name, note=note)


def _quoted(name: str, extra_data: str, mean: float | None, **classes: float) -> PublishedResult:
    source = {"citation": "as quoted in Table V of Mahbod et al. 2020", "hardware": "not stated"}
    return _SOURCE.row(table="V", name=name, extra_data=extra_data, value=mean, classes=classes, **source)


_MINUTES = {
    "resnet18": {64: 102, 128: 110, 224: 155, 448: 197, 768: 520},
    "resnet50": {64: 140, 128: 177, 224: 230, 448: 320, 768: 825},
    "densenet121": {64: 302, 128: 355, 224: 760, 448: 880, 768: 2150},
}
_TABLES = {
    "optimiser": [
        _row("I", 89.38, 85.78, 92.99, architecture="resnet18", resolution=128, optimiser="sgdm"),
        _row("I", 88.99, 84.84, 93.14, architecture="resnet18", resolution=128, optimiser="rmsprop"),
        _row("I", 89.01, 85.15, 92.86, architecture="resnet18", resolution=128, optimiser="adam"),
        _row("I", 88.86, 85.64, 92.08, architecture="resnet50", resolution=128, optimiser="sgdm"),
        _row("I", 88.12, 84.74, 91.5, architecture="resnet50", resolution=128, optimiser="rmsprop"),
        _row("I", 87.97, 83.94, 92.0, architecture="resnet50", resolution=128, optimiser="adam"),
        _row("I", 88.06, 84.47, 91.64, architecture="densenet121", resolution=128, optimiser="sgdm"),
        _row("I", 89.15, 84.84, 93.46, architecture="densenet121", resolution=128, optimiser="rmsprop"),
        _row("I", 89.36, 85.8, 92.92, architecture="densenet121", resolution=128, optimiser="adam"),
    ],
    "level 1": [
        _row("II", 84.21, 78.86, 89.55, architecture="resnet18", resolution=64),
        _row("II", 82.99, 78.44, 87.54, architecture="resnet50", resolution=64),
        _row("II", 83.75, 79.21, 88.29, architecture="densenet121", resolution=64),
        _row("II", 89.42, 85.46, 93.39, architecture="resnet18", resolution=128),
        _row("II", 89.06, 85.64, 92.48, architecture="resnet50", resolution=128),
        _row("II", 89.45, 85.53, 93.36, architecture="densenet121", resolution=128),
        _row("II", 89.59, 85.37, 93.81, architecture="resnet18", resolution=224),
        _row("II", 88.92, 85.06, 92.77, architecture="resnet50", resolution=224),
        _row("II", 89.72, 86.3, 93.13, architecture="densenet121", resolution=224),
        _row("II", 92.37, 89.2, 95.54, architecture="resnet18", resolution=448),
        _row("II", 90.31, 85.58, 95.03, architecture="resnet50", resolution=448),
        _row("II", 89.76, 86.11, 93.41, architecture="densenet121", resolution=448),
        _row("II", 92.37, 88.89, 95.85, architecture="resnet18", resolution=768),
        _row("II", 92.17, 88.7, 95.64, architecture="resnet50", resolution=768),
        _row("II", 89.8, 85.43, 94.16, architecture="densenet121", resolution=768),
    ],
    "level 2": [
        _row("III", 92.69, 89.12, 96.26, architecture="resnet18"),
        _row("III", 92.27, 88.5, 96.03, architecture="resnet50"),
        _row("III", 91.73, 87.69, 95.77, architecture="densenet121"),
    ],
    "level 3": [_row("III", 92.86, 89.16, 96.57, name="Mahbod et al., three-level fusion of 108 models")],
    "all networks": [
        _row("IV", 85.13, 80.59, 89.67, resolution=64),
        _row("IV", 90.32, 86.39, 94.26, resolution=128),
        _row("IV", 90.64, 86.86, 94.42, resolution=224),
        _row("IV", 92.52, 88.99, 96.05, resolution=448),
        _row("IV", 92.17, 88.7, 95.64, resolution=768, note=_REPEATED_ROW),
    ],
    "overall": [
        _quoted("Matsunaga et al. (challenge winner)", "1,444 images", 91.1, melanoma=86.8, seborrheic_keratosis=95.3),
        _quoted("Gonzalez-Diaz (challenge, second)", "900 images", 91.0, melanoma=85.6, seborrheic_keratosis=96.5),
        _quoted("Menegola et al. (challenge, third)", "7,544 images", 90.8, melanoma=87.4, seborrheic_keratosis=94.3),
        _quoted("Mahbod et al. (earlier work)", "187 images", 91.4, melanoma=87.3, seborrheic_keratosis=95.5),
        _quoted("Zhang et al.", "1,320 images", 91.7, melanoma=87.5, seborrheic_keratosis=95.8),
        _quoted("Yan et al.", "not stated", None, melanoma=88.3),
        _quoted("Guo et al.", "not stated", 91.7, melanoma=87.4, seborrheic_keratosis=95.9),
    ],
    "time": [
        _cell("VI", {"architecture": network, "resolution": side}, others={"minutes": minutes}, note=_TIMES_NOTE)
        for network, times in _MINUTES.items()
        for side, minutes in times.items()
    ],
}
_SETUP = Setup(
    values={"head_std": [1.0], "batch_size": [16, 32, 64]},
    remarks={
        "batch_size": "The paper's batch size varies with the network and the resolution, from 16 to 64.",
        "colour_constancy": "Colour constancy follows the resizing, where the paper applies it first.",
    },
    grid={
        "architecture": ["resnet18", "resnet50", "densenet121"],
        "resolution": [64, 128, 224, 448, 768],
        "optimiser": ["sgdm", "rmsprop", "adam"],
    },
    repeats=3,
    training_images=2187,
    extra_melanomas=True,
    shortest_side=540,
    weight_tag=".tv_in1k",
)
# The paper leaves its smallest size, 64 px, out of levels 2 and 3.
PAPER = Paper(_SOURCE, _TABLES, preset, _SETUP, smallest_fused=65, is_reference=True)
