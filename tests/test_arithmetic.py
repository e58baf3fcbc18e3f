"""The precision that `auto` means on a CPU, and each of the CPU's kernel detours against torch's own choice."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from bench.training import device, kernels
from bench.training.device import CPU, arithmetic, training_dtype
from tests.gpu.jobs import gap, job, run


@pytest.mark.parametrize(
    ("instructions", "expected"),
    [
        ({"avx512_bf16": True}, torch.bfloat16),
        ({"amx_bf16": True}, torch.bfloat16),
        ({"avx512_f": True, "avx512_bf16": False}, torch.float32),
        ({"neon": True}, torch.float32),
    ],
)
def test_auto_is_bfloat16_only_where_it_is_native(monkeypatch, instructions, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: instructions)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)  # as it is where it emulates
    monkeypatch.setattr(device, "cpu_has_bfloat16", device.cpu_has_bfloat16.__wrapped__)
    assert (training_dtype("auto", CPU), training_dtype("float32", CPU)) == (expected, torch.float32)


def test_auto_is_float32_if_the_instructions_are_turned_off(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    script = "from bench.training.device import cpu_has_bfloat16; print(cpu_has_bfloat16())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("architecture", ["test_resnet", "test_convnext", "test_vit", "test_efficientnet"])
def test_auto_trains_in_bfloat16_and_scores_in_float32(monkeypatch, architecture):
    monkeypatch.setattr(device, "cpu_has_bfloat16", lambda: True)
    auto, exact = (job(architecture=architecture, precision=name, epochs=1) for name in ("auto", "float32"))
    trained = run(auto, CPU)
    assert trained.provenance["precision"] == "bfloat16" and 0 < gap(trained, run(exact, CPU)) < 0.03
    assert gap(trained, run(exact.scoring(trained.weights), CPU)) == 0


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 4, 5)])
@pytest.mark.parametrize("bias", [True, False])
def test_onednns_linear_layer_equals_torchs(monkeypatch, shape, bias):
    monkeypatch.setattr(kernels, "_mkl_is_slow", lambda: True)
    layer, values = nn.Linear(5, 7, bias), torch.randn(*reversed(shape)).permute(*reversed(range(len(shape))))
    with torch.no_grad(), arithmetic(CPU, torch.float32):
        ours = layer(values)
    torch.testing.assert_close(ours, layer(values).detach())


@pytest.mark.parametrize(("kernel", "stride", "groups"), [(7, 1, 8), (3, 2, 8), (3, 1, 8), (5, 1, 2)])
def test_a_depthwise_convolution_trains_like_torchs(kernel, stride, groups):
    torch.manual_seed(0)
    layer, images = nn.Conv2d(8, 8, kernel, stride, kernel // 2, groups=groups), torch.randn(4, 8, 9, 9)
    with arithmetic(CPU, torch.bfloat16):
        ours = layer(images.bfloat16())
    exact = layer(images)
    gradients = [torch.autograd.grad(output.float().square().mean(), layer.weight)[0] for output in (ours, exact)]
    assert ours.dtype == torch.bfloat16
    np.testing.assert_allclose(ours.detach().float(), exact.detach(), atol=0.03)
    np.testing.assert_allclose(*gradients, atol=2e-3)
