"""Make an ONNX model small and quick enough for a phone, as far as the study's own images show that it is safe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from bench.analysis.predictions import Predictions
from bench.data.pixels import load_pixels
from bench.deploy import phone, runtimes
from bench.deploy.declining import is_declined
from bench.deploy.ensemble import Ensemble
from bench.deploy.modules import Branch
from bench.deploy.own_images import with_sources
from bench.deploy.quantisation import quantised
from bench.errors import Refused
from bench.fusion import reweighted
from bench.metrics import PERCENT, Truth
from bench.text import counted
from bench.training.device import CPU, tuned
from bench.training.methods.familiar import sample_rows
from bench.training.methods.probe.pooling import Pooler

MOST_AUC_LOST = 0.01
_MOST_DRIFT = 0.03  # of a class's mean probability, which moves decisions and no AUC
_MOST_NEWLY_DECLINED = 0.02
_MOST_IMAGES = 200

Advance = Callable[[str, float], None]


@dataclass(frozen=True)
class Shrunk:
    ensemble: Ensemble
    views: int
    difference: float
    """The largest from the source's probabilities."""
    seconds: float
    note: str = ""


@dataclass(frozen=True)
class _Answers:
    scored: np.ndarray
    """(image, class) probabilities as they are scored."""
    risks: np.ndarray
    declined: np.ndarray


class _Trial:
    """Up to 200 validation images, or training images if the study has none, and what the source makes of them."""

    def __init__(self, predictions: Predictions, source: Ensemble, advance: Advance) -> None:
        rows = predictions.stored[0].snapshot.manifest
        split = "validation" if (rows["split"] == "validation").any() else "train"
        rows = rows[rows["split"] == split]
        rows = with_sources(predictions, rows.iloc[sample_rows(rows["label"].to_numpy())]).head(_MOST_IMAGES)
        if rows.empty:
            raise Refused("the study's images are no longer at data.path")
        self._name = counted(len(rows), "validation image" if split == "validation" else "training image")
        self._truth, self._advance = Truth.of(predictions.task, rows["label"]), advance
        self._pixels = [load_pixels(rows["source"].tolist(), rows["content"].tolist(), each) for each in source.resizes]
        self._factors = source.model.risk_factors
        with tuned(CPU):
            self._source = self._answers(lambda images: [each.numpy() for each in source(*map(torch.tensor, images))])

    def judge(self, run: runtimes.Runner, form: str) -> tuple[bool, float, str]:
        """Whether it is close enough to the source, its largest difference, and a sentence on it."""
        own, source = self._answers(run), self._source
        auc, source_auc = (self._truth.score(each.scored, "auc") for each in (own, source))
        is_close = (
            not source_auc - auc > MOST_AUC_LOST
            and np.abs((own.scored - source.scored).mean(0)).max() <= _MOST_DRIFT
            and own.declined.mean() - source.declined.mean() <= _MOST_NEWLY_DECLINED
        )
        changed = (own.scored.argmax(1) != source.scored.argmax(1)) | (own.declined != source.declined)
        sentence = (
            f"With {form}, its AUC on {self._name} is {PERCENT.text(auc)} against its source's "
            f"{PERCENT.text(source_auc)}, and it answers {changed.sum()} of them differently."
        )
        return bool(is_close), float(np.abs(own.risks - source.risks).max()), sentence

    def _answers(self, run: runtimes.Runner) -> _Answers:
        outputs: list[Sequence[np.ndarray]] = []
        for images in zip(*self._pixels, strict=True):
            self._advance(f"Checking on {self._name}", len(outputs) / len(self._truth.labels))
            outputs.append(run([image[None] for image in images]))
        risks, _, unfamiliarity = (np.concatenate(each) for each in zip(*outputs, strict=True))
        return _Answers(reweighted(risks, 1 / self._factors), risks, is_declined(unfamiliarity))


def shrink(
    predictions: Predictions, build: Callable[[], Ensemble], most_views: int, path: Path, advance: Advance
) -> Shrunk:
    """Write the first form that passes: few views before all, and few bits before more."""
    source, exact = build(), path.with_name("exact.onnx")
    all_views, trial, notes = max(map(phone.views_of, source.model.members)), None, []
    for views in dict.fromkeys([most_views, all_views]):
        ensemble = source if views == all_views else _with_views(build(), views)
        difference, seconds = runtimes.verify(ensemble, runtimes.write_onnx(ensemble, exact))
        for precision in _precisions(exact):
            if precision == "float32" and views == all_views:
                break
            try:
                trial = trial or _Trial(predictions, source, advance)
            except Refused as refusal:
                notes = [f"No smaller or quicker form can be checked, because {refusal}."]
                break
            form = f"{precision} weights" + (f" and {views} of its {all_views} views" if views < all_views else "")
            path.write_bytes(quantised(exact, precision))
            is_close, gap, sentence = trial.judge(runtimes.onnx_runner(path), form)
            if is_close:
                exact.unlink()
                return Shrunk(ensemble, views, gap, seconds, " ".join([*notes, sentence]))
            notes.append(f"It changes too much with {form}.")
            if views < all_views:
                break
    exact.replace(path)
    return Shrunk(source, all_views, difference, seconds, " ".join(notes))


def _precisions(exact: Path) -> list[str]:
    """From the most exact that fits a phone, upwards."""
    names = ["int8", "float16", "float32"]
    first = next((at for at in (2, 1) if len(quantised(exact, names[at])) <= phone.MOST_MODEL_BYTES), 0)
    return names[first:]


def _with_views(ensemble: Ensemble, most: int) -> Ensemble:
    for part in ensemble.modules():
        if isinstance(part, Pooler):
            part.views = part.views[:most]
        elif isinstance(part, Branch):
            part.views = min(part.views, most)
    return ensemble
