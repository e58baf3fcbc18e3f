"""Pan and Xia: Fisher vectors of a ResNet's features, on ISIC 2018."""

from typing import Any

from bench.papers.record import Paper, Publication, PublishedResult, Setup

_SOURCE = Publication(
    citation="Pan and Xia, Residual Network based Aggregation Model for Skin Lesion Classification, ISIC 2018 Task 3",
    authors="Pan and Xia",
    split="isic2018-validation",
    metric="balanced-accuracy",
    extra_data="none",
)


def preset(network: str, optimiser: str) -> dict[str, Any]:
    return {"freeze": "none", "epochs": 15, "lr_drops": (0.666,), "augmentation": "random-crop", "priors": "equal"}


def _row(network: str, method: str, value: float, name: str = "") -> PublishedResult:
    return _SOURCE.row(table="1", where={"architecture": network, "method": method}, value=value, name=name)


_TABLE_1 = [
    _row("resnet50", "fisher", 78.5),
    _row("resnet50", "finetune", 82.4),
    _row("resnet50", "finetune-fisher", 90.4, name="Fine-tuned ResNet-50 with Fisher vectors"),
    _row("resnet101", "fisher", 74.9),
    _row("resnet101", "finetune", 87.7),
    _row("resnet101", "finetune-fisher", 88.4),
    _row("resnet152", "fisher", 78.1),
    _row("resnet152", "finetune", 82.2),
    _row("resnet152", "finetune-fisher", 85.0),
]
_SETUP = Setup(
    "By design: probabilities are for equal class priors, and the SVM's cost and class weights, "
    "the batch size and the weight decay, which the paper does not give, are ours.",
    training_images=10_015,
    image_size=(600, 450),
)
PAPER = Paper(_SOURCE, {"level 1": _TABLE_1}, preset, _SETUP)
