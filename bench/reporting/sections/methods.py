"""A methods paragraph, and the settings that it summarises."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import yaml

from bench.analysis.analysis import Analysis
from bench.analysis.predictions import Member, Predictions, grouped
from bench.metrics import RankingMetric, is_by_class, metric_name
from bench.reporting.blocks import Block, Listing, Paragraph
from bench.reporting.sections import columns
from bench.reporting.sections.ablation import ablation_methods
from bench.results import Audit, StoredStudy
from bench.study import Study
from bench.study.code import Code
from bench.study.data import DATA_PATHS
from bench.study.methods import METHODS
from bench.study.schema import ANY_SET
from bench.text import counted, joined, listed

_PHRASES: dict[str, dict[Any, str]] = {
    "fit": {"squash": "squashed", "crop": "centre-cropped", "pad": "padded"},
    "colour_constancy": {"none": "no", "grey-world": "grey-world", "shades-of-grey": "shades-of-grey"},
    "augmentation": {
        "none": "no augmentation",
        "eight-views": "all eight flips and quarter turns of each image in every epoch",
        "random-crop": "random crops of 25% to 100% of the area",
        "random-affine": "random rotation, flips, zoom and shear",
    },
    "loss": {"focal": "focal loss (γ = 2)"},
    "priors": {"as-trained": "", "equal": ", corrected to equal class priors"},
    "balance": {"none": "unweighted", "weighted-loss": "class-weighted", "sampling": "class-balanced (by sampling)"},
    "schedule": {"constant": "", "cosine": ", with a warm-up over 10% of training and a cosine decay"},
    "test_views": {1: "one view", 8: "the mean over eight views"},
}
_PATHS = ("weights", "baselines")


def methods(analysis: Analysis) -> Iterator[Block]:
    predictions = analysis.predictions
    for study, stored in zip(predictions.studies, predictions.stored, strict=True):
        lead = f"{study.name}." if predictions.is_joint else ""
        yield Paragraph(_training(predictions, study, stored), lead)
    yield Paragraph(_statistics(analysis))
    studies = map(_shareable, predictions.studies)
    yield Listing(yaml.safe_dump_all(studies, sort_keys=False, allow_unicode=True, default_flow_style=None).rstrip())


def _training(predictions: Predictions, study: Study, stored: StoredStudy) -> str:
    members = [member for member in predictions.finished if member.study is study]
    members = [member for member in members if member.settings["ablation"] not in study.ablation]
    parts = []
    for where, own in grouped(members, ["method"]):
        method, each = METHODS[where["method"]], _Phrases(predictions, own)
        parts.append(_fine_tuning(each) if method.is_fine_tuning else method.description.format_map(each))
    if search := study.search:
        sampler = "TPE" if search.sampler == "tpe" else "random"
        pruning = ", with median pruning" if search.prunes else ""
        trials = counted(len(stored.trials), "trial")
        parts.append(f"Optuna's {sampler} sampler chose the settings of {trials}{pruning}.")
        parts.append("Validation picked the best.")
    parts.append(f"Each setting had {counted(study.repeats, 'seed')}.")
    if folds := study.data.folds:
        tested = "" if predictions.is_sealed else ", and test predictions are the folds' mean"
        parts.append(f"Validation was out of fold ({folds} {_grouped(stored)}folds){tested}.")
    elif study.validates_out_of_fold:
        parts.append("With no validation images, the training images' out-of-fold probabilities took their place.")
    return " ".join([*parts, *ablation_methods(predictions, study), *_other_sources(study, stored.snapshot.audit)])


def _grouped(stored: StoredStudy) -> str:
    """The word for folds that had any related images to keep together."""
    groups = stored.snapshot.manifest.query("split == 'train' and group != ''")["group"]
    return "" if groups.is_unique else "grouped "


def _other_sources(study: Study, audit: Audit) -> Iterator[str]:
    if also := study.data.also:
        formats = joined(list(dict.fromkeys(source.format for source in also)))
        yield (
            f"Training also used images from {counted(len(also), 'further source')} ({formats}), "
            "none of which was used for validation or testing."
        )
    if names := list(study.data.external):
        sets = f"The external {'set' if len(names) == 1 else 'sets'} {joined(names)}"
        yield f"{sets} had no part in training or in the report's choices."
        if not study.data.score_test:
            yield "External scores are withheld, like the test scores."
        elif any(finding.dropped and finding.split in names for finding in audit.findings):
            yield "External images that repeat a training or validation image were left out."


@dataclass(frozen=True)
class _Phrases:
    predictions: Predictions
    members: list[Member]

    def __call__(self, setting: str, word: Callable[[Any], str] | None = None) -> str:
        """Each value that the members have, such as "64 px or 128 px"."""
        word = word or (lambda value: _PHRASES.get(setting, {}).get(value, self.predictions.text(setting, value)))
        return " or ".join(filter(None, dict.fromkeys(word(member.settings[setting]) for member in self.members)))

    def __getitem__(self, setting: str) -> str:
        if setting == "fisher_scales":
            return self(setting, lambda exponents: ", ".join(f"{2**exponent:.3g}" for exponent in exponents))
        if setting == "probe_depths":
            return self(setting, lambda depths: joined([f"{depth:.0%}" for depth in depths]))
        if setting == "probe_c":
            chosen = f"chosen by {_grouped(self.members[0].stored)}five-fold cross-validation on the training images"
            return self(setting, lambda cs: chosen if len(cs) > 1 else f"fixed, at C = {cs[0]:g}")
        if setting == "probe_views":
            return self(setting, lambda count: "one view" if count == 1 else f"features averaged over {count} views")
        return self.detailed("architecture", _network) if setting == "network" else self(setting)

    def detailed(self, setting: str, detail: Callable[[Member], str]) -> str:
        texts = (f"{self.predictions.text(setting, each.settings[setting])} ({detail(each)})" for each in self.members)
        return joined(list(dict.fromkeys(texts)))


def _network(member: Member) -> str:
    known = member.runs[0].provenance
    frozen = known.get("frozen_through")
    is_own = "architecture" in member.recipe.code and frozen == "none"  # its own code may freeze some of it
    if is_own or not (frozen or "descriptor_layer" in known):
        return f"weights {known['weight_tag'][:48]}"
    part = {None: f"layer {known.get('descriptor_layer')}", "none": "nothing frozen", "all": "all frozen"}
    return f"weights {known['weight_tag'][:48]}, {part.get(frozen, f'frozen through {frozen}')}"


def _fine_tuning(each: _Phrases) -> str:
    heads = each("head_units", lambda units: f"a head of {units} hidden units" if units else "a linear head")
    rates = each.detailed("optimiser", lambda member: f"learning rate {member.recipe.learning_rate:g}")
    drops = each("lr_drops", lambda drops: joined([f"{drop:.0%}" for drop in drops]))
    epochs = each("epochs", lambda count: counted(count, "epoch"))
    first = each("head_epochs", lambda count: counted(count, "epoch") if count else "")
    stage = f" Any first stage trained the head alone, for {first} of {each('head_optimiser')}." if first else ""
    dropout = f" with dropout {each('dropout')}" if any(member.recipe.dropout for member in each.members) else ""
    schedule = each("schedule") + (f", with all rates divided by ten after {drops} of training" if drops else "")
    smoothing = each("label_smoothing", lambda share: f" with label smoothing {share:g}" if share else "")
    is_own = any("loss" in member.recipe.code for member in each.members)  # which may weigh the classes itself
    balance = each("balance", lambda name: "" if is_own and name == "none" else _PHRASES["balance"][name])
    loss = f"{balance} {each('loss')}".strip()
    penalty = each("optimiser", lambda name: "decoupled weight decay" if name == "adamw" else "an L2 penalty")
    penalty = each("weight_decay", lambda decay: f"{penalty} of {decay:g}" if decay else "no weight decay")
    factor = each("head_lr_factor", lambda times: "the same rate" if times == 1 else f"{times:g}× that rate")
    return (
        f"Images were {each('fit')} to squares of {each('resolution')} by bicubic resampling, with "
        f"{each('colour_constancy')} colour constancy. We trained {each['network']} under "
        f"{heads}{dropout}, for {epochs} in batches of {each('batch_size')}, "
        f"with {each('augmentation')}, {loss}{smoothing} and {penalty}. "
        f"Optimisation used {rates}, at {factor} for the head{schedule}. "
        f"Predictions are {each('test_views')} from the last epoch's weights{each('priors')}.{stage}"
    )


def _statistics(analysis: Analysis) -> str:
    task, known = analysis.predictions.task, analysis.predictions.finished[0].runs[0].provenance
    scored = listed([task.classes[index] for index in analysis.truth.scored])
    metric = metric_name(task)
    if is_by_class(task):
        metric += f" of {scored}, one against the rest"
    clustered = " and clustered by lesion or patient" if analysis.bootstrap.is_clustered else ""
    rates = "Clopper–Pearson intervals"
    if any(each.bootstrap.is_clustered for each in analysis.evaluations):
        rates += ", with Korn and Graubard's allowance for related images"
    is_biased = isinstance(analysis.truth.metric, RankingMetric) and analysis.truth.metric.bias
    bias = ", and downwards for the metric's bias" if is_biased else ""
    external = ""
    if analysis.external:
        external = (
            " Each external set was resampled on its own, by lesion or patient where those are known, and scored over "
            "the classes that it has, without renormalising the probabilities."
        )
    choices = (
        f"With no validation images{' in common' if analysis.predictions.is_joint else ''}, "
        "rankings of test scores are exploratory."
        if analysis.choices.exploratory
        else "The report took its weights, thresholds and picks from validation predictions, never from the test set."
    )
    if analysis.predictions.is_sealed:
        choices = "The report's picks and its scores are both from validation predictions."
    if analysis.history.headline_changed or analysis.history.design_changed:
        choices += f" The study was changed after {analysis.split} scores could first be seen."
    versions = ", ".join(f"{name} {known[f'version.{name}']}" for name in ("lesionbench", "torch", "timm"))
    return (
        f"The metric is the {metric}. Intervals are 95% percentile intervals of "
        f"{analysis.bootstrap.resamples:,} bootstrap "
        f"resamples of the {analysis.split} images, stratified by class{clustered}, widened for kinds of case that a "
        f"sample of this size can miss{bias}. Any paired differences use {columns.test_name(analysis.bootstrap)}, "
        f"widened likewise, with Holm's correction. Sensitivity, specificity, PPV, NPV and F1 have {rates}."
        f"{external} {choices} Software: {versions}."
    )


def _shareable(study: Study) -> dict[str, Any]:
    """A report is shared, and a full path tells the user's name and the machine's layout."""
    settings = study.model_dump(mode="json", exclude_defaults=True)
    data = settings["data"]
    # Only a source's own keys are paths. The keys of `classes`, `where` and `external` are the user's words.
    for source in (data, *data.get("also", []), *data.get("external", {}).values()):
        source.update({key: PurePath(source[key]).name for key in DATA_PATHS if key in source})
    for name, files in study.report.predictions.items():
        short = {image_set: PurePath(file).name for image_set, file in files.items()}
        settings["report"]["predictions"][name] = short.get(ANY_SET, short)
    return {key: value if key == "data" else _without_folders(value) for key, value in settings.items()}


def _without_folders(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _without_folders(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item, key) for item in value]
    return PurePath(value).name if isinstance(value, str) and (key in _PATHS or Code.parse(value)) else value
