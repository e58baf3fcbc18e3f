"""Where a study differs from the paper that it is compared with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from bench.analysis.predictions import Predictions
from bench.papers.record import Setup
from bench.results import Snapshot
from bench.study import Recipe, Study
from bench.study.cells import value_text
from bench.study.presets import complete
from bench.study.recipe import without_tag
from bench.text import counted


def departures(predictions: Predictions, preset: str, setup: Setup) -> list[str]:
    found = _recipe_changes(predictions, preset, setup.swept)
    lacking = []
    for axis, theirs in setup.grid.items():
        ours = [without_tag(value) if axis == "architecture" else value for value in predictions.values(axis)]
        lacking += [value_text(axis, value) for value in theirs if value not in ours]
    if lacking:
        found.append(f"The grid lacks the paper's {', '.join(lacking)}.")
    for side in predictions.values("resolution"):
        if setup.resolution not in (None, side):
            found.append(f"Resolution: {side} px, against the paper's {setup.resolution} px.")
    for study, stored in zip(predictions.studies, predictions.stored, strict=True):
        found += _study_changes(study, stored.snapshot, setup, predictions.labelled(study, ""))
    return list(dict.fromkeys([*found, setup.always]))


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


def _recipe_changes(predictions: Predictions, preset: str, swept: Iterable[str]) -> list[str]:
    recipes = list(dict.fromkeys(member.recipe for member in predictions.members))
    changes: dict[tuple[str, str], list[Recipe]] = defaultdict(list)
    kept = {"preset", "architecture", "resolution", "optimiser", "weights", "precision", "method", *swept}
    for recipe in (recipe for recipe in recipes if recipe.preset == preset):
        theirs = complete(Recipe.model_validate(recipe.model_dump(include=kept)))
        for key, value in theirs.model_dump(exclude={"preset", *recipe.ignored}).items():
            if getattr(recipe, key) != value:
                changes[key, value_text(key, value)].append(recipe)
    others = dict.fromkeys(recipe.preset for recipe in recipes if recipe.preset != preset)
    found = [f"The preset {name} is not the paper's recipe; the Methods section describes it." for name in others]
    for (key, papers), some in changes.items():
        ours = " or ".join(dict.fromkeys(value_text(key, getattr(recipe, key)) for recipe in some))
        networks = dict.fromkeys(predictions.text("architecture", recipe.architecture) for recipe in some)
        where = f" ({', '.join(networks)})" if len(networks) < len(predictions.values("architecture")) else ""
        found.append(f"{key.replace('_', ' ').capitalize()}: {ours}, against the paper's {papers}{where}.")
    return found
