"""The paper's Figures 3 and 4: cases that the headline gets right and wrong."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench.analysis.analysis import Analysis
from bench.errors import Refused
from bench.metrics import decisions
from bench.reporting import figures
from bench.reporting.blocks import Block, Figure, Paragraph, Pictures

_PER_CLASS = 4
_MOST_CLASSES = 10


def gallery(analysis: Analysis, pictures: Pictures) -> Iterator[Block]:
    truth, probabilities = analysis.truth, analysis.probabilities
    names, classes = analysis.predictions.reported.rows["image"].tolist(), truth.task.classes
    is_right = decisions(probabilities) == truth.labels
    surest_first = np.argsort(-probabilities.max(1), kind="stable")
    risks = analysis.headline.risks(probabilities)

    def caption(image: int) -> str:
        called = probabilities[image].argmax()
        file, label = names[image].rpartition("/")[2], classes[truth.labels[image]]
        return f"{file}\nis {label}\ncalled {classes[called]}\nprobability {risks[image, called]:.0%}"

    for name, chosen in (("right", is_right), ("wrong", ~is_right)):
        cases = [
            surest_first[(chosen & (truth.labels == label))[surest_first]][:_PER_CLASS].tolist()
            for label in np.unique(truth.labels)[:_MOST_CLASSES]
        ]
        try:
            rows = [
                list(zip(pictures([names[i] for i in row]), map(caption, row), strict=True)) for row in cases if row
            ]
        except Refused:
            yield Paragraph("The gallery is left out, because the study's images are no longer at data.path.")
            return
        if rows:
            draw = partial(figures.gallery, rows, _PER_CLASS)
            note = f"{analysis.headline.decision_rule} {analysis.headline.risk_basis}"
            yield Figure(f"gallery_{name}", f"The most confidently {name} cases of each class", draw, note)
