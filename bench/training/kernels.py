"""Detours around the kernels that torch picks and that are slow or wrong on some device. Only rounding differs."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class _Replacing(TorchFunctionMode):
    """Works on the functions that layers call, so it reaches any network and leaves its modules as they are."""

    def __init__(self, function: Callable[..., Tensor], replacement: Callable[..., Tensor]) -> None:
        super().__init__()
        self._function, self._replacement = function, replacement

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._replacement if function is self._function else function)(*args, **(kwargs or {}))


def kernels_for(device: torch.device, dtype: torch.dtype) -> contextlib.AbstractContextManager[object]:
    if device.type == "mps":
        return _Replacing(functional.batch_norm, _contiguous_batch_norm)
    if device.type == "cpu" and dtype.itemsize == 2 and torch.is_grad_enabled():
        return _Replacing(functional.conv2d, _conv2d_in_training)
    if device.type == "cpu" and dtype == torch.float32 and not torch.is_grad_enabled() and _mkl_is_slow():
        return _Replacing(functional.linear, _onednn_linear)
    return contextlib.nullcontext()


def _contiguous_batch_norm(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """MPS gives wrong gradients for any other input, and some networks permute theirs."""
    return functional.batch_norm(input.contiguous(), *args, **kwargs)


def _conv2d_in_training(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, *args: Any, **kwargs: Any
) -> Tensor:
    """In 16 bits, only a 3 × 3 depthwise convolution of stride 1 has a fast backward pass."""
    if weight.shape[1] > 1 or (weight.shape[2] == 3 and stride in (1, (1, 1))):
        return functional.conv2d(input, weight, bias, stride, *args, **kwargs)
    with torch.autocast("cpu", enabled=False):
        output = functional.conv2d(input.to(weight.dtype), weight, bias, stride, *args, **kwargs)
    return output.to(torch.get_autocast_dtype("cpu"))


@functools.cache
def _mkl_is_slow() -> bool:
    """On AMD's CPUs with AVX-512, oneDNN multiplies float32 matrices about twice as fast as MKL."""
    has = torch.cpu.get_capabilities()
    return bool("AMD" in has.get("cpu_name", "") and has.get("avx512_f") and torch.backends.mkldnn.is_available())


def _onednn_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if input.ndim < 2 or weight.ndim != 2:
        return functional.linear(input, weight, bias)
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(input, weight.contiguous(), bias, "none", [], "")
