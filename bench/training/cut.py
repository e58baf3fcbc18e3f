"""Cut a network in two after a named module, with torch.fx."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from timm.layers import get_notrace_functions
from torch import Tensor, fx, nn


class CannotCut(Exception):
    pass


class _Whole(nn.Module):
    """Tracing through a wrapper leaves the backbone's optional arguments at their defaults."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels)


class _ShallowTracer(fx.Tracer):
    """Opens only the modules around the cut. The others stay whole, and so still obey train() and eval()."""

    def __init__(self, target: str) -> None:
        super().__init__(autowrap_modules=(math,), autowrap_functions=tuple(get_notrace_functions()))
        self._target = target

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return not self._target.startswith(name + ".")


def cut(backbone: nn.Module, after: str, side: int) -> tuple[nn.Module, nn.Module]:
    """Two modules that give the backbone's output, for images of that side, when one feeds the other."""
    whole = _Whole(backbone).eval()
    if after in ("none", "all"):
        return (nn.Identity(), whole) if after == "none" else (whole, nn.Identity())
    target = f"backbone.{after}"
    try:
        traced = fx.GraphModule(whole, _ShallowTracer(target).trace(whole))
    except Exception as error:  # tracing runs the model's own code on stand-in values
        raise CannotCut(f"it cannot be traced ({error})") from None
    nodes = list(traced.graph.nodes)
    inside = [node for node in nodes if node.op == "call_module" and f"{node.target}.".startswith(target + ".")]
    if not inside:
        raise CannotCut("that module is never run")
    boundary = inside[-1]
    early = nodes[: nodes.index(boundary) + 1]
    late = nodes[len(early) :]
    crossing = [node for node in early[:-1] if not node.users.keys().isdisjoint(late)]

    # Other values may cross if no image changes them, like a table of position embeddings.
    probes = [
        _values(traced, boundary, crossing, torch.full((n, 3, side, side), n / 2)) for n in (1, 2)[: 1 + bool(crossing)]
    ]
    if not isinstance(probes[0][boundary], Tensor) or not all(_same(*(p[node] for p in probes)) for node in crossing):
        raise CannotCut("more than one tensor crosses that point")
    first, second = fx.Graph(), fx.Graph()
    first.output(_copy(early, first, {})[boundary])
    inputs: dict[fx.Node, Any] = {boundary: second.placeholder("activations")}
    for node in crossing:
        inputs[node] = value = probes[0][node]
        if node.op == "get_attr":
            inputs[node] = second.node_copy(node)
        elif isinstance(value, Tensor):
            traced.register_buffer(f"fixed_{node.name}", value)
            inputs[node] = second.get_attr(f"fixed_{node.name}")
    _copy(late, second, inputs)
    frozen, trained = fx.GraphModule(traced, first), fx.GraphModule(traced, second)
    if set(frozen.parameters()) & set(trained.parameters()):
        raise CannotCut("weights are shared across that point")
    return frozen, trained


@torch.no_grad()
def _values(traced: fx.GraphModule, last: fx.Node, wanted: list[fx.Node], images: Tensor) -> dict[fx.Node, Any]:
    nodes, graph = list(traced.graph.nodes), fx.Graph()
    copies = _copy(nodes[: nodes.index(last) + 1], graph, {})
    graph.output([copies[node] for node in (last, *wanted)])
    return dict(zip((last, *wanted), fx.GraphModule(traced, graph)(images), strict=True))


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor):
        return torch.equal(one, other)
    return isinstance(one, int | float | torch.Size | None) and one == other


def _copy(nodes: Iterable[fx.Node], graph: fx.Graph, copies: dict[fx.Node, Any]) -> dict[fx.Node, Any]:
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    return copies
