"""Write an ensemble for another runtime, and check it there against PyTorch."""

import contextlib
import importlib
import io
import json
import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch

from bench.data.decoding import Picture
from bench.data.formats.synthetic import LOOKS, DrawnSource
from bench.deploy.card import CARD, describe
from bench.deploy.ensemble import Ensemble
from bench.errors import Refused, first_line, missing_extra
from bench.study.code import describe_fault
from bench.training.device import CPU, exportable, tuned

TOLERANCE = 1e-3
OUTPUTS = ("probabilities", "decision", "unfamiliarity")

Runner = Callable[[list[np.ndarray]], Sequence[np.ndarray]]
"""From images to the `OUTPUTS`."""


def description(ensemble: Ensemble) -> dict[str, Any]:
    inputs = zip(ensemble.input_names, ensemble.resizes, strict=True)
    described = describe(ensemble.predictions, ensemble.model, bool(ensemble.declining_runs))
    return {**described, "inputs": [{"name": name, **resize._asdict()} for name, resize in inputs]}


def write_onnx(ensemble: Ensemble, path: Path) -> Runner:
    _extra("onnx", "onnxruntime", "onnxscript")
    with converting("ONNX"):
        names: dict[str, Any] = {"input_names": ensemble.input_names, "output_names": OUTPUTS}
        program = torch.onnx.export(ensemble, _example(ensemble), dynamo=True, verbose=False, **names)
        assert program
        # The exporter notes each node's source file, with this machine's paths.
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()
        program.model.metadata_props.update({key: json.dumps(value) for key, value in description(ensemble).items()})
        program.save(path, external_data=False)
        return onnx_runner(path)


def onnx_runner(path: Path) -> Runner:
    session = _extra("onnx", "onnxruntime")[0].InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda images: session.run(None, dict(zip(names, images, strict=True)))


def write_litert(ensemble: Ensemble, path: Path) -> Runner:
    with converting("LiteRT"):
        converter, runtime = _extra("litert", "litert_torch", "ai_edge_litert.interpreter")
        converter.convert(ensemble, _example(ensemble)).export(str(path))
        # LiteRT's convention for associated files: a zip archive behind the model.
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("labels.txt", "\n".join(ensemble.classes) + "\n")
            archive.writestr("model.json", json.dumps(described := description(ensemble)))
            archive.writestr(CARD, described["card"])
        signature = runtime.Interpreter(str(path)).get_signature_runner()
    outputs = itemgetter("output_0", "output_1", "output_2")
    return lambda images: outputs(signature(**{f"args_{index}": image for index, image in enumerate(images)}))


@tuned(CPU)
def verify(ensemble: Ensemble, run: Runner) -> tuple[float, float]:
    """The largest difference from PyTorch on drawn lesions, and the seconds that one image takes."""
    gaps, times = [], []
    for images in (_drawn(ensemble, label) for label in LOOKS):
        started = perf_counter()
        probabilities, decision, unfamiliarity = run(images)
        times.append(perf_counter() - started)
        fused, expected = (each.numpy() for each in ensemble.measured(*map(torch.from_numpy, images)))
        gaps.append(np.abs(probabilities - ensemble.model.risks(fused)).max())
        gaps.append(fused.max() - fused[0, decision[0]])  # a near tie may fall either way
        gaps.append(abs(unfamiliarity[0] - expected[0]) / max(expected[0], 1))
    return tolerated(float(np.max(gaps))), float(np.median(times))


def tolerated(gap: float) -> float:
    if not gap <= TOLERANCE:
        raise Refused(f"the exported model differs from PyTorch by {gap:.2g}, over {TOLERANCE}, so it was not kept")
    return gap


def _drawn(ensemble: Ensemble, label: str) -> list[np.ndarray]:
    picture = Picture(DrawnSource(0, 0, label).read())
    return [picture.resized(resize)[None].copy() for resize in ensemble.resizes]


def _example(ensemble: Ensemble) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.from_numpy, _drawn(ensemble, next(iter(LOOKS)))))


def _extra(name: str, *modules: str) -> list[Any]:
    try:
        return [importlib.import_module(module) for module in modules]
    except ImportError:
        raise missing_extra(name) from None


@contextlib.contextmanager
def converting(target: str) -> Iterator[None]:
    """The converters narrate every step, and fail with errors of every kind."""
    logging.disable(logging.WARNING)
    unseen = io.StringIO()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(unseen),
            contextlib.redirect_stderr(unseen),
            exportable(),
        ):
            yield
    except (Refused, OSError):
        raise
    except Exception as error:
        cause = describe_fault(error.__cause__ or error) or first_line(error)[:300]
        raise Refused(f"this network cannot be converted to {target}: {cause}") from error
    finally:
        logging.disable(logging.NOTSET)
