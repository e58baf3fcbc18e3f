"""CUDA graphs. A small step launches hundreds of kernels, and Python takes longer over that than the GPU does."""

import contextlib
import functools
import warnings
from collections import Counter, deque
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from bench.study import Recipe
from bench.training.memory import free_on

type Step = Callable[..., tuple[Tensor, ...]]

_CALLS_BEFORE_CAPTURE = 3  # cuDNN picks its algorithms, and an optimiser makes its state
_MOST_QUEUED = 4  # each queued step may hold a batch in pinned memory


def may_replay(recipe: Recipe, device: torch.device, working_bytes: int) -> bool:
    """A graph keeps its memory while other work needs as much, and would not run a user's Python again."""
    is_own = recipe.code.keys() & {"architecture", "loss"}
    return _has_graphs(device) and not is_own and free_on(device) > 2 * working_bytes


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class Replayed:
    """Calls a function of tensors, and replays its kernels once one set of shapes has come up a few times.

    Other shapes, such as an epoch's last batch, are called as usual. So is a function that waits for the GPU.
    """

    def __init__(self, step: Step, capturing: Callable[[], AbstractContextManager] = contextlib.nullcontext) -> None:
        self._step, self._capturing = step, capturing
        self._calls: Counter[object] = Counter()
        self._shapes: object = None  # those that were tried for a graph
        self._graph: torch.cuda.CUDAGraph | None = None
        self._queued: deque[torch.cuda.Event] = deque()

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple(each.shape for each in inputs)
        if self._graph and shapes == self._shapes:
            return self._replay(self._graph, inputs)
        self._calls[shapes] += 1
        if self._shapes or self._calls[shapes] < _CALLS_BEFORE_CAPTURE:
            return self._step(*inputs)
        self._shapes, stream = shapes, _side_stream(inputs[0].device)
        outputs, has_waited = self._rehearse(stream, inputs)
        if not has_waited:
            self._inputs, graph = [each.clone() for each in inputs], torch.cuda.CUDAGraph()
            # Capturing computes nothing. Other threads of the program may go on using the GPU meanwhile.
            with self._capturing(), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs = self._step(*self._inputs)
            self._graph = graph
        return outputs

    def _rehearse(self, stream: torch.cuda.Stream, inputs: tuple[Tensor, ...]) -> tuple[tuple[Tensor, ...], bool]:
        """A real call on the stream that will capture, which needs its own workspaces; and whether it waited."""
        current, mode = torch.cuda.current_stream(), torch.cuda.get_sync_debug_mode()
        stream.wait_stream(current)
        with warnings.catch_warnings(record=True, action="always") as said, torch.cuda.stream(stream):
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = self._step(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                current.wait_stream(stream)
        return outputs, any("synchronizing CUDA operation" in str(warning.message) for warning in said)

    def _replay(self, graph: torch.cuda.CUDAGraph, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if len(self._queued) == _MOST_QUEUED:
            self._queued.popleft().synchronize()
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given)
        graph.replay()
        self._queued.append(torch.cuda.current_stream().record_event())
        return tuple(each.clone() for each in self._outputs)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
