"""A methods paragraph, and the settings that it summarises."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import yaml

from bench.analysis.findings import Findings
from bench.reporting import wording
from bench.reporting.blocks import Block, Listing, Paragraph
from bench.reporting.sections import columns
from bench.study import Study

_PHRASES: dict[str, dict[Any, str]] = {
    "fit": {"squash": "squashed", "crop": "centre-cropped", "pad": "padded"},
    "colour_constancy": {"none": "no", "grey-world": "grey-world", "shades-of-grey": "shades-of-grey"},
    "augmentation": {
        "none": "no augmentation",
        "eight-views": "all eight flips and quarter turns of each image in every epoch",
    },
    "balance": {
        "none": "unweighted",
        "weighted-loss": "class-weighted",
        "sampling": "class-balanced (by sampling)",
    },
    "test_views": {1: "one view", 8: "the mean over eight views"},
}
_PATHS = ("path", "images", "extra_melanomas", "weights", "baselines")


def methods(findings: Findings) -> Iterator[Block]:
    yield Paragraph(f"{_training(findings)} {_statistics(findings)}")
    yield Listing("---\n".join(_as_yaml(study) for study in findings.pool.studies).rstrip())


def _training(findings: Findings) -> str:
    pool = findings.pool

    def each(setting: str) -> str:
        return " or ".join(
            _PHRASES.get(setting, {}).get(value) or pool.text(setting, value) for value in pool.values(setting)
        )

    def by(axis: str, values: list[tuple[Any, str]]) -> str:
        return wording.joined(list(dict.fromkeys(f"{pool.text(axis, key)} ({detail})" for key, detail in values)))

    networks = []
    for member in pool.finished:
        known = member.runs[0].provenance
        frozen = {"none": "nothing frozen", "all": "all frozen"}.get(
            known["frozen_through"], f"frozen through {known['frozen_through']}"
        )
        networks.append((member.settings["architecture"], f"weights {known['weight_tag'][:48]}, {frozen}"))
    rates = [(m.settings["optimiser"], f"learning rate {m.settings['learning_rate']:g}") for m in pool.members]
    heads = " or ".join(
        f"a head with {units} hidden units" if units else "a linear head" for units in pool.values("head_units")
    )
    drops = " or ".join(wording.joined([f"{drop:.0%}" for drop in drops]) for drops in pool.values("lr_drops") if drops)
    folds = " or ".join(sorted({str(study.data.folds) for study in pool.studies if study.data.folds}))
    return (
        f"Images were {each('fit')} to squares of {each('resolution')} by bicubic resampling, "
        f"with {each('colour_constancy')} "
        f"colour constancy. We trained {by('architecture', networks)}, with {heads}, for {each('epochs')} "
        f"epoch{'s' * (pool.values('epochs') != [1])} in batches of {each('batch_size')}, with {each('augmentation')}, "
        f"{each('balance')} cross-entropy and an L2 penalty of {each('weight_decay')}. Optimisation used "
        f"{by('optimiser', rates)}, with the head's rate multiplied by {each('head_lr_factor')}"
        + f" and all rates divided by ten after {drops} of training"
        * bool(drops)
        + f". Each setting had {max(pool.values('repeat'))} seed{'s' * (len(pool.values('repeat')) > 1)}, "
        f"and predictions are {each('test_views')} from the last epoch's weights."
        + f" Validation was out of fold ({folds} grouped folds), and test predictions are their mean."
        * bool(folds)
    )


def _statistics(findings: Findings) -> str:
    task, known = findings.pool.task, findings.pool.finished[0].runs[0].provenance
    scored = wording.joined([task.classes[index] for index in findings.truth.scored])
    metric = wording.metric_name(task) + f" of {scored}, one against the rest" * (
        task.metric == "auc" and len(task.classes) > 2
    )
    clustered = " and clustered by lesion or patient" * findings.bootstrap.is_clustered
    choices = (
        "With no validation images, the headline was fixed in advance, and rankings of test scores are exploratory."
        if findings.choices.exploratory
        else "Every weight, threshold and choice came from validation predictions, never from the test set."
    )
    versions = ", ".join(f"{name} {known[f'version.{name}']}" for name in ("lesionbench", "torch", "timm"))
    return (
        f"The metric is the {metric}. Intervals are 95% percentile intervals of "
        f"{findings.settings.resamples:,} bootstrap "
        f"resamples of the test images, stratified by class{clustered}. Paired differences use "
        f"{columns.test_name(findings)}, with Holm's correction. {choices} Software: {versions}."
    )


def _as_yaml(study: Study) -> str:
    return yaml.safe_dump(
        _without_folders(study.model_dump(mode="json", exclude_defaults=True)),
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
    )


def _without_folders(value: Any, key: str = "") -> Any:
    """A report is shared, and a full path tells the user's name and the machine's layout."""
    if isinstance(value, dict):
        return {name: item if name == "classes" else _without_folders(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item, key) for item in value]
    return PurePath(value).name if key in _PATHS and isinstance(value, str) else value
