"""Write an MLflow model: all the weights, the fitted fusion, and the code that runs them."""

import importlib.metadata
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import mlflow.pyfunc
import numpy as np
import pandas as pd
import safetensors.torch
import torch
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from bench.analysis.models import Model
from bench.analysis.predictions import Predictions
from bench.data.formats.synthetic import LOOKS, DrawnSource
from bench.deploy import saved
from bench.deploy.card import CARD, describe
from bench.deploy.choosing import find_model
from bench.deploy.ensemble import TrainedRun, empty_branch, runs_by_branch, why_not_one_graph
from bench.deploy.prediction import predict_images
from bench.deploy.runtimes import converting, tolerated
from bench.deploy.table import require_free_columns
from bench.errors import Refused
from bench.results import StoredRun
from bench.study.code import Code
from bench.text import to_json
from bench.training.methods.familiar import PREFIX
from bench.training.methods.probe.features import OUT_OF_FOLD

# What `saved` imports. MLflow adds itself.
_LIBRARIES = (
    *("huggingface-hub", "numpy", "pandas", "pillow", "pillow-heif", "platformdirs", "psutil", "pydantic", "pydicom"),
    *("pyyaml", "safetensors", "scikit-learn", "scipy", "timm", "torch", "webencodings"),
)
_NAMING_FILES = {"weights", "loss", "augmentation"}  # settings that may hold a path, and do not shape the network


def write_mlflow(
    predictions: Predictions,
    name: str | None,
    weights_of: Callable[[StoredRun], bytes],
    folder: Path,
    advance: Callable[[str, float], None],
    warn: Callable[[str], None],
) -> tuple[float, float]:
    """Its largest difference from `bench predict` on drawn lesions, and the seconds that one image takes."""
    model, examples = find_model(predictions, name), [DrawnSource(0, 0, label) for label in LOOKS]
    require_free_columns(classes := list(predictions.task.classes))
    groups = runs_by_branch(predictions, model)
    runs = [run for group in groups for run in group]
    fusion = _tree(model, runs)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (data := Path(scratch) / saved.DATA.name).mkdir()
        branches = []
        for number, group in enumerate(groups):
            advance("Writing the weights", number / len(groups))
            branches.append(_write_branch(model, group, weights_of, data / f"branch{number}"))
        described = describe(predictions, model, any(branch["familiar"] for branch in branches))
        shares = [] if why_not_one_graph(model) else [model.weights[run.member] / len(run.member.runs) for run in runs]
        index = {
            "format": saved.FORMAT,
            **described,
            "reading": f"{model.decision_rule} {model.risk_basis}",
            "has_equal_priors": model.has_equal_priors,
            "is_trained": (model.first.class_counts > 0).tolist(),
            "branches": branches,
            "fusion": fusion,
            "shares": shares,
        }
        (data / saved.INDEX).write_text(to_json(index), encoding="utf-8")
        _save_with_mlflow(folder, data, described, examples[0].read())
    (folder / CARD).write_text(described["card"], encoding="utf-8")

    scored = predict_images(predictions, name, examples, weights_of, "cpu", advance, warn, "float32")[1]
    loaded, started = saved.SavedModel(folder / saved.DATA), perf_counter()
    table = loaded.classify(examples)[0]
    seconds = (perf_counter() - started) / len(examples)
    return tolerated(float(np.abs(table[classes].to_numpy() - model.risks(scored)).max())), seconds


def _tree(model: Model, runs: list[TrainedRun]) -> dict[str, Any]:
    """Its fusions as plain data, which `saved` applies."""
    if not model.parts:
        return {"runs": [index for index, run in enumerate(runs) if run.member is model.first]}
    if model.rule.needs_metadata or Code.parse(model.strategy):
        needed = "each image's metadata" if model.rule.needs_metadata else "your own fusion code"
        raise Refused(f'"{model.name}" cannot be exported, because it needs {needed}; choose another with --model')
    arrays = {"weights": model.rule.weights, "coefficients": model.rule.coefficients}
    arrays["prior_factors"] = model.prior_factors
    numbers = {key: None if array is None else array.tolist() for key, array in arrays.items()}
    return {"strategy": model.strategy, **numbers, "parts": [_tree(part, runs) for part in model.parts]}


def _write_branch(
    model: Model, runs: list[TrainedRun], weights_of: Callable[[StoredRun], bytes], stem: Path
) -> dict[str, Any]:
    """Files whose names begin with `stem`, and their entry in the index."""
    first = runs[0].recipe
    is_own = "architecture" in first.code
    if is_own and not first.kind.network:
        raise Refused(f'"{model.name}" cannot be exported: Fisher vectors of your own network cannot be traced')
    branch, familiar, entries = empty_branch(model, runs, saved.branch_kind(first)), [], []
    for number, (member, recipe, run) in enumerate(runs):
        state = safetensors.torch.load(weights_of(run))
        state.pop(OUT_OF_FOLD, None)  # they tell of single training images
        familiar += [number] if any(name.startswith(PREFIX) for name in state) else []
        if is_own:
            branch.add(recipe, int((member.class_counts > 0).sum()), state)
        else:
            settings = recipe.model_dump(mode="json", exclude=_NAMING_FILES)
            entries.append({"recipe": settings, "weights": _write_tensors(state, f"{stem}-run{number}")})
    entry = {"count": len(runs), "familiar": familiar, "resize": branch.resize}
    if not is_own:
        return entry | {"frozen": _write_tensors(branch.frozen.state_dict(), f"{stem}-frozen"), "runs": entries}
    with converting("a graph"):
        example = torch.zeros(1, first.resolution, first.resolution, 3, dtype=torch.uint8)
        program = torch.export.export(branch.eval().requires_grad_(False), (example,))
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it quotes the user's file, with its path
        torch.export.save(program, file := stem.with_suffix(".pt2"))
    return entry | {"graph": file.name}


def _write_tensors(state: Mapping[str, torch.Tensor], stem: str) -> str:
    copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
    (file := Path(f"{stem}.safetensors")).write_bytes(safetensors.torch.save(copies))
    return file.name


def _save_with_mlflow(folder: Path, data: Path, described: dict[str, Any], example: bytes) -> None:
    outputs = [ColSpec("double", name) for name in described["classes"]]
    outputs += [ColSpec("string", "decision"), ColSpec("string", "warning")]
    installed = {each.name.lower().replace("_", "-"): each.version for each in importlib.metadata.distributions()}
    # A build's suffix, such as +cu128, is on no package index.
    pins = [f"{name}=={installed[name].partition('+')[0]}" if name in installed else name for name in _LIBRARIES]
    # MLflow would copy the files of any uv project in the working folder, and build the model's environment from them.
    with patch.dict(os.environ, MLFLOW_UV_AUTO_DETECT="false"):
        mlflow.pyfunc.save_model(
            folder,
            loader_module=saved.__name__,
            data_path=str(data),
            code_paths=[str(Path(__file__).parents[1])],
            signature=ModelSignature(Schema([ColSpec("binary", "image")]), Schema([*outputs])),
            input_example=pd.DataFrame({"image": [example]}),
            pip_requirements=pins,
            metadata={key: described[key] for key in ("model", "thresholds", "provenance")},
        )
