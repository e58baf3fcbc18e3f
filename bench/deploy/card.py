"""What every export says of itself: its classes, thresholds and provenance, and a model card in plain text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.analysis.evaluation import Evaluation
from bench.analysis.history import History
from bench.analysis.models import Model
from bench.analysis.predictions import Predictions
from bench.deploy.declining import CANNOT_DECLINE, UNFAMILIAR
from bench.metrics import metric_name
from bench.text import counted, joined, listed
from bench.version import __version__

CARD = "model-card.txt"
# A list, so that nothing that names a user or a path leaves the store.
_PROVENANCE = ("weight_tag", "data_hash", "seed", "precision", "version.torch", "version.timm")


def describe(predictions: Predictions, model: Model, can_decline: bool) -> dict[str, Any]:
    runs = [
        {"name": predictions.member_name(member), "run_id": run.run_id, "key": run.key}
        | {key: value for key, value in run.provenance.items() if key in _PROVENANCE}
        for member in model.members
        for run in member.runs
    ]
    return {
        "model": model.name,
        "classes": predictions.task.classes,
        "outputs": {
            "probabilities": model.risk_basis,
            "decision": f"A position in classes. {model.decision_rule}",
            "unfamiliarity": "Above 1, show the warning and no class." if can_decline else CANNOT_DECLINE,
        },
        "priors": model.prevalence.tolist(),
        "thresholds": _thresholds(model).tolist(),
        "warning": UNFAMILIAR if can_decline else None,
        "provenance": {"study": predictions.studies[0].name, "lesionbench": __version__, "runs": runs},
        "card": card(predictions, model, can_decline),
    }


def card(predictions: Predictions, model: Model, can_decline: bool) -> str:
    study, classes = predictions.studies[0], predictions.task.classes
    networks = dict.fromkeys(
        f"{predictions.text('architecture', m.recipe.architecture)} ({m.recipe.kind.title})" for m in model.members
    )
    formats = dict.fromkeys(source.format for source in (study.data, *study.data.also))
    counts = [f"{count:,} {name}" for name, count in zip(classes, model.first.class_counts, strict=True)]
    thresholds = [f"{name} {value:.3g}" for name, value in zip(classes, _thresholds(model), strict=True)]
    sections = {
        model.name: [
            f'From the study "{study.name}", by lesionbench {__version__}.',
            f"It has {counted(len(model.members), 'member')}: {listed(list(networks))}.",
        ],
        "Data": [f"It was trained on images in the format {joined(list(formats))}: {listed(counts)}."],
        "Scores": list(_scores(predictions, model)),
        "Decision": [
            f"{model.decision_rule} {model.risk_basis}",
            f"That is the class whose probability is the largest multiple of its threshold: {listed(thresholds)}.",
        ],
        "Limits": list(_limits(predictions, can_decline)),
    }
    return "\n".join("\n".join([title, "-" * len(title), *lines, ""]) for title, lines in sections.items())


def _thresholds(model: Model) -> np.ndarray:
    """With two classes, a class is called when its probability is above its own."""
    return model.risk_factors / model.risk_factors.sum()


def _scores(predictions: Predictions, model: Model) -> Iterator[str]:
    task, scale = predictions.task, predictions.scale
    for name, split in predictions.splits.items():
        score = Evaluation(name, split, predictions.studies[0].report.resamples).score(model)
        low, high = map(scale.text, score.interval)
        interval = f"95% CI {low} to {high}" if score.is_supported else "too few cases for an interval"
        called, labels = model.probabilities[name].argmax(1), split.truth.labels
        found = [
            f"{(called[labels == k] == k).sum():,} of {(labels == k).sum():,} {task.classes[k]}"
            for k in np.unique(labels)
        ]
        caveat = " Choices may have been made on these images, which flatters it." if name == "validation" else ""
        yield (
            f"On {counted(len(labels), f'{name} image')}, its {metric_name(split.truth.task)} is "
            f"{scale.text(score.value)} ({interval}). It is right on {listed(found)}.{caveat}"
        )


def _limits(predictions: Predictions, can_decline: bool) -> Iterator[str]:
    yield "It is for research. It is not a medical device, and its result is not a diagnosis."
    if predictions.is_synthetic:
        yield "It was trained on drawn images, so it says nothing about real lesions."
    yield "It knows only its own classes, and gives one of them to any other disease."
    if not predictions.external:
        yield "It was not tested on images from another source."
    yield "Expect other scores with other cameras, clinics and skin tones, and other risks at another prevalence."
    if (history := History(predictions)).headline_changed or history.design_changed:
        yield "The study was changed after its scores could be seen, so they may be too high."
    if can_decline:
        yield "It declines most pictures that are no lesion, and a few that are. The scores include declined images."
    else:
        yield CANNOT_DECLINE
