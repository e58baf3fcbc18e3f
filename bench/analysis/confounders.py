"""What else differs between the runs that a comparison along one axis pairs."""

from collections.abc import Sequence
from statistics import fmean

from bench.analysis.predictions import Member
from bench.study import Recipe


def confounders(axis: str, pairs: Sequence[tuple[Member, Member]]) -> dict[str, str]:
    """Their names, each with the first run's multiple of the second's where that says something."""
    found = {}
    ratios = [_steps(one) / _steps(other) for one, other in pairs if _is_tuned(one) and _is_tuned(other)]
    # A comparison of epochs is meant to differ in steps, so there they are no confounder.
    if axis not in ("epochs", "head_epochs") and any(abs(ratio - 1) > 0.01 for ratio in ratios):
        found["the number of training steps"] = f"({fmean(ratios):.3g}×)"
    # Networks name their layers differently, so their `freeze` always differs.
    evident = {axis, "preset", "freeze"} if axis == "architecture" else {axis, "preset"}
    for one, other in pairs:
        unread = evident | one.recipe.ignored | other.recipe.ignored
        for name in Recipe.model_fields:
            if name not in unread and one.settings[name] != other.settings[name]:
                found[name.replace("_", " ")] = ""
    if axis == "study":
        first, second = (_design(member) for member in pairs[0])
        found |= {name: "" for name in first if first[name] != second[name]}
    return found


def _is_tuned(member: Member) -> bool:
    return "epochs" in member.recipe.kind.settings


def _steps(member: Member) -> float:
    recipe, folds = member.recipe, member.study.data.folds
    views = member.class_counts.sum() * (1 - 1 / folds if folds else 1) * recipe.train_views
    return float((recipe.head_epochs + recipe.epochs) * max(views / recipe.batch_size, 1))


def _design(member: Member) -> dict[str, object]:
    rows = member.stored.snapshot.manifest.query("split == 'train'")
    images = sorted(zip(rows["content"], rows["label"], strict=True))
    return {"training images": images, "seed": member.study.seed, "folds": member.study.data.folds}
