"""Fisher runs in the shape of a `Branch`. They take frames of any size, so they are in no exported graph."""

import torch
from torch import Tensor

from bench.data.decoding import Resize
from bench.study import Recipe
from bench.training.device import CPU
from bench.training.methods.familiar import Familiar
from bench.training.methods.fisher.classifier import calibrated
from bench.training.methods.fisher.descriptors import TRUNK, Describer
from bench.training.methods.fisher.model import svm_scores


class FisherBranch:
    def __init__(self, recipe: Recipe) -> None:
        describer = Describer(recipe, CPU)
        self.resize = Resize(recipe.fisher_frame, "frame")
        self.frozen, self.fingerprint = describer.on_cpu, describer.fingerprint
        self.familiar: list[Familiar] = []
        self._runs: list[tuple[dict[str, Tensor], Describer]] = []

    def add(self, recipe: Recipe, classes: int, state: dict[str, Tensor]) -> None:
        self.familiar += filter(None, [Familiar.take_from(dict(state))])
        self._runs.append((state, Describer(recipe, CPU, self.frozen.state_dict(prefix=TRUNK) | state)))

    def __call__(self, frame: Tensor) -> tuple[Tensor, Tensor]:
        probabilities, unfamiliarity = [], torch.zeros(1)
        for state, describer in self._runs:
            scores, distance = svm_scores(state, describer, list(frame.numpy()), CPU, lambda fraction: None)
            probabilities.append(torch.from_numpy(calibrated(scores, state["calibration"].numpy())))
            unfamiliarity += 0 if distance is None else distance.item()
        return torch.cat(probabilities), unfamiliarity
