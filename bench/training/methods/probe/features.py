"""Pooled features, cached by an image's pixels and by all that decides them, so any study can use them again."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from bench.data.cache import Cache
from bench.errors import Refused, first_line
from bench.study import Recipe
from bench.study.code import describe_fault
from bench.text import content_digest, digest
from bench.training.device import CPU, Clock, arithmetic, place, send, training_dtype
from bench.training.failures import retrying
from bench.training.fingerprint import fingerprint
from bench.training.methods.probe.pooling import Pooler
from bench.training.network import seeded_backbone
from bench.training.profile import measure_profile, pass_rows

LEAST_VARIANCE = 1e-5
OUT_OF_FOLD = "out_of_fold"
"""Stored beside the head: the logits of the training images."""
_SHAPING_SETTINGS = {"resolution", "colour_constancy", "probe_depths", "probe_views"}


class ProbeNetwork:
    """`frozen` takes bytes to features, and `trainable` makes the head that takes those to logits."""

    watched = None

    def __init__(self, recipe: Recipe) -> None:
        try:
            backbone, side = seeded_backbone(recipe, 0)
            self.frozen = Pooler(backbone, side, recipe)
            self.profile = measure_profile(self.frozen, nn.Identity(), recipe.resolution)
        except (RuntimeError, AssertionError, ValueError, TypeError) as error:
            cause = describe_fault(error) or first_line(error)[:200]
            raise Refused(f"{recipe.architecture} cannot be probed at {recipe.resolution} px: {cause}") from None
        self.fingerprint = fingerprint(backbone)

    def trainable(self, recipe: Recipe, classes: int, seed: int) -> nn.Sequential:
        width = self.profile.features
        return nn.Sequential(nn.BatchNorm1d(width, LEAST_VARIANCE, affine=False), nn.Linear(width, classes))


class Extractor:
    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.network = ProbeNetwork(recipe)
        # A GPU takes less time over float32 than the images take to decode.
        is_plain = recipe.precision == "auto" and device != CPU
        self.dtype = torch.float32 if is_plain else training_dtype(recipe.precision, device)
        weights = [
            content_digest(each.double().numpy().tobytes()) for each in self.network.frozen.state_dict().values()
        ]
        settings = recipe.model_dump(mode="json", include=_SHAPING_SETTINGS)
        source = recipe.code_identities.get("architecture", recipe.architecture)
        self._name = digest([recipe.kind.revision, source, weights, settings, str(self.dtype)])
        self._module, self._device = place(self.network.frozen, device), device
        self._rows = max(pass_rows(recipe.resolution, device) // recipe.probe_views, 1)

    def features(self, pixels: np.ndarray, rows: np.ndarray, advance: Callable[[float], None]) -> tuple[Tensor, float]:
        """(image, feature), and the seconds that they took when they were computed, whether now or earlier."""
        cache, keys = Cache(), [f"probe|{self._name}|{content_digest(pixels[row].tobytes())}" for row in rows]
        # Each entry ends in its seconds.
        values, missing = np.empty((len(rows), self.network.profile.features + 1), np.float32), []
        for position, key in enumerate(keys):
            if entry := cache.get(key):
                values[position] = np.frombuffer(entry, np.float32)
            else:
                missing.append(position)

        def compute() -> None:
            while batch := missing[-self._rows :]:
                with (clock := Clock(self._device)).running():
                    values[batch, :-1] = self.compute(pixels[rows[batch]]).numpy()
                values[batch, -1] = clock.seconds / len(batch)
                for each in batch:
                    cache.put(keys[each], values[each].tobytes())
                del missing[-len(batch) :]
                advance(1 - len(missing) / len(rows))

        retrying(compute, self._halve_batches, self._device)
        cache.trim()
        return torch.from_numpy(values[:, :-1]), float(values[:, -1].sum())

    @torch.no_grad()
    def compute(self, pixels: np.ndarray) -> Tensor:
        with arithmetic(self._device, self.dtype):
            return self._module(send(torch.from_numpy(pixels), self._device)).cpu()

    def _halve_batches(self) -> bool:
        can_halve, self._rows = self._rows > 1, max(self._rows // 2, 1)
        return can_halve
