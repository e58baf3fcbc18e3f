"""Training in stages: the head alone on the untouched backbone, then the head with the unfrozen layers."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bench.study import Recipe
from bench.training.device import arithmetic, send
from bench.training.loop import fit
from bench.training.store import Activations


class Pooled:
    """The trunk's output for each row of a store. Where views are fixed it is computed once."""

    def __init__(self, source: Activations, trunk: nn.Module, dtype: torch.dtype, is_fixed: bool) -> None:
        self.views = source.views
        self._source, self._trunk, self._dtype, self._is_fixed = source, trunk, dtype, is_fixed

    def rows_of(self, images: Tensor) -> Tensor:
        return self._source.rows_of(images)

    def take(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        if self._is_fixed:
            return self._everything.index_select(0, send(rows, self._everything.device))
        return self._compute(rows, generator)

    @cached_property
    def _everything(self) -> Tensor:
        passes = torch.arange(self._source.rows).split(self._source.pass_rows)
        return torch.cat([self._compute(rows) for rows in passes])

    @torch.no_grad()
    def _compute(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        activations = self._source.take(rows, generator)
        with arithmetic(activations.device, self._dtype):
            return self._trunk.eval()(activations)


def fit_in_stages(
    model: nn.Sequential,
    source: Activations,
    images: Tensor,
    labels: Tensor,
    recipe: Recipe,
    *,
    seed: int,
    advance: Callable[[float], None],
    **options: Any,
) -> Iterator[dict[str, float]]:
    share = recipe.head_epochs / (recipe.head_epochs + recipe.epochs)
    if recipe.head_epochs:
        trunk, head = model
        own = {
            "epochs": recipe.head_epochs,
            "optimiser": recipe.head_optimiser,
            "learning_rate": recipe.head_learning_rate,
        }
        first = recipe.model_copy(update={**own, "head_lr_factor": 1.0, "lr_drops": (), "schedule": "constant"})
        pooled, alone = (
            Pooled(source, trunk, options["dtype"], not recipe.warp_source),
            nn.Sequential(nn.Identity(), head),
        )
        yield from fit(
            alone, pooled, images, labels, first, seed=seed + 1, advance=lambda done: advance(share * done), **options
        )
    yield from fit(
        model,
        source,
        images,
        labels,
        recipe,
        seed=seed,
        advance=lambda done: advance(share + (1 - share) * done),
        **options,
    )
