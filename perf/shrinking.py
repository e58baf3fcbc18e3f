"""What fewer bits and fewer views cost a run, on ISIC 2017's validation images.

    python -m perf.shrinking bits STUDY IMAGES MODEL.onnx OTHERS   OTHERS holds pictures that are no lesions
    python -m perf.shrinking views STUDY IMAGES                    for a fine-tuned run

Run it in the folder where the study ran. MODEL.onnx is the study's plain export.
"""

import sys
import tempfile
from pathlib import Path
from time import process_time

import numpy as np
import onnx
import torch
from onnxruntime.quantization import quantize_dynamic

from bench.api.studies import open_predictions
from bench.data.decoding import Picture
from bench.deploy.choosing import find_model
from bench.deploy.declining import is_declined
from bench.deploy.ensemble import Ensemble
from bench.deploy.quantisation import quantised
from bench.deploy.runtimes import onnx_runner
from bench.fusion import reweighted
from bench.tracking.location import Location
from bench.training.preprocess import turn


def write(source: Path, form: str, path: Path) -> None:
    if form != "dynamic int8":
        path.write_bytes(quantised(source, form))
        return
    model = onnx.load(source)
    del model.graph.value_info[:]  # the quantiser transposes weights, and trips over their old shapes
    quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=True)


def main(measure: str, study: str, images: str, *files: str) -> None:
    reader, predictions = open_predictions(study, Location.current())
    model, split = find_model(predictions, None), predictions.splits["validation"]
    network, stored = Ensemble(predictions, model, reader.weights), model.probabilities["validation"]

    def squares(paths: list[Path]) -> list[np.ndarray]:
        return [Picture(path.read_bytes()).resized(network.resizes[0])[None] for path in paths]

    def compared(scored: np.ndarray) -> str:
        changed = (scored.argmax(1) != stored.argmax(1)).sum()
        return f"AUC {100 * split.truth.score(scored, 'auc'):.1f}, {changed} of {len(stored)} decisions changed"

    lesions = squares([Path(images, f"{Path(name).stem}.jpg") for name in split.rows["image"]])
    print(f"As stored: {compared(stored)}")
    if measure == "views":
        network.branches[0].views = 1
        views = [turn(torch.tensor(square), torch.arange(8)) for square in lesions]
        each = np.array([[network.fused(view[None])[0].numpy() for view in own] for own in views])
        for count in (1, 2, 4, 8):
            print(f"{count} views: {compared(each[:, :count].mean(1))}")
        return
    others = squares(sorted(Path(files[1]).iterdir()))
    for form in ("int8", "dynamic int8", "float16"):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(files[0]), form, path := Path(folder, "model.onnx"))
            run, size, started = onnx_runner(path), path.stat().st_size, process_time()
        outputs = zip(*(run([square]) for square in [*lesions, *others]), strict=True)
        risks, _, unfamiliarity = map(np.concatenate, outputs)
        declined, seconds = is_declined(unfamiliarity), (process_time() - started) / len(risks)
        print(
            f"{form}: {size / 1e6:.1f} MB, {compared(reweighted(risks[: len(lesions)], 1 / model.risk_factors))}, "
            f"{seconds:.2f} s of processor time; declines {declined[: len(lesions)].sum()} lesions and "
            f"{declined[len(lesions) :].sum()} of {len(others)} others",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
