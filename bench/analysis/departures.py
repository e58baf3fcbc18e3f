"""Where a study differs from the paper that it is compared with."""

from collections import defaultdict
from collections.abc import Iterable

from bench.analysis.predictions import Predictions
from bench.study import Recipe, Study
from bench.study.cells import value_text
from bench.study.presets import complete
from bench.text import counted

_MAHBOD_GRID: dict[str, list[object]] = {
    "architecture": ["resnet18", "resnet50", "densenet121"],
    "resolution": [64, 128, 224, 448, 768],
    "optimiser": ["sgdm", "rmsprop", "adam"],
}
_MAHBOD_TRAINING_IMAGES = 2187
_ISIC2017_SHORTEST_SIDE = 540


def from_mahbod(predictions: Predictions) -> list[str]:
    found = [*_recipe_changes(predictions, "mahbod2020")]
    lacking = []
    for axis, theirs in _MAHBOD_GRID.items():
        ours = {str(value).partition(".")[0] for value in predictions.values(axis)}
        lacking += [value_text(axis, value) for value in theirs if str(value) not in ours]
    if lacking:
        found.append(f"The grid lacks the paper's {', '.join(lacking)}.")
    for study, stored in zip(predictions.studies, predictions.stored, strict=True):
        rows, which = stored.snapshot.manifest, _study_label(predictions, study)
        if study.repeats != 3:
            found.append(f"{which}{counted(study.repeats, 'repeat')} of each run, against the paper's 3.")
        trained = f"{(rows['split'] == 'train').sum():,} training images" + " in cross-validation" * bool(
            study.data.folds
        )
        extra = "" if study.data.extra_melanomas else ", which included melanomas of ISIC 2016"
        found.append(f"{which}{trained}, against the paper's {_MAHBOD_TRAINING_IMAGES:,}{extra}.")
        if (side := rows[["width", "height"]].min(axis=1).median()) < _ISIC2017_SHORTEST_SIDE:
            found.append(
                f"The source images are a reduced copy (shorter side {side:.0f} px); the paper's were full size."
            )
        found += [note for note in stored.snapshot.audit.notes if "upsampled" in note]
        if tags := {run.weights for run in stored.snapshot.runs if not run.weights.endswith(".tv_in1k")}:
            found.append(f"Starting weights other than those of the paper's era: {', '.join(sorted(tags))}.")
    found.append(
        "By design: one batch size for the whole grid, torch's initialisation of the head, "
        "and colour constancy after resizing."
    )
    return list(dict.fromkeys(found))


def from_pan(predictions: Predictions) -> list[str]:
    found = _recipe_changes(predictions, "pan2018")
    for study, stored in zip(predictions.studies, predictions.stored, strict=True):
        rows = stored.snapshot.manifest
        trained = (rows["split"] == "train").sum()
        found.append(f"{_study_label(predictions, study)}{trained:,} training images, against the paper's 10,015.")
        if (size := rows[["width", "height"]].median().astype(int).tolist()) != [600, 450]:
            found.append(f"The source images are {size[0]} × {size[1]} px, against the paper's 600 × 450.")
    found.append(
        "By design: probabilities are for equal class priors, and the SVM's cost and class weights, "
        "the batch size and the weight decay, which the paper does not give, are ours."
    )
    return list(dict.fromkeys(found))


def from_emuoyibofarhe(predictions: Predictions) -> list[str]:
    found = _recipe_changes(predictions, "emuoyibofarhe2020", swept={"augmentation"})
    found += [
        f"Resolution: {side} px, against the paper's 224 px."
        for side in predictions.values("resolution")
        if side != 224
    ]
    return [*found, "Other images and another split: the paper's are unpublished."]


def _study_label(predictions: Predictions, study: Study) -> str:
    return f"{study.name}: " if len(predictions.studies) > 1 else ""


def _recipe_changes(predictions: Predictions, preset: str, swept: Iterable[str] = ()) -> list[str]:
    recipes = list(dict.fromkeys(member.recipe for member in predictions.members))
    changes: dict[tuple[str, str], list[Recipe]] = defaultdict(list)
    for recipe in (recipe for recipe in recipes if recipe.preset == preset):
        given = recipe.model_dump(
            include={"architecture", "resolution", "optimiser", "weights", "precision", "method", *swept}
        )
        theirs = complete(Recipe.model_validate({"preset": preset, **given}))
        for key, value in theirs.model_dump(exclude={"preset", *recipe.ignored}).items():
            if getattr(recipe, key) != value:
                changes[key, value_text(key, value)].append(recipe)
    others = dict.fromkeys(recipe.preset for recipe in recipes if recipe.preset != preset)
    found = [f"The preset {name} is not the paper's recipe; the Methods section describes it." for name in others]
    for (key, papers), some in changes.items():
        ours = " or ".join(dict.fromkeys(value_text(key, getattr(recipe, key)) for recipe in some))
        networks = dict.fromkeys(predictions.text("architecture", recipe.architecture) for recipe in some)
        where = f" ({', '.join(networks)})" * (len(networks) < len(predictions.values("architecture")))
        found.append(f"{key.replace('_', ' ').capitalize()}: {ours}, against the paper's {papers}{where}.")
    return found
