"""Which settings matter, and whether mixing resolutions beats training more seeds."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bench.analysis.confounders import confounders
from bench.analysis.models import Models
from bench.analysis.predictions import Member, Predictions, grouped
from bench.analysis.uncertainty import Bootstrap, Difference, Score, with_holm

_MOST_VALUES_PAIRED = 8


@dataclass(frozen=True)
class Contrast:
    """The mean gain of `value` over `other`, across runs that agree on every other axis."""

    axis: str
    value: Any
    other: Any
    pairs: int
    difference: Difference
    confounders: dict[str, str]


@dataclass(frozen=True)
class MixingControl:
    settings: dict[str, Any]
    size: int
    varied: str
    """What differs within an ensemble of one resolution: `repeat` or `optimiser`."""
    same: Score
    mixed: Score
    difference: Difference


def contrasts(predictions: Predictions, scores: Mapping[Member, Score], bootstrap: Bootstrap) -> list[Contrast]:
    found = []
    for axis in (axis for axis in predictions.axes if axis not in ("trial", "ablation")):
        others = [other for other in (*predictions.axes, "repeat") if other != axis]
        # Two searches' trials of the same number have nothing in common.
        paired = [run for run in scores if axis != "study" or run.settings["trial"] is None]
        matched = [{run.settings[axis]: run for run in runs} for _, runs in grouped(paired, others)]
        values = predictions.values(axis)
        with_first = [(values[0], value) for value in values[1:]]
        for other, value in itertools.combinations(values, 2) if len(values) <= _MOST_VALUES_PAIRED else with_first:
            if pairs := [(runs[value], runs[other]) for runs in matched if value in runs and other in runs]:
                arms = (Score.mean([scores[run] for run in arm]) for arm in zip(*pairs, strict=True))
                difference = bootstrap.difference(*arms)
                found.append(Contrast(axis, value, other, len(pairs), difference, confounders(axis, pairs)))
    return with_holm(found)


def variance_shares(axes: Sequence[str], scores: Mapping[Member, Score]) -> dict[str, float]:
    """Sequential sums of squares of the runs' scores. In a finished grid their order does not matter."""
    values = np.array([score.value for score in scores.values()])
    cells = [[scores[run].value for run in runs] for _, runs in grouped(scores, axes)]
    sources = len(axes) + 1 if len(cells) < len(scores) else len(axes)
    # With only one source of variation, its share would always be 100%.
    if not (total := values.var()) > 1e-15 or sources < 2:
        return {}
    design, explained, shares = np.ones((len(values), 1)), 0.0, {}
    for axis in axes:
        groups = grouped(scores, ["study", axis] if axis == "trial" else [axis])
        levels = [[run in runs for run in scores] for runs in (set(runs) for _, runs in groups)]
        design = np.hstack([design, np.array(levels).T])
        fitted = (design @ np.linalg.lstsq(design, values)[0]).var() / total
        shares[axis], explained = max(fitted - explained, 0.0), fitted
    seeds = sum(len(cell) * np.var(cell) for cell in cells) / (len(values) * total)
    rest = max(1 - explained - seeds, 0.0)
    if max(map(len, cells)) == 1:
        return {**shares, "interactions and seeds": rest}
    return {**shares, "interactions": rest, "seeds": seeds}


def mixing_controls(predictions: Predictions, models: Models, bootstrap: Bootstrap) -> list[MixingControl]:
    """Ensembles of equal size from the same runs, each used equally often: along resolutions, or along seeds."""
    split = predictions.reported_split
    controls = []
    for where, runs in grouped((run for run in models.runs if not run.first.is_ablated), models.network_axes):
        values = partial(predictions.values, study=runs[0].settings["study"])
        varied = "repeat" if len(values("repeat")) > 1 else "optimiser"
        resolutions = [value for value in values("resolution") if value not in models.unfused_resolutions]
        resolutions, replicates = resolutions if len(resolutions) > 1 else values("resolution"), values(varied)
        if (size := min(len(resolutions), len(replicates))) < 2:
            continue
        same: list[Score] = []
        mixed: list[Score] = []
        for _, block in grouped(runs, ["optimiser"] if varied == "repeat" else []):
            found = {(r.settings["resolution"], r.settings[varied]): r.probabilities[split] for r in block}
            if all(key in found for key in itertools.product(resolutions, replicates)):
                grid = np.array([[found[resolution, each] for each in replicates] for resolution in resolutions])
                same += map(bootstrap.score, _windows(grid, size))
                mixed += map(bootstrap.score, _windows(grid.swapaxes(0, 1), size))
        if same:
            one, other = Score.mean(same), Score.mean(mixed)
            controls.append(MixingControl(where, size, varied, one, other, bootstrap.difference(other, one)))
    return with_holm(controls)


def _windows(grid: np.ndarray, size: int) -> list[np.ndarray]:
    """The mean of each `size` neighbours in each row, wrapping round."""
    length = grid.shape[1]
    starts = range(length if size < length else 1)
    return [row[(start + np.arange(size)) % length].mean(0) for row in grid for start in starts]
