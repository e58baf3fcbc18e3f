"""Store an ONNX model's weights in fewer bits. The runtime widens them as it loads, and computes in float32.

ONNX Runtime's dynamic quantiser also rounds the activations, which changes more decisions for a file of the same size.
"""

from pathlib import Path

import numpy as np

_LEAST_SIDE = 32  # heads, biases and the directions that judge familiarity are small and sensitive, so they stay exact


def rounded(weights: np.ndarray, precision: str) -> list[np.ndarray]:
    """Narrow values, then the float32 scales whose product with them is close to `weights`.

    Rows and columns both have a scale, since either may be a layer's outputs, whose sizes differ widely.
    """
    scales = []
    for axes in (tuple(range(1, weights.ndim)), 0):
        largest = np.abs(weights).max(axes, keepdims=True)
        scales.append(np.where(largest > 0, largest, 1))
        weights = weights / scales[-1]
    if precision == "float16":
        return [weights.astype(np.float16), *scales]
    return [np.rint(127 * weights).astype(np.int8), scales[0] / 127, scales[1]]


def quantised(source: Path, precision: str) -> bytes:
    """The model with "int8", "float16" or "float32" weights."""
    import onnx  # the extra is known to be there, since it wrote the source

    model = onnx.load(source)
    graph, make = model.graph, onnx.helper.make_node
    tensors, widening = [], []
    for tensor in graph.initializer:
        name, weights = tensor.name, onnx.numpy_helper.to_array(tensor)
        if precision == "float32" or not _is_large_matrix(weights):
            tensors.append(onnx.numpy_helper.from_array(weights, name))
            continue
        names = narrow, rows, columns = [f"{name}.{part}" for part in (precision, "rows", "columns")]
        tensors += map(onnx.numpy_helper.from_array, rounded(weights, precision), names)
        widening += [
            make("Cast", [narrow], [f"{name}.wide"], to=onnx.TensorProto.FLOAT),
            make("Mul", [f"{name}.wide", rows], [f"{name}.scaled"]),
            make("Mul", [f"{name}.scaled", columns], [name]),
        ]
    graph.CopyFrom(
        onnx.helper.make_graph([*widening, *graph.node], graph.name, graph.input, graph.output, initializer=tensors)
    )
    return model.SerializeToString()


def _is_large_matrix(weights: np.ndarray) -> bool:
    is_matrix = weights.dtype == np.float32 and weights.ndim > 1 and bool(np.isfinite(weights).all())
    return is_matrix and min(len(weights), weights[0].size) >= _LEAST_SIDE
