"""A user's own fusion strategy. Its results are stored with the study, so that a report needs no code."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from bench.analysis.predictions import Predictions
from bench.errors import Refused, first_line
from bench.fusion import Rule, Unavailable
from bench.study import Study
from bench.study.code import Code, Sources, describe_fault
from bench.study.schema import BASELINE
from bench.text import digest


def users_rule(code: Code, sources: Sources) -> Rule:
    def apply(members: np.ndarray, _: object) -> np.ndarray:
        function = code.load(sources)
        try:
            fused = np.asarray(function(members.copy()), float)
        except Exception as error:
            raise Refused(describe_fault(error) or f"strategy {code.label}: {first_line(error)}") from None
        if fused.shape != members.shape[1:]:
            raise Refused(f"strategy {code.label}: it must give the shape {members.shape[1:]}, and gave {fused.shape}")
        if not (np.isfinite(fused).all() and fused.min() >= 0 and fused.sum(1).min() > 0):
            raise Refused(f"strategy {code.label}: it must give probabilities, so no NaN and nothing negative")
        return fused / fused.sum(1, keepdims=True)

    return Rule(apply)


def try_strategies(study: Study, classes: int) -> None:
    """Before any training, on random probabilities from as many members as each will get."""
    for fusion in study.report.fusions:
        if code := Code.parse(fusion.strategy):
            cells = [cell for cell in study.cells if cell.fold in (None, 1)]
            members = [cell.settings for cell in cells if study.arm_of(cell.recipe) == BASELINE]
            chosen = [each for each in members if all(each[key] in values for key, values in fusion.where.items())]
            count = max(Counter(str([each[key] for key in fusion.per]) for each in chosen).values(), default=1)
            probabilities = np.random.default_rng(0).dirichlet(np.ones(classes), (len(fusion.of) or count, 11))
            users_rule(code, study.sources).apply(probabilities, None)


def fuse_or_recall(
    code: Code, predictions: Predictions, parts: Sequence[str], stacks: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """By split. With the code at hand it is run, and the first study's record of its results is brought up to date."""
    known, fused = predictions.stored[0].fused, {}
    for split, stack in stacks.items():
        key = digest([code.label, parts, predictions.splits[split].rows["image"].tolist(), predictions.task.classes])
        if code.file in predictions.sources:
            try:
                known[key] = users_rule(code, predictions.sources).apply(stack, None)
            except Refused as refusal:
                raise Unavailable(str(refusal)) from None
        if key not in known:
            raise Unavailable(f"{code.label} has not fused these runs, and runs only from a study file that you name")
        fused[split] = known[key]
    return fused
