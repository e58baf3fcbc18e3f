"""Where a study differs from the paper that it is compared with."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from bench.analysis.predictions import Member, Predictions
from bench.papers import PAPERS
from bench.papers.record import Setup
from bench.results import Snapshot
from bench.study import Recipe, Study
from bench.study.cells import needs_tag
from bench.study.presets import complete
from bench.study.recipe import without_tag
from bench.text import counted


def departures(predictions: Predictions, preset: str, setup: Setup) -> list[str]:
    recipes = list(dict.fromkeys(member.recipe for member in predictions.members if member.recipe.preset == preset))
    others = [name for name in predictions.values("preset") if name != preset]
    found = [f"The preset {name} is not the paper's recipe; the Methods section describes it." for name in others]
    found += _recipe_changes(predictions, recipes)
    lacking = []
    for axis, theirs in setup.grid.items():
        ours = [_value(m.recipe, axis) for m in predictions.members if axis not in m.recipe.ignored]
        lacking += [predictions.text(axis, value) for value in theirs if value not in ours]
    if lacking:
        found.append(f"The grid lacks the paper's {', '.join(lacking)}.")
    for study, stored in zip(predictions.studies, predictions.stored, strict=True):
        found += _study_changes(study, stored.snapshot, setup, predictions.labelled(study, ""))
    for key, remark in setup.remarks.items():
        if any(key not in recipe.ignored and key not in _differences(recipe) for recipe in recipes):
            found.append(remark)
    return list(dict.fromkeys(filter(None, [*found, setup.always])))


def paper_ran(members: Sequence[Member], predictions: Predictions) -> bool:
    """Whether these are an arm of their preset's paper. What the whole study changes alike is only a departure."""
    preset = members[0].recipe.preset
    setup = PAPERS[preset].setup if preset in PAPERS else None
    if not setup or any(member.recipe.preset != preset for member in members):
        return False
    networks = predictions.values("architecture", preset=preset)
    if any(needs_tag(name := m.recipe.architecture, networks) and not name.endswith(setup.weight_tag) for m in members):
        return False
    changed = {key for member in members for key in _differences(member.recipe)}
    return not any(key in ("method", *setup.grid) or len(predictions.values(key, preset=preset)) > 1 for key in changed)


def _value(recipe: Recipe, key: str) -> Any:
    return without_tag(recipe.architecture) if key == "architecture" else getattr(recipe, key)


@lru_cache(maxsize=4096)
def _differences(recipe: Recipe) -> dict[str, Sequence[object]]:
    """By setting, the values in the paper of the recipe's preset, where the recipe has another."""
    setup = PAPERS[recipe.preset].setup or Setup()
    given = {key: _value(recipe, key) for key in ("preset", "architecture", *setup.grid)}
    theirs = {key: [value] for key, value in complete(Recipe.model_validate(given))}
    return {
        key: values
        for key, values in {**theirs, **setup.grid, **setup.values}.items()
        if key not in {*recipe.ignored, *setup.unstated, "precision"} and _value(recipe, key) not in values
    }


def _study_changes(study: Study, snapshot: Snapshot, setup: Setup, label: str) -> Iterator[str]:
    rows = snapshot.manifest
    if setup.repeats not in (None, study.repeats):
        yield f"{label}{counted(study.repeats, 'repeat')} of each run, against the paper's {setup.repeats}."
    if setup.training_images:
        count, folds = (rows["split"] == "train").sum(), " in cross-validation" if study.data.folds else ""
        lacks_extra = setup.extra_melanomas and all(each.format != "isic2016" for each in study.data.also)
        extra = ", which included melanomas of ISIC 2016" if lacks_extra else ""
        yield f"{label}{count:,} training images{folds}, against the paper's {setup.training_images:,}{extra}."
    sizes = rows.loc[~rows["split"].isin(list(study.data.external)), ["width", "height"]]
    if setup.image_size and (size := tuple(sizes.median().astype(int))) != setup.image_size:
        yield "The source images are {} × {} px, against the paper's {} × {}.".format(*size, *setup.image_size)
    if setup.shortest_side:
        if (side := sizes.min(axis=1).median()) < setup.shortest_side:
            yield f"The source images are a reduced copy (shorter side {side:.0f} px); the paper's were full size."
        yield from (note for note in snapshot.audit.notes if "upsampled" in note)
    if tags := {run.weights for run in snapshot.runs if not run.weights.endswith(setup.weight_tag)}:
        yield f"Starting weights other than those of the paper's era: {', '.join(sorted(tags))}."


def _recipe_changes(predictions: Predictions, recipes: Sequence[Recipe]) -> Iterator[str]:
    """A sentence for each setting. The starting weights have one of their own."""

    def either(key: str, values: Sequence[object]) -> str:
        unset = "torch's own initialisation"  # only head_std can be None
        return " or ".join(dict.fromkeys(unset if each is None else predictions.text(key, each) for each in values))

    for key in Recipe.model_fields:
        if key != "weights" and (some := [recipe for recipe in recipes if key in _differences(recipe)]):
            ours = either(key, [getattr(recipe, key) for recipe in some])
            theirs = either(key, [value for recipe in some for value in _differences(recipe)[key]])
            networks = dict.fromkeys(predictions.text("architecture", recipe.architecture) for recipe in some)
            is_partial = key != "architecture" and len(networks) < len({recipe.architecture for recipe in recipes})
            where = f" ({', '.join(networks)})" if is_partial else ""
            yield f"{key.replace('_', ' ').capitalize()}: {ours}, against the paper's {theirs}{where}."
