"""Read and run the data of an exported MLflow model. MLflow loads it through this module, which the folder holds too.

`model.json` lists the branches, each with its files, and a tree of fusions whose leaves are members.
"""

import base64
import contextlib
import json
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from bench.data.decoding import Picture, Resize
from bench.data.sources import Source
from bench.deploy.memory_source import MemorySource
from bench.deploy.modules import Branch, WeightedMean
from bench.deploy.table import in_place, to_table
from bench.errors import Refused, first_line
from bench.fusion import STRATEGIES, reweighted, stacker, weighted_mean
from bench.study import Recipe
from bench.training.device import CPU, seeded, tuned

FORMAT = 1
DATA, INDEX = Path("data", "lesionbench"), "model.json"


class Traced(nn.Module):
    """A branch with a user's own network, as the graph that was traced from it."""

    def __init__(self, file: Path, resize: Resize, familiar: list[int]) -> None:
        super().__init__()
        self.graph, self.resize, self.familiar = torch.export.load(file).module(), resize, familiar

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return self.graph(image)

    def train(self, mode: bool = True) -> Self:
        """A graph stays in the mode in which it was traced."""
        return self


class SavedModel:
    def __init__(self, folder: Path) -> None:
        try:
            self.index = json.loads((folder / INDEX).read_text(encoding="utf-8"))
            if self.index["format"] > FORMAT:
                raise Refused("this model was exported by a later lesionbench; upgrade, or load it with MLflow")
            self.classes, self._is_trained = self.index["classes"], np.array(self.index["is_trained"])
            with seeded(0, CPU):
                self._branches = [self._branch(folder, each) for each in self.index["branches"]]
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise Refused(f"the model in {folder} is damaged ({first_line(error)}); copy or export it again") from None
        self.declining_runs = sum(len(branch.familiar) for branch in self._branches)
        self._lock = threading.Lock()  # a server calls from many threads, and a pass puts hooks on shared layers

    def module(self) -> WeightedMean:
        if not (shares := self.index["shares"]):
            raise Refused(f'"{self.index["model"]}" is neither a network nor a weighted mean of networks')
        return WeightedMean(self._branches, shares, self._is_trained, np.array(self.index["thresholds"]))

    def classify(
        self, sources: Sequence[Source], advance: Callable[[str, float], None] = lambda text, fraction: None
    ) -> tuple[pd.DataFrame, list[str]]:
        """The table, and why each image that could not be read was not. No picture is kept or cached."""
        runs = sum(each["count"] for each in self.index["branches"])
        found, distances = np.zeros((runs, len(sources), len(self.classes))), np.zeros(len(sources))
        read, problems = [], []
        with self._lock, tuned(CPU), torch.no_grad():
            for index, source in enumerate(sources):
                advance("Classifying", index / len(sources))
                try:
                    picture = Picture(source.read())
                except (Refused, OSError) as error:
                    problems.append(f"{source}: {getattr(error, 'strerror', error)}")
                    continue
                outputs = [branch(torch.tensor(picture.resized(branch.resize)[None])) for branch in self._branches]
                probabilities, unfamiliarity = (torch.cat(each) for each in zip(*outputs, strict=True))
                found[:, index, self._is_trained] = probabilities.numpy()
                distances[index] = unfamiliarity.sum().item() / max(self.declining_runs, 1)
                read.append(index)
        scored, warnings = in_place(_fused(self.index["fusion"], found[:, read]), distances[read], read, len(sources))
        risks = reweighted(scored, np.array(self.index["thresholds"])) if self.index["has_equal_priors"] else scored
        return to_table(self.classes, scored, risks, warnings), problems

    def predict(self, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        """For MLflow. The column `image` holds encoded files, as bytes or in base64."""
        table = self.classify([MemorySource(_decoded(cell)) for cell in model_input["image"]])[0]
        table.index = model_input.index
        # A server would write NaN, which is not JSON.
        return table.astype(object).where(table.notna(), None) if table.isna().any(axis=None) else table

    def _branch(self, folder: Path, saved: dict[str, Any]) -> Any:
        if "graph" in saved:
            return Traced(folder / saved["graph"], Resize(*saved["resize"]), saved["familiar"])
        # The saved weights replace the random ones, so the hub is never asked.
        recipes = [Recipe(**run["recipe"], weights="random") for run in saved["runs"]]
        branch = branch_kind(recipes[0])(recipes[0])
        branch.frozen.load_state_dict(safetensors.torch.load_file(folder / saved["frozen"]))
        for recipe, run in zip(recipes, saved["runs"], strict=True):
            branch.add(recipe, int(self._is_trained.sum()), safetensors.torch.load_file(folder / run["weights"]))
        return branch.eval() if isinstance(branch, nn.Module) else branch


def branch_kind(recipe: Recipe) -> Callable[[Recipe], Any]:
    if recipe.kind.network:
        return Branch

    from bench.deploy.fisher import FisherBranch  # it imports scikit-learn, which is slow

    return FisherBranch


def _fused(node: dict[str, Any], runs: np.ndarray) -> np.ndarray:
    """(run, image, class) to (image, class)."""
    if "runs" in node:
        return runs[node["runs"]].mean(0)
    stack = np.stack([_fused(part, runs) for part in node["parts"]])
    if node["prior_factors"]:
        stack = reweighted(stack, np.array(node["prior_factors"]))
    if node["weights"]:
        rule = weighted_mean(np.array(node["weights"]))
    elif node["coefficients"]:
        rule = stacker(np.array(node["coefficients"]), {})
    else:
        rule = STRATEGIES[node["strategy"]].fit(len(stack), None)
    return rule.apply(stack, pd.DataFrame())


def _decoded(cell: object) -> bytes:
    """Text is never taken for a path, since a server's own files are not its callers' to read."""
    with contextlib.suppress(ValueError):
        if isinstance(cell, str):
            return base64.b64decode(cell)
    return bytes(cell) if isinstance(cell, bytes | bytearray | memoryview) else b""


def _load_pyfunc(data_path: str) -> SavedModel:
    """MLflow calls this by name."""
    return SavedModel(Path(data_path))
