"""Stored studies with simulated predictions, for testing and timing reports without training."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from bench.results import Audit, ExpectedRun, Snapshot, StoredRun, StoredStudy, Task, Trial
from bench.results.trials import best_first
from bench.study import Study
from bench.text import digest

CLASSES = ("melanoma", "seborrheic_keratosis", "nevus")
BINARY = ("benign", "malignant")
_SCORED = {CLASSES: CLASSES[:2], BINARY: BINARY[1:]}
GRID = {
    "architecture": ["resnet18.tv_in1k", "densenet121.tv_in1k"],
    "resolution": [64, 128, 224],
    "optimiser": ["sgdm", "adam"],
}


def simulated_images(classes=CLASSES, test=120, validation=60, folds=None):
    rng = np.random.default_rng(0)
    splits = ["train"] * 60 + ["validation"] * (0 if folds else validation) + ["test"] * test
    names = [f"image_{index:06}" for index in range(len(splits))]
    folds = [
        index // len(classes) % folds + 1 if folds and split == "train" else 0 for index, split in enumerate(splits)
    ]
    labels = [classes[index % len(classes)] for index in range(len(splits))]
    ages, sexes = rng.integers(20, 90, len(names)).astype(str), rng.choice(["female", "male", ""], len(names))
    columns = {"image": names, "split": splits, "label": labels, "group": "", "fold": folds, "content": names}
    return pd.DataFrame({**columns, "width": 1024, "height": 768, "age": ages, "sex": sexes})


def with_external(images, sets):
    """Adds external sets, each from its labels. They reuse the other images' names, and have skin tones but no ages."""
    parts = [images]
    for name, labels in sets.items():
        numbers = range(len(labels))
        own = {"image": [f"image_{n:06}" for n in numbers], "content": [f"{name}{n}" for n in numbers], "label": labels}
        known = {"split": name, "group": "", "fold": 0, "width": 600, "height": 450}
        parts.append(pd.DataFrame({**own, **known, "skin_tone": [str(n // 3 % 2 + 3) for n in numbers]}))
    external = {name: {"format": "table", "path": f"/home/someone/{index}.csv"} for index, name in enumerate(sets)}
    return {"images": pd.concat(parts, ignore_index=True).fillna(""), "data": {"external": external}}


def simulated_trials(study):
    """Each is better and slower than the one before, and every third is pruned."""
    return tuple(
        Trial(
            number=number,
            choices={**dict.fromkeys(study.sweep, number % 2), **dict.fromkeys(study.search.ranges, 0.1 + number / 50)},
            keys=(str(number),),
            weights="",
            state="complete" if number % 3 else "pruned",
            score=0.7 + number / 100,
            train_seconds=60 * number,
            ended_at=100 * number,
        )
        for number in range(1, study.search.trials + 1)
    )


def simulate(
    name="simulated",
    *,
    classes=CLASSES,
    sweep=GRID,
    repeats=2,
    images=None,
    metric="auc",
    format="table",
    missing=(),
    folds=None,
    recipe=None,
    settings=None,
    data=None,
    **sizes,
):
    """Runs improve with resolution; the optimiser does nothing. `missing` holds positions of failed runs.

    `settings` are the study's other keys. As in a real store, equal runs of two studies have equal keys.
    """
    images = simulated_images(classes, folds=folds, **sizes) if images is None else images
    recipe = {"preset": "mahbod2020", "architecture": "resnet18.tv_in1k", **(recipe or {})}
    recipe = {key: value for key, value in recipe.items() if key not in sweep}
    data = {"format": format, "path": "/home/someone/labels.csv", "folds": folds, **(data or {})}
    study = Study(name=name, data=data, recipe=recipe, sweep=sweep, repeats=repeats, **settings or {})
    signal = np.eye(len(classes))[pd.Index(classes).get_indexer(images["label"])]
    rng = np.random.default_rng(1 + study.seed)
    difficulty = rng.normal(size=signal.shape)
    expected, runs, probabilities = [], {}, {}
    trials = simulated_trials(study) if study.search else ()
    picked = [(cell, trial) for trial in best_first(trials)[:3] for cell in study.trial_cells(trial.choices)]
    for position, (cell, trial) in enumerate(picked or [(cell, None) for cell in study.cells]):
        key, side = digest([study.seed, cell.settings]), cell.recipe.resolution
        expected.append(
            ExpectedRun(
                name=study.run_name(cell),
                settings=cell.settings,
                key=key,
                evaluation_key=key,
                weights=cell.recipe.architecture,
            )
        )
        if trial:
            expected[-1] = expected[-1].in_trial(trial.number)
        if position in missing:
            runs[key] = StoredRun(key, key, "", "FAILED", "diverged: the loss became nan")
            continue
        logits = signal * np.log2(side / 32) * 0.6 + difficulty + rng.normal(0, 0.7, signal.shape)
        table = images[["image", "split", "label"]].assign(
            split=images["split"].mask(images["fold"] == cell.fold, "validation")
        )
        table = table.join(pd.DataFrame(softmax(logits, axis=1).astype("float32"), images.index, list(classes)))
        probabilities[key] = table[table["split"] != "train"]
        clocks = {"train_seconds": side, "frozen_seconds": 10, "decode_seconds": 3, "peak_memory_bytes": 2e9}
        metrics = {**clocks, "inference_seconds": 0.004, "inference_frozen_seconds": 0.003}
        versions = {f"version.{library}": "1" for library in ("lesionbench", "torch", "timm")}
        machine = {"device": "a simulator", "precision": "float32", "frozen_through": "layer2"}
        provenance = {
            **versions,
            **machine,
            "weight_tag": cell.recipe.architecture,
            "shared_work": digest(cell.recipe.group_key),
        }
        runs[key] = StoredRun(key, key, key, "FINISHED", "", metrics, provenance, f"http://127.0.0.1:5000/#/runs/{key}")
    snapshot = Snapshot(
        study=study.model_dump(mode="json"),
        task=Task(classes=classes, scored=_SCORED.get(classes, classes), metric=metric),
        audit=Audit(),
        runs=tuple(expected),
        images=images.loc[:, :"height"].to_dict("list"),
        metadata=images.loc[:, "age":].to_dict("list"),
    )
    return StoredStudy(snapshot, runs, probabilities, trials)
